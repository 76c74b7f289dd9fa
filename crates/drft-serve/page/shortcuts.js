// Keyboard shortcuts. A letter key never updates or deletes a stored label, because text can be typed outside a field by mistake.

import { getElement, getInputElement } from "./dom.js";
import { focusSentenceInput, isNewLabelDraft } from "./editor.js";
import { replayChange } from "./label-store.js";
import { currentVideo, getFrameDuration, stepPlayhead, togglePlayback } from "./player.js";
import { focusFirstCard, openAdjacentCard } from "./result-cards.js";

/** @typedef {Record<string, ((event: KeyboardEvent) => void) | undefined>} KeyBindings */

/** @param {string} elementId */
const createClickHandler = (elementId) => () => getElement(elementId).click();

/** @type {KeyBindings} */
const GLOBAL_KEY_BINDINGS = {
  "/": () => {
    getInputElement("query").focus();
    getInputElement("query").select();
  },
  j: () => openAdjacentCard(1),
  k: () => openAdjacentCard(-1),
  escape: createClickHandler("close"),
};

/** @type {KeyBindings} */
const PLAYER_KEY_BINDINGS = {
  " ": togglePlayback,
  arrowleft: ({ shiftKey }) => stepPlayhead(shiftKey ? -1 : -getFrameDuration()),
  arrowright: ({ shiftKey }) => stepPlayhead(shiftKey ? 1 : getFrameDuration()),
  r: createClickHandler("replay"),
  i: createClickHandler("set-start"),
  o: createClickHandler("set-end"),
  n: createClickHandler("new-label"),
  m: () => (isNewLabelDraft() ? getElement("save").click() : focusSentenceInput()),
  enter: createClickHandler("save"),
  "+": createClickHandler("zoom-in"),
  "=": createClickHandler("zoom-in"),
  "-": createClickHandler("zoom-out"),
};

/** @param {KeyboardEvent} event @param {string} keyName @param {HTMLInputElement} inputElement */
function handleKeyInInput(event, keyName, inputElement) {
  if (keyName === "arrowdown" && inputElement.id === "query" && focusFirstCard()) event.preventDefault();
  if (keyName !== "escape") return;
  // Escape moves the focus out of the input. Its default action would clear a search field.
  event.preventDefault();
  if (currentVideo) getElement("player").focus();
  else inputElement.blur();
}

/**
 * Handles Ctrl+Z (undo), and Ctrl+Shift+Z and Ctrl+Y (redo).
 * @param {KeyboardEvent} event
 * @param {string} keyName
 */
function handleHistoryKey(event, keyName) {
  if (keyName !== "z" && keyName !== "y") return;
  event.preventDefault();
  if (!event.repeat) replayChange(keyName === "y" || event.shiftKey ? "redo" : "undo");
}

/** @param {KeyboardEvent} event */
function handleKeyDown(event) {
  const { target } = event;
  // Autofill dispatches `keydown` events that have no `key`.
  const keyName = event.key?.toLowerCase();
  const hasCommandModifier = event.ctrlKey || event.metaKey;
  if (event.defaultPrevented || event.altKey || event.isComposing || !(target instanceof Element)) return;
  if (target instanceof HTMLInputElement) {
    if (!hasCommandModifier) handleKeyInInput(event, keyName, target);
    return;
  }
  if (hasCommandModifier) return handleHistoryKey(event, keyName);
  if (keyName === " " && target.matches("button, summary")) return;
  if (keyName === "enter" && !target.matches("#player, .handle")) return;
  if (keyName === "escape" && getElement("player").hidden) return;
  const keyHandler = GLOBAL_KEY_BINDINGS[keyName] ?? (currentVideo && PLAYER_KEY_BINDINGS[keyName]);
  if (!keyHandler) return;
  event.preventDefault();
  if (!event.repeat || keyName.startsWith("arrow")) keyHandler(event);
}

export function initShortcuts() {
  // A clicked button retains the focus, so Space would activate it again instead of toggling playback.
  getElement("player").addEventListener("click", ({ detail: clickCount }) => {
    if (clickCount && document.activeElement instanceof HTMLButtonElement) getElement("player").focus({ preventScroll: true });
  });
  addEventListener("keydown", handleKeyDown);
}
