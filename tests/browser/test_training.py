"""Fine-tuning from the page, and the reporting of invalid labels."""

import re

from media import DEFAULT_VIDEO_NAME, SCENE_COLORS_BY_VIDEO_NAME, SCENE_DURATION_SECONDS, UNLABELED_VIDEO_NAME, VIDEO_DURATION_SECONDS
from page_test_case import PageTestCase
from playwright.sync_api import expect
from polling import WAIT_TIMEOUT_SECONDS

INVALID_SPANS_BY_QUERY = {
    "inverted span": (5, 2),
    "empty span": (4, 4),
    "span past the end": (VIDEO_DURATION_SECONDS + 10, VIDEO_DURATION_SECONDS + 20),
}


class TrainingTest(PageTestCase):
    def write_label_table(self, extra_csv_rows: list[str]) -> None:
        """Writes one label for each scene of every video except `UNLABELED_VIDEO_NAME`, followed by `extra_csv_rows`."""
        csv_rows = ["video,start,end,query"]
        for video_name, scene_colors in SCENE_COLORS_BY_VIDEO_NAME.items():
            if video_name == UNLABELED_VIDEO_NAME:
                continue
            for scene_index, color in enumerate(scene_colors):
                csv_rows.append(f"{video_name},{scene_index * SCENE_DURATION_SECONDS},{(scene_index + 1) * SCENE_DURATION_SECONDS},{color}")
        self.server.label_table_path.write_text("\n".join([*csv_rows, *extra_csv_rows]) + "\n")

    def test_fine_tuning_improves_search_of_unlabeled_video(self) -> None:
        self.write_label_table([])
        self.open_page({"view": "labels"})
        self.page.click("#train")
        message_locator = self.page.locator("#training-message")
        expect(message_locator).to_contain_text(re.compile("help|failed"), timeout=5 * WAIT_TIMEOUT_SECONDS * 1000)
        self.assertIn("Searches now use the new model", message_locator.inner_text(), self.server.send_request("GET", "status"))
        self.assertGreater(float(self.page.inner_text("#score-after")), float(self.page.inner_text("#score-before")))

        self.page.fill("#within", UNLABELED_VIDEO_NAME)
        self.run_search("red")
        self.page.locator("#results a").first.click()
        parameters = self.get_route_parameters()
        midpoint_seconds = (float(parameters["from"]) + float(parameters["to"])) / 2
        self.assertEqual(
            SCENE_COLORS_BY_VIDEO_NAME[UNLABELED_VIDEO_NAME][int(midpoint_seconds // SCENE_DURATION_SECONDS)], "red", parameters
        )

    def test_invalid_labels_are_marked_and_reported_by_training(self) -> None:
        invalid_rows = [f"{DEFAULT_VIDEO_NAME},{start},{end},{query}" for query, (start, end) in INVALID_SPANS_BY_QUERY.items()]
        self.write_label_table(invalid_rows)
        self.open_page({"view": "labels"})
        expect(self.page.locator("#label-list li:has(.problem)")).to_contain_text(list(reversed(INVALID_SPANS_BY_QUERY)))
        expect(self.page.locator("#label-list .problem")).to_have_count(len(INVALID_SPANS_BY_QUERY))

        rows_before_edit = self.server.get_label_rows()
        self.page.locator("#label-list li").last.get_by_role("button", name="Edit").click()
        self.page.get_by_label("End (s)").fill(str(VIDEO_DURATION_SECONDS + 5))
        self.press_keys("Enter")
        expect(self.page.locator("#label-list [role=alert]")).to_contain_text("Not saved")
        self.expect_labels(*rows_before_edit)

        self.page.click("#train")
        expect(self.page.locator("#skipped-label-list li")).to_contain_text(list(INVALID_SPANS_BY_QUERY))
