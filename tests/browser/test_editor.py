"""Creating and editing labels in the player."""

from media import DEFAULT_VIDEO_NAME
from page_test_case import PageTestCase
from playwright.sync_api import expect
from polling import wait_until_equal

FORMULA_SENTENCE = '=1+1, "<b>green</b>"'


class EditorTest(PageTestCase):
    def get_label_queries(self) -> list[str]:
        return [label["query"] for label in self.server.get_labels()]

    def test_corrected_result_is_saved_as_label(self) -> None:
        self.open_video(parameters={"q": "green", "from": 4, "to": 5})
        # The drag starts on the end handle, and moves the end by one second.
        self.drag_pointer_on_track(5.05, 6.05)
        self.page.focus("#start-handle")
        self.press_keys("Shift+ArrowLeft", "m")
        self.expect_phase("saved")
        self.expect_labels((3.0, 6.0, "green"))

    def test_marking_next_moment_does_not_overwrite_saved_label(self) -> None:
        self.open_video()
        self.page.focus("#player")
        self.press_keys("i", "Shift+ArrowRight", "Shift+ArrowRight", "ArrowLeft", "o")
        self.type_and_save_sentence("one")
        self.press_keys("i", "Shift+ArrowRight", "Shift+ArrowRight", "o")
        self.type_and_save_sentence("two")
        self.expect_labels((0.0, 2.0, "one"), (2.0, 4.0, "two"))

    def test_drag_from_end_of_saved_label_creates_new_label(self) -> None:
        self.open_video()
        self.drag_pointer_on_track(1, 3)
        self.type_and_save_sentence("one")
        self.drag_pointer_on_track(3.02, 5)
        self.type_and_save_sentence("two")
        self.expect_labels((1.0, 3.0, "one"), (3.0, 5.0, "two"))

    def test_typing_after_drag_enters_text_instead_of_running_shortcuts(self) -> None:
        self.open_video(parameters={"q": "red"})
        self.drag_pointer_on_track(1, 3)
        self.type_and_save_sentence("one")
        # "u" and "x" are typed while the sentence field has no focus.
        self.page.keyboard.type("ux")
        self.drag_pointer_on_track(6, 8)
        self.type_and_save_sentence("a cup")
        self.expect_labels((1.0, 3.0, "one"), (6.0, 8.0, "a cup"))
        self.press_keys("Control+z")
        self.expect_labels((1.0, 3.0, "one"))
        self.press_keys("Control+Shift+z")
        self.expect_labels((1.0, 3.0, "one"), (6.0, 8.0, "a cup"))

    def test_draft_persists_across_failed_save_and_server_restart(self) -> None:
        label = self.server.add_label(1, 2, "old")
        # Delay the segments until the server process has exited, so that playback fails.
        with self.proxy.delay_requests("GET", "/api/segment") as barrier:
            self.open_label(label)
            barrier.wait_for_request()
            self.server.kill()
        expect(self.page.locator("#offline")).to_be_visible()
        expect(self.page.locator("#player-error")).to_be_visible()
        self.page.click("#play")
        self.page.fill("#sentence", FORMULA_SENTENCE)
        self.press_keys("Enter")
        self.expect_phase("failed")

        self.server.start()
        with self.open_second_tab():
            pass
        expect(self.page.locator("#player-error")).to_be_hidden()
        self.wait_for_player(DEFAULT_VIDEO_NAME)
        expect(self.page.locator("#sentence")).to_have_value(FORMULA_SENTENCE)
        expect(self.page.locator("#save")).to_have_text("Update label")
        self.page.click("#save")
        self.expect_labels((1.0, 2.0, FORMULA_SENTENCE))

    def test_label_edited_in_list_and_player_is_not_duplicated(self) -> None:
        self.open_label(self.server.add_label(1, 2, "old"))
        self.get_label_row("old").get_by_role("button", name="Edit").click()
        self.page.locator("#label-list").get_by_label("Sentence").fill("new")
        self.press_keys("Enter")
        expect(self.page.locator("#sentence")).to_have_value("new")
        self.page.focus("#end-handle")
        self.press_keys("Shift+ArrowRight")
        self.page.click("#save")
        self.expect_labels((1.0, 3.0, "new"))

    def test_labeled_card_opens_its_label(self) -> None:
        self.open_page({"q": "green", "within": DEFAULT_VIDEO_NAME})
        self.page.locator("#results a").first.click()
        self.expect_phase("drafting")
        self.page.focus("#end-handle")
        self.press_keys("ArrowLeft", "m")
        self.expect_phase("saved")
        [label] = self.server.get_labels()

        self.run_search("green")
        self.page.locator("#results a[aria-label$='labelled']").first.click()
        self.expect_phase("editing")
        self.page.focus("#end-handle")
        self.press_keys("ArrowLeft", "Enter")
        self.expect_phase("saved")
        [updated_label] = self.server.get_labels()
        self.assertEqual(updated_label["label_id"], label["label_id"])
        self.assertLess(updated_label["end"], label["end"])

    def test_draft_started_during_save_is_preserved(self) -> None:
        self.open_video()
        self.drag_pointer_on_track(1, 3)
        self.page.keyboard.type("one")
        with self.proxy.delay_requests("POST", "/api/labels"):
            self.press_keys("Enter")
            self.expect_phase("saving")
            self.drag_pointer_on_track(6, 8)
            self.page.keyboard.type("tw")
        expect(self.page.locator("#label-count")).to_have_text("1")
        self.type_and_save_sentence("o")
        self.expect_labels((1.0, 3.0, "one"), (6.0, 8.0, "two"))

    def test_draft_persists_across_reload_and_closing_player(self) -> None:
        self.open_video()
        self.drag_pointer_on_track(1, 3)
        self.page.keyboard.type("draft")
        self.page.reload()
        expect(self.page.locator("#sentence")).to_have_value("draft")
        self.page.focus("#player")
        self.press_keys("Escape")
        self.page.locator("#toast").get_by_role("button", name="Restore").click()
        expect(self.page.locator("#sentence")).to_have_value("draft")
        self.page.click("#save")
        wait_until_equal(self.get_label_queries, ["draft"])
