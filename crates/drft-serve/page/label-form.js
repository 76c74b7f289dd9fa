// The inline form that edits one row of the label list. It persists across reloads of the table and failed saves.

import { createElement } from "./dom.js";
import { DELETED_LABEL_WARNING, describeConflict, mergeFields } from "./editor-state.js";
import { formatError } from "./format.js";
import { addLabel, updateLabel } from "./label-store.js";
import { runExclusiveTask } from "./toast.js";

/** @typedef {import("./api.js").Label} Label */
/** @typedef {import("./api.js").LabelFields} LabelFields */

const createTimeInput = () => createElement("input", { type: "number", min: "0", step: "any", required: true });

export class LabelForm {
  #queryInput = createElement("input", { required: true, ariaLabel: "Sentence" });
  #startInput = createTimeInput();
  #endInput = createTimeInput();
  #warningElement = createElement("p", { className: "banner error", role: "alert", hidden: true });
  #requestId = crypto.randomUUID();
  #isLabelDeleted = false;
  /** The stored version that the form's content is based on. */
  #baseLabel;
  #onClose;

  /** @param {Label} label @param {() => void} onClose Is called after a successful save or a cancellation. */
  constructor(label, onClose) {
    this.#baseLabel = label;
    this.#onClose = onClose;
    this.#writeFields(label);
    this.#setWarningMessage(label.problem_message ?? "");
    const saveButton = createElement("button", { className: "primary" }, "Save");
    const cancelButton = createElement("button", { type: "button", onclick: onClose }, "Cancel");
    const formElement = createElement(
      "form",
      { className: "row" },
      this.#queryInput,
      createElement("label", { className: "muted" }, "Start (s)", this.#startInput),
      createElement("label", { className: "muted" }, "End (s)", this.#endInput),
      createElement("span", { className: "row" }, saveButton, cancelButton),
      this.#warningElement,
    );
    formElement.onsubmit = (event) => {
      event.preventDefault();
      runExclusiveTask(saveButton, () => this.#saveLabel());
    };
    formElement.onkeydown = (event) => {
      if (event.key !== "Escape" || event.isComposing) return;
      event.preventDefault();
      // Only the Cancel button discards input.
      if (this.#isModified()) cancelButton.focus();
      else onClose();
    };
    this.element = createElement("li", {}, formElement);
  }

  focusQueryInput() {
    this.#queryInput.focus();
  }

  /** Merges the stored version of the label into the form. @param {Label | null} storedLabel Null if the label was deleted. */
  rebaseFields(storedLabel) {
    if (this.#isLabelDeleted !== !storedLabel) this.#setWarningMessage(storedLabel ? "" : DELETED_LABEL_WARNING);
    this.#isLabelDeleted = !storedLabel;
    if (!storedLabel) return;
    if (storedLabel.version !== this.#baseLabel.version) {
      const { mergedFields, hasConflict } = mergeFields(this.#baseLabel, this.#readFields(), storedLabel);
      this.#writeFields(mergedFields);
      if (hasConflict) this.#setWarningMessage(describeConflict(storedLabel));
    }
    this.#baseLabel = storedLabel;
  }

  #readFields() {
    return { start: this.#startInput.valueAsNumber, end: this.#endInput.valueAsNumber, query: this.#queryInput.value };
  }

  /** Writes only the fields that differ, so that the caret does not move. @param {LabelFields} fields */
  #writeFields({ start, end, query }) {
    if (this.#queryInput.value !== query) this.#queryInput.value = query;
    if (!Object.is(this.#startInput.valueAsNumber, start)) this.#startInput.value = String(start);
    if (!Object.is(this.#endInput.valueAsNumber, end)) this.#endInput.value = String(end);
  }

  #isModified() {
    const { start, end, query } = this.#readFields();
    return start !== this.#baseLabel.start || end !== this.#baseLabel.end || query !== this.#baseLabel.query;
  }

  /** @param {string} warningMessage */
  #setWarningMessage(warningMessage) {
    this.#warningElement.textContent = warningMessage;
    this.#warningElement.hidden = !warningMessage;
  }

  async #saveLabel() {
    const fields = { ...this.#readFields(), query: this.#queryInput.value.trim() };
    if (fields.start >= fields.end) return this.#setWarningMessage("Not saved: the end must be after the start.");
    const inputElements = [this.#queryInput, this.#startInput, this.#endInput];
    // Text typed during the request would be lost when the form closes.
    for (const inputElement of inputElements) inputElement.readOnly = true;
    this.#setWarningMessage("");
    try {
      if (this.#isLabelDeleted) await addLabel(this.#baseLabel.id ?? "", fields, this.#requestId);
      else await updateLabel(this.#baseLabel, fields);
      this.#onClose();
    } catch (error) {
      // After a conflict, `rebaseFields` has already set a more specific warning.
      this.#setWarningMessage(`Not saved: ${this.#warningElement.textContent || formatError(error)}`);
    } finally {
      for (const inputElement of inputElements) inputElement.readOnly = false;
    }
  }
}
