"""Editing, deleting, undoing and redoing in the label list."""

from page_test_case import PageTestCase
from playwright.sync_api import expect

# Browsers count clicks by elapsed time, so only a synthetic event has `detail == 2` regardless of system load.
SECOND_CLICK_SCRIPT = "([x, y]) => document.elementFromPoint(x, y).dispatchEvent(new MouseEvent('click', {bubbles: true, detail: 2}))"
LABEL_ROWS = [(0.0, 1.0, "first"), (1.0, 2.0, "second"), (2.0, 3.0, "third")]


class LabelListTest(PageTestCase):
    def setUp(self) -> None:
        super().setUp()
        self.labels = [self.server.add_label(*row) for row in LABEL_ROWS]
        self.open_page({"view": "labels"})
        self.row_locator = self.page.locator("#label-list li")
        self.sentence_field_locator = self.page.locator("#label-list").get_by_label("Sentence")
        expect(self.row_locator).to_contain_text(["third", "second", "first"])

    def click_row_button(self, query: str, button_name: str) -> None:
        self.get_label_row(query).get_by_role("button", name=button_name).click()

    def test_edit_and_delete_are_undone_and_redone(self) -> None:
        self.click_row_button("third", "Edit")
        self.sentence_field_locator.fill("<b>edited</b>")
        self.press_keys("Enter")
        self.click_row_button("<b>edited</b>", "Delete")
        expect(self.row_locator).to_have_count(2)
        self.page.click("#undo")
        expect(self.row_locator).to_have_count(3)
        self.press_keys("Control+z")
        self.expect_labels(*LABEL_ROWS)
        self.page.click("#redo")
        self.expect_labels(*LABEL_ROWS[:2], (2.0, 3.0, "<b>edited</b>"))

    def test_double_click_on_delete_removes_one_label(self) -> None:
        delete_button = self.get_label_row("second").get_by_role("button", name="Delete")
        bounds = delete_button.bounding_box()
        delete_button.click()
        expect(self.row_locator).to_have_count(2)
        self.page.evaluate(SECOND_CLICK_SCRIPT, [bounds["x"] + bounds["width"] / 2, bounds["y"] + bounds["height"] / 2])
        # Requests are sequential, so a second deletion would be sent before this undo.
        self.page.click("#undo")
        expect(self.page.locator("#toast")).to_contain_text("Undone: deleted “second”")
        self.expect_labels(*LABEL_ROWS)

    def test_edit_form_persists_across_list_reload_and_rejected_save(self) -> None:
        self.click_row_button("second", "Edit")
        self.sentence_field_locator.fill("typed")
        self.server.add_label(3, 4, "fourth")
        self.page.evaluate("dispatchEvent(new Event('focus'))")
        expect(self.row_locator).to_have_count(4)
        expect(self.sentence_field_locator).to_be_focused()
        expect(self.sentence_field_locator).to_have_value("typed")

        self.server.update_label(self.labels[1], query="concurrent", end=2.5)
        self.press_keys("Enter")
        expect(self.page.locator("#label-list [role=alert]")).to_contain_text("Not saved: This label was changed elsewhere to “concurrent”")
        expect(self.sentence_field_locator).to_have_value("typed")
        self.press_keys("Enter")
        self.expect_labels(LABEL_ROWS[0], (1.0, 2.5, "typed"), LABEL_ROWS[2], (3.0, 4.0, "fourth"))

    def test_undo_does_not_revert_change_from_another_tab(self) -> None:
        with self.open_second_tab({"view": "labels"}) as tab:
            self.page.bring_to_front()
            self.click_row_button("first", "Delete")
            self.expect_labels(*LABEL_ROWS[1:])
            tab.bring_to_front()
            tab.locator("#label-list li", has_text="third").get_by_role("button", name="Edit").click()
            tab.locator("#label-list").get_by_label("Sentence").fill("edited")
            tab.keyboard.press("Enter")
            self.expect_labels(LABEL_ROWS[1], (2.0, 3.0, "edited"))
        self.page.locator("#toast").get_by_role("button", name="Undo").click()
        self.expect_labels(*LABEL_ROWS[:2], (2.0, 3.0, "edited"))
