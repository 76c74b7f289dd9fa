"""Launches the system's Chromium (over CDP) or Firefox (over WebDriver BiDi) with background networking disabled."""

import os
import shutil
from pathlib import Path

from playwright.sync_api import Browser, Playwright

EXECUTABLE_NAMES_BY_BROWSER = {"chromium": ["chromium", "google-chrome"], "firefox": ["firefox-esr", "firefox"]}
FIREFOX_PREFERENCES = {
    "app.normandy.enabled": False,
    "app.update.auto": False,
    "browser.download.alwaysOpenPanel": False,
    "browser.download.folderList": 2,
    "browser.region.network.url": "",
    "browser.safebrowsing.downloads.enabled": False,
    "browser.safebrowsing.malware.enabled": False,
    "browser.safebrowsing.phishing.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "dom.push.connection.enabled": False,
    "extensions.update.enabled": False,
    "media.autoplay.default": 0,
    "media.gmp-manager.updateEnabled": False,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "network.dns.disablePrefetch": True,
    "network.proxy.allow_bypass": False,
    "network.proxy.failover_direct": False,
    "network.proxy.http": "127.0.0.1",
    "network.proxy.ssl": "127.0.0.1",
    "network.proxy.type": 1,
    "network.trr.mode": 5,
}


def find_executable(browser_name: str) -> str:
    """Returns the path in the environment variable CHROMIUM or FIREFOX, or else the path of `browser_name` on PATH."""
    variable_name = browser_name.upper()
    for executable_name in [os.environ.get(variable_name), *EXECUTABLE_NAMES_BY_BROWSER[browser_name]]:
        if executable_name and (executable_path := shutil.which(executable_name)):
            return executable_path
    raise SystemExit(f"{browser_name} is not on PATH; install it, or set {variable_name} to its executable")


def launch_browser(playwright: Playwright, browser_name: str, proxy_port: int, download_directory: Path) -> Browser:
    """Launches the browser `browser_name`, which sends every non-loopback request to `proxy_port`, where it is rejected."""
    launch_options = {"executable_path": find_executable(browser_name), "downloads_path": download_directory}
    if browser_name == "chromium":
        chromium_arguments = ["--disable-background-networking", f"--proxy-server=127.0.0.1:{proxy_port}"]
        return playwright.chromium.launch(args=chromium_arguments, **launch_options)
    preferences = {
        **FIREFOX_PREFERENCES,
        "browser.download.dir": str(download_directory),
        "network.proxy.http_port": proxy_port,
        "network.proxy.ssl_port": proxy_port,
    }
    return playwright.firefox.launch(channel="moz-firefox", firefox_user_prefs=preferences, **launch_options)
