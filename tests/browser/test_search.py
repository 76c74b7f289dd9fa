"""Queries, the path filter, the history, and results during indexing."""

import csv
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from media import DEFAULT_VIDEO_NAME, MARKUP_VIDEO_NAME, SCENE_COLORS_BY_VIDEO_NAME, create_image
from page_test_case import PageTestCase
from playwright.sync_api import expect
from polling import wait_until

PARTIAL_REVISION = "partial"


class SearchTest(PageTestCase):
    @contextmanager
    def simulate_indexing(self, searched_video_count: int, pending_video_count: int) -> Iterator[None]:
        """Rewrites responses to report `searched_video_count` indexed videos and `pending_video_count` pending videos.

        Real indexing can end before the page polls the status.
        """
        indexing_status = {
            "done": searched_video_count,
            "total": searched_video_count + pending_video_count,
            "fraction": 0.5,
            "message": "",
        }
        coverage = {
            "searched_videos": searched_video_count,
            "pending_videos": pending_video_count,
            "failed_videos": 0,
            "revision": PARTIAL_REVISION,
        }

        def get_search_overrides(response: dict[str, Any]) -> dict[str, Any]:
            return {"found": False, "moments": response["moments"][:searched_video_count], "coverage": coverage}

        with (
            self.proxy.override_json("/api/status", lambda _: {"indexing": indexing_status, "revision": PARTIAL_REVISION}),
            self.proxy.override_json("/api/find", get_search_overrides),
        ):
            yield

    def test_search_by_text_persists_across_back_navigation_and_reload(self) -> None:
        title_locator = self.page.locator("#results-title")
        self.open_page()
        self.assertNotIn("token", self.get_route_parameters())
        self.run_search("red")
        wait_until(lambda: self.page.locator("#results img").first.evaluate("image => image.naturalHeight > 0"))
        self.run_search("<i>blue</i>")
        self.page.evaluate("history.back()")
        expect(title_locator).to_contain_text("“red”")
        self.page.reload()
        expect(title_locator).to_contain_text("“red”")
        expect(self.page.locator("#query")).to_have_value("red")

    def test_search_by_image_and_file_name_with_markup(self) -> None:
        image_path = self.work_directory / "red.png"
        create_image(image_path, "red")
        self.open_page()
        self.page.set_input_files("#image-file", image_path)
        expect(self.page.locator("#results-title")).to_contain_text("like your image")

        self.page.fill("#within", MARKUP_VIDEO_NAME)
        self.run_search("red")
        self.assertEqual(set(self.page.locator("#results .truncate").all_text_contents()), {MARKUP_VIDEO_NAME})
        self.page.locator("#results a").first.click()
        self.wait_for_player(MARKUP_VIDEO_NAME)
        self.press_keys("Escape")
        expect(self.page.locator("#player")).to_be_hidden()

    def test_previous_results_cannot_be_opened_while_search_is_pending(self) -> None:
        self.open_page({"q": "red"})
        expect(self.page.locator("#results a").first).to_be_visible()
        with self.proxy.delay_requests("GET", "/api/find") as barrier:
            self.submit_query("blue")
            barrier.wait_for_request()
            self.press_keys("ArrowDown", "Enter", "Escape", "j")
            expect(self.page.locator("#results a")).to_have_count(0)
        expect(self.page.locator("#results-title")).to_contain_text("“blue”")
        expect(self.page.locator("#player")).to_be_hidden()

    def test_search_during_indexing_reports_coverage_and_updates(self) -> None:
        video_count = len(SCENE_COLORS_BY_VIDEO_NAME)
        with self.simulate_indexing(searched_video_count=2, pending_video_count=video_count - 2):
            self.open_page({"q": "red"})
            expect(self.page.locator("#results-coverage")).to_contain_text(f"Searched 2 of {video_count} videos")
            expect(self.page.locator("#results-warning")).to_contain_text("indexed so far")
            self.page.click("#csv")
            [csv_bytes] = self.wait_for_downloads(1)
            self.assertEqual(len(list(csv.DictReader(io.StringIO(csv_bytes.decode())))), 2)
            expect(self.page.locator("#results a")).to_have_count(2)
        expect(self.page.locator("#results-coverage")).to_be_hidden()
        expect(self.page.locator("#results-warning")).not_to_contain_text("indexed so far")
        self.assertGreater(self.page.locator("#results a").count(), 2)

    def test_filter_is_completed_and_reports_unindexed_video(self) -> None:
        self.open_page()
        wait_until(lambda: self.page.locator("#path-suggestions option").count() > 0)
        for filter_text, query in [("Homes", "red"), ("home", "blue")]:
            self.page.fill("#within", filter_text)
            self.run_search(query)
            expect(self.page.locator("#within")).to_have_value("homes")
            self.assertTrue(
                all(video_name.startswith("homes/") for video_name in self.page.locator("#results .truncate").all_text_contents())
            )

        self.page.fill("#within", "day")
        self.submit_query("red")
        suggestion_locator = self.page.locator(".suggestion", has_text=DEFAULT_VIDEO_NAME)
        expect(suggestion_locator).to_be_visible()
        with self.simulate_indexing(searched_video_count=0, pending_video_count=1):
            suggestion_locator.click()
            expect(self.page.locator("#results-placeholder")).to_contain_text(f"“{DEFAULT_VIDEO_NAME}” is not indexed yet")
        expect(self.page.locator("#results a").first).to_be_visible()

    def test_back_returns_to_previous_search_after_changing_query_and_filter(self) -> None:
        self.open_page()
        self.run_search("red")
        self.page.fill("#query", "blue")
        self.page.click("#within")
        self.page.keyboard.type("old")
        self.page.click("#search .primary")
        expect(self.page.locator("#results-title")).to_contain_text("“blue” in old")
        self.page.evaluate("history.back()")
        expect(self.page.locator("#query")).to_have_value("red")
        self.assertEqual(self.get_route_parameters(), {"q": "red"})

    def test_similarity_search_shows_no_warning(self) -> None:
        self.open_page({"q": "red"})
        with self.proxy.override_json("/api/find", lambda _: {"found": False}):
            self.page.locator("#results button").first.click()
            expect(self.page.locator("#results-title")).to_contain_text("like the one at")
            expect(self.page.locator("#results a").first).to_be_visible()
            expect(self.page.locator("#results-warning")).to_be_hidden()
