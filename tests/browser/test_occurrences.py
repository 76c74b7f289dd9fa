"""The listing and counting of occurrences, and the thumbnails and copies of results."""

import re
from typing import Any

from media import MARKUP_VIDEO_NAME, UNLABELED_VIDEO_NAME, VIDEO_DURATION_SECONDS
from page_test_case import PageTestCase
from playwright.sync_api import expect
from polling import wait_until


class OccurrencesTest(PageTestCase):
    def test_unlisted_link_selects_all_occurrences_and_url_stores_the_selection(self) -> None:
        occurrence_count = len(self.server.send_request("GET", "find?q=red&all=true")["moments"])
        self.assertGreater(occurrence_count, 2)
        title_locator = self.page.locator("#results-title")
        link_locator = self.page.locator("#unlisted-occurrences")
        toggle_locator = self.page.locator("#all-occurrences")
        self.open_page({"q": "red", "top": 1})
        expect(link_locator).to_have_text(f"{occurrence_count - 1} more occurrences")
        link_locator.click()
        expect(self.page.locator("#results a")).to_have_count(occurrence_count)
        self.assertEqual(self.get_route_parameters(), {"q": "red", "all": "true"})

        self.page.reload()
        expect(title_locator).to_have_text(f"{occurrence_count} occurrences for “red”")
        expect(toggle_locator).to_have_attribute("aria-pressed", "true")
        expect(link_locator).to_be_hidden()
        expect(self.page.locator("#more-results")).to_be_hidden()

        with self.proxy.override_json("/api/find", lambda _: {"unlisted": 1, "unlisted_is_exact": False}):
            toggle_locator.click()
            expect(link_locator).to_have_text("At least 1 more occurrence")
        self.assertEqual(self.get_route_parameters(), {"q": "red"})

    def test_empty_occurrence_list_links_to_the_nearest_moments(self) -> None:
        with self.proxy.override_json("/api/find", lambda _: {"found": False, "moments": []}):
            self.open_page({"q": "red", "all": "true"})
            expect(self.page.locator("#results-placeholder")).to_contain_text("No occurrences for “red”")
        self.page.get_by_text("Show the nearest moments").click()
        expect(self.page.locator("#results-title")).to_contain_text("moments for “red”")

    def test_thousands_of_results_list_copies_and_load_thumbnails_lazily(self) -> None:
        moment_count = 2000
        copy_names = [UNLABELED_VIDEO_NAME, MARKUP_VIDEO_NAME]
        best_frame_times = [VIDEO_DURATION_SECONDS * moment_index / moment_count for moment_index in range(moment_count)]

        def get_search_overrides(response: dict[str, Any]) -> dict[str, Any]:
            template_moment = {**response["moments"][0], "start": 0, "end": VIDEO_DURATION_SECONDS, "copy_names": copy_names}
            return {"moments": [{**template_moment, "best_frame": frame_time} for frame_time in best_frame_times]}

        self.proxy.request_counts_by_path.clear()
        with self.proxy.override_json("/api/find", get_search_overrides):
            self.open_page({"q": "red", "all": "true"})
            expect(self.page.locator("#results img")).to_have_count(moment_count)
            last_card = self.page.locator("#results .card").last
            last_card.get_by_text("2 copies").click()
            expect(last_card.locator(".copies p")).to_have_text(copy_names)
            expect(last_card.locator("img")).to_have_attribute("src", re.compile(re.escape(f"time={best_frame_times[-1]}&")))
            wait_until(lambda: last_card.locator("img").evaluate("image => image.naturalHeight > 0"))
            self.assertLess(self.proxy.request_counts_by_path["/api/thumbnail"], moment_count / 4)
