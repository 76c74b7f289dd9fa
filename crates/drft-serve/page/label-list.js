// The list of labels, newest first, with controls to open, edit and delete each.

import {
  createElement,
  createPlaceholder,
  getButtonElement,
  getElement,
  getInputElement,
  isRepeatedClick,
  reconcileChildren,
  setElementText,
} from "./dom.js";
import { formatSpan } from "./format.js";
import { LabelForm } from "./label-form.js";
import {
  addLabelListener,
  deleteLabel,
  findLabel,
  hasReplayableChange,
  labelTable,
  labelTableErrorMessage,
  reloadLabels,
  replayChange,
} from "./label-store.js";
import { createLink } from "./router.js";
import { addStatusListener } from "./server-status.js";
import { runExclusiveTask } from "./toast.js";

/** @typedef {import("./api.js").Label} Label */

const ROWS_PER_PAGE = 100;

let maxRowCount = ROWS_PER_PAGE;
/** The open forms, by label id. @type {Map<string, LabelForm>} */
const openFormsByLabelId = new Map();
/** The rendered rows, by the content that they show. @type {Map<string, HTMLElement>} */
let rowElementsByCacheKey = new Map();

/** @param {HTMLElement} rowElement */
const getRowIndex = (rowElement) => Array.from(getElement("label-list").children).indexOf(rowElement);

/** Focuses the Edit button of the row at `rowIndex`, or of the last row. @param {number} rowIndex */
function focusRow(rowIndex) {
  const rowElements = getElement("label-list").children;
  const editButton = rowElements[Math.min(rowIndex, rowElements.length - 1)]?.querySelector("button");
  (editButton ?? getButtonElement("undo")).focus({ preventScroll: true });
}

/** @param {Label} label */
function openLabelForm(label) {
  const labelForm = new LabelForm(label, () => {
    const rowIndex = getRowIndex(labelForm.element);
    const wasFocused = labelForm.element.contains(document.activeElement);
    openFormsByLabelId.delete(label.label_id);
    renderLabelList();
    if (wasFocused) focusRow(rowIndex);
  });
  openFormsByLabelId.set(label.label_id, labelForm);
  renderLabelList();
  labelForm.focusQueryInput();
}

/** @param {Label} label */
function createLabelRow(label) {
  const {
    label_id: labelId,
    id: videoId,
    video: videoName,
    start,
    end,
    query,
    problem: validationErrorCode,
    problem_message: validationErrorMessage,
  } = label;
  const detailsText = `${formatSpan(label)} · ${videoName}${videoId || validationErrorCode ? "" : " · not among the served videos"}`;
  const paragraphs = [createElement("p", {}, query), createElement("p", { className: "muted" }, detailsText)];
  if (validationErrorCode)
    paragraphs.push(createElement("p", { className: "problem" }, `Invalid label: ${validationErrorMessage ?? validationErrorCode}`));
  const summaryElement = videoId
    ? createLink({ open: videoId, from: start, to: end, label: labelId }, "grow", ...paragraphs)
    : createElement("div", { className: "grow" }, ...paragraphs);
  const editButton = createElement("button", { className: "subtle", onclick: () => openLabelForm(label) }, "Edit");
  const deleteButton = createElement("button", { className: "subtle" }, "Delete");
  const rowElement = createElement("li", {}, summaryElement, editButton, deleteButton);
  deleteButton.onclick = (event) => {
    if (isRepeatedClick(event)) return;
    const rowIndex = getRowIndex(rowElement);
    runExclusiveTask(deleteButton, async () => {
      await deleteLabel(label);
      if (document.activeElement === document.body) focusRow(rowIndex);
    });
  };
  return rowElement;
}

function createEmptyPlaceholder() {
  if (labelTableErrorMessage) return createPlaceholder("The labels could not be read", labelTableErrorMessage, reloadLabels);
  if (labelTable.labels.length) return createPlaceholder("No label matches", "Change or clear the filter.");
  return createPlaceholder("No labels yet", "Open a search result and mark it right, or open a video and select a moment on its timeline.");
}

function renderLabelList() {
  const filterText = getInputElement("label-filter").value.toLowerCase();
  const isFilterMatch = (/** @type {Label} */ { query, video: videoName }) => `${query}\n${videoName}`.toLowerCase().includes(filterText);
  // Rows cannot be changed while the table is unreadable, so only open forms remain.
  const matchingLabels = labelTableErrorMessage ? [] : labelTable.labels.filter(isFilterMatch);
  const visibleLabels = new Set(matchingLabels.slice(-maxRowCount));
  const previousRowsByCacheKey = rowElementsByCacheKey;
  rowElementsByCacheKey = new Map();
  /** @type {HTMLElement[]} */
  const rowElements = [];
  for (const label of labelTable.labels) {
    const labelForm = openFormsByLabelId.get(label.label_id);
    if (labelForm) {
      rowElements.push(labelForm.element);
    } else if (visibleLabels.has(label)) {
      const cacheKey = JSON.stringify([label.label_id, label.version, label.id, label.problem_message]);
      const rowElement = previousRowsByCacheKey.get(cacheKey) ?? createLabelRow(label);
      rowElementsByCacheKey.set(cacheKey, rowElement);
      rowElements.push(rowElement);
    }
  }
  for (const [labelId, labelForm] of openFormsByLabelId) {
    const storedLabel = findLabel(labelId);
    labelForm.rebaseFields(storedLabel);
    if (!storedLabel) rowElements.push(labelForm.element);
  }
  reconcileChildren(getElement("label-list"), rowElements.reverse());
  getElement("labels-placeholder").replaceChildren(...(rowElements.length && !labelTableErrorMessage ? [] : [createEmptyPlaceholder()]));
  getElement("more-labels").hidden = matchingLabels.length <= maxRowCount;
  getButtonElement("undo").disabled = !hasReplayableChange("undo");
  getButtonElement("redo").disabled = !hasReplayableChange("redo");
  setElementText("label-count", String(labelTable.labels.length || ""));
  setElementText("label-file", labelTable.file && `Stored in ${labelTable.file}`);
}

export function initLabelList() {
  getElement("undo").onclick = () => replayChange("undo");
  getElement("redo").onclick = () => replayChange("redo");
  getInputElement("label-filter").oninput = () => {
    maxRowCount = ROWS_PER_PAGE;
    renderLabelList();
  };
  getElement("more-labels").onclick = () => {
    maxRowCount += ROWS_PER_PAGE;
    renderLabelList();
  };
  addLabelListener(renderLabelList);
  // Another program or tab can change the file, and a row's validation error depends on which videos are indexed.
  addEventListener("focus", reloadLabels);
  addStatusListener((currentStatus, previousStatus) => {
    if (currentStatus.revision !== previousStatus?.revision) reloadLabels();
  });
}
