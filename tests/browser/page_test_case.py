"""The base class of all tests: resets the shared fixtures, and provides common actions and assertions."""

import unittest
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, urlencode

from media import DEFAULT_VIDEO_NAME, RGB_BY_COLOR_NAME, SCENE_COLORS_BY_VIDEO_NAME, VIDEO_DURATION_SECONDS
from playwright.sync_api import ConsoleMessage, Locator, Page, expect
from polling import wait_until_equal
from proxy import ReverseProxy
from server import ServerProcess

DEFAULT_VIEWPORT = {"width": 1280, "height": 900}
COLOR_TOLERANCE = 60
READ_PIXEL_SCRIPT = """video => {
    if (video.seeking || video.readyState < video.HAVE_CURRENT_DATA) return null;
    const context = document.createElement("canvas").getContext("2d");
    context.drawImage(video, 0, 0, 1, 1);
    return Array.from(context.getImageData(0, 0, 1, 1).data).slice(0, 3);
}"""


class PageTestCase(unittest.TestCase):
    # run.py sets these fixtures once per suite, to amortize their startup time.
    page: Page
    server: ServerProcess
    proxy: ReverseProxy
    work_directory: Path
    download_directory: Path

    def setUp(self) -> None:
        self.server.start()
        # Unload the previous test's scripts before clearing the state that they write.
        self.page.goto(f"{self.proxy.origin}/page/icon.svg")
        self.page.evaluate("sessionStorage.clear()")
        self.page.set_viewport_size(DEFAULT_VIEWPORT)
        for label in self.server.get_labels():
            self.server.delete_label(label)
        for download_path in self.download_directory.iterdir():
            download_path.unlink()
        self.page_error_messages: list[str] = []
        listeners_by_event_name = {"console": self.record_console_error, "pageerror": self.record_error, "dialog": self.record_error}
        for event_name, listener in listeners_by_event_name.items():
            self.page.on(event_name, listener)
            self.addCleanup(self.page.remove_listener, event_name, listener)

    def tearDown(self) -> None:
        self.assertEqual(self.page_error_messages, [])

    def record_error(self, error: object) -> None:
        self.page_error_messages.append(str(error))

    def record_console_error(self, message: ConsoleMessage) -> None:
        # Chromium logs every failed request, and tests cause failed requests deliberately.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.record_error(message.text)

    def open_page(self, parameters: dict[str, Any] | None = None, page: Page | None = None) -> None:
        page = page or self.page
        page.goto(f"{self.proxy.origin}/?{urlencode({**(parameters or {}), 'token': self.server.token})}")
        expect(page.locator("#library")).to_contain_text(f"{len(SCENE_COLORS_BY_VIDEO_NAME)} videos")

    @contextmanager
    def open_second_tab(self, parameters: dict[str, Any] | None = None) -> Iterator[Page]:
        with self.page.context.new_page() as tab:
            self.open_page(parameters, tab)
            yield tab
        self.page.bring_to_front()

    def open_video(self, video_name: str = DEFAULT_VIDEO_NAME, parameters: dict[str, Any] | None = None) -> None:
        self.open_page({"open": self.server.get_video_id(video_name), **(parameters or {})})
        self.wait_for_player(video_name)

    def open_label(self, label: dict[str, Any]) -> None:
        """Opens `label` in the player by clicking its row in the label list."""
        self.open_page({"view": "labels"})
        self.get_label_row(label["query"]).locator("a").click()
        self.expect_phase("editing")

    def wait_for_player(self, video_name: str) -> None:
        expect(self.page.locator("#player-name")).to_have_text(video_name)
        wait_until_equal(lambda: self.get_displayed_color_name() in RGB_BY_COLOR_NAME, True)

    def submit_query(self, query: str) -> None:
        self.page.fill("#query", query)
        self.page.press("#query", "Enter")

    def run_search(self, query: str) -> None:
        self.submit_query(query)
        expect(self.page.locator("#results-title")).to_contain_text(f"“{query}”")

    def press_keys(self, *keys: str) -> None:
        for key in keys:
            self.page.keyboard.press(key)

    def get_track_point(self, time_seconds: float) -> tuple[float, float]:
        """Returns the window coordinates of the time `time_seconds` on the timeline, which shows the entire video."""
        track_locator = self.page.locator("#track")
        track_locator.scroll_into_view_if_needed()
        bounds = track_locator.bounding_box()
        return bounds["x"] + bounds["width"] * time_seconds / VIDEO_DURATION_SECONDS, bounds["y"] + bounds["height"] / 2

    def click_track(self, time_seconds: float) -> None:
        self.page.mouse.click(*self.get_track_point(time_seconds))

    def drag_pointer_on_track(self, start_seconds: float, end_seconds: float) -> None:
        end_point = self.get_track_point(end_seconds)
        self.page.mouse.move(*self.get_track_point(start_seconds))
        self.page.mouse.down()
        self.page.mouse.move(*end_point, steps=2)
        self.page.mouse.up()

    def type_and_save_sentence(self, sentence: str) -> None:
        """Types `sentence` into the focused element, presses Enter, and waits for the save."""
        self.page.keyboard.type(sentence)
        self.press_keys("Enter")
        self.expect_phase("saved")

    def get_label_row(self, row_text: str) -> Locator:
        return self.page.locator("#label-list li", has_text=row_text)

    def get_route_parameters(self) -> dict[str, str]:
        return dict(parse_qsl(self.page.evaluate("location.search")[1:]))

    def get_displayed_color_name(self) -> str | None:
        pixel_rgb = self.page.locator("#video").evaluate(READ_PIXEL_SCRIPT)
        for color_name, expected_rgb in RGB_BY_COLOR_NAME.items():
            if pixel_rgb and all(
                abs(actual - expected) < COLOR_TOLERANCE for actual, expected in zip(pixel_rgb, expected_rgb, strict=True)
            ):
                return color_name
        return None

    def read_downloads(self) -> list[bytes]:
        """Returns the contents of the completed downloads."""
        download_contents = []
        for download_path in self.download_directory.iterdir():
            # The browser renames a download when it completes.
            with suppress(FileNotFoundError):
                if (
                    download_path.suffix not in {".part", ".crdownload"}
                    and not download_path.name.startswith(".")
                    and (content := download_path.read_bytes())
                ):
                    download_contents.append(content)
        return download_contents

    def wait_for_downloads(self, expected_count: int) -> list[bytes]:
        wait_until_equal(lambda: len(self.read_downloads()), expected_count)
        return self.read_downloads()

    def expect_phase(self, expected_phase: str) -> None:
        expect(self.page.locator("#label-form")).to_have_attribute("data-phase", expected_phase)

    def expect_labels(self, *expected_rows: tuple[float, float, str]) -> None:
        wait_until_equal(self.server.get_label_rows, list(expected_rows))
