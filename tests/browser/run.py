"""Tests the page of `drft serve` in a browser. Requires ffmpeg, the packages in requirements.txt, and Chromium or Firefox."""

import argparse
import sys
import tempfile
import threading
import unittest
from contextlib import ExitStack
from pathlib import Path

from browsers import EXECUTABLE_NAMES_BY_BROWSER, launch_browser
from media import create_videos
from page_test_case import DEFAULT_VIEWPORT, PageTestCase
from playwright.sync_api import expect, sync_playwright
from polling import WAIT_TIMEOUT_SECONDS
from proxy import ReverseProxy
from server import ServerProcess

# test_training is last, because it replaces the shared server's model.
TEST_MODULE_NAMES = ["test_search", "test_occurrences", "test_playback", "test_editor", "test_label_list", "test_training"]


def start_fixtures(exit_stack: ExitStack, executable_path: str, browser_name: str) -> None:
    """Starts the server at `executable_path`, a proxy and `browser_name` for `PageTestCase`; `exit_stack` stops them."""
    work_directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
    download_directory = work_directory / "downloads"
    download_directory.mkdir()
    server = ServerProcess(executable_path, work_directory)
    create_videos(server.video_directory)
    exit_stack.callback(server.kill)
    server.start()

    proxy = exit_stack.enter_context(ReverseProxy(server))
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    exit_stack.callback(proxy.shutdown)

    playwright = exit_stack.enter_context(sync_playwright())
    browser = exit_stack.enter_context(launch_browser(playwright, browser_name, proxy.server_port, download_directory))
    browser_context = browser.new_context(viewport=DEFAULT_VIEWPORT)
    browser_context.set_default_timeout(WAIT_TIMEOUT_SECONDS * 1000)
    expect.set_options(timeout=WAIT_TIMEOUT_SECONDS * 1000)

    PageTestCase.page = browser_context.new_page()
    PageTestCase.server = server
    PageTestCase.proxy = proxy
    PageTestCase.work_directory = work_directory
    PageTestCase.download_directory = download_directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("executable_path", metavar="binary", help="the path of the drft executable")
    parser.add_argument("browser_name", choices=list(EXECUTABLE_NAMES_BY_BROWSER))
    parser.add_argument(
        "test_name_substrings", metavar="patterns", nargs="*", help="run only the tests whose name contains one of these strings"
    )
    arguments = parser.parse_args()
    loader = unittest.TestLoader()
    loader.testNamePatterns = [f"*{substring}*" for substring in arguments.test_name_substrings] or None
    suite = loader.loadTestsFromNames(TEST_MODULE_NAMES)
    with ExitStack() as exit_stack:
        start_fixtures(exit_stack, arguments.executable_path, arguments.browser_name)
        test_result = unittest.TextTestRunner(verbosity=2).run(suite)
    sys.exit(0 if test_result.wasSuccessful() and test_result.testsRun else 1)


if __name__ == "__main__":
    main()
