// Transient notifications.

import { createElement, getElement, isRepeatedClick } from "./dom.js";
import { formatError } from "./format.js";

const BASE_TOAST_DURATION_MS = 4000;
const TOAST_DURATION_PER_CHARACTER_MS = 60;
const ACTION_TOAST_DURATION_MS = 30_000;

let hideTimeoutId = 0;

function hideToast() {
  getElement("toast").replaceChildren();
}

/**
 * Shows `toastMessage`, with a button for `action` if there is one.
 * @param {string} toastMessage
 * @param {{caption: string, onClick: () => void}} [action]
 */
export function showToast(toastMessage, action) {
  const toastElement = getElement("toast");
  toastElement.replaceChildren(toastMessage);
  if (action) {
    const actionButton = createElement("button", {}, action.caption);
    actionButton.onclick = (event) => {
      if (isRepeatedClick(event)) return;
      hideToast();
      action.onClick();
    };
    toastElement.append(actionButton, createElement("button", { ariaLabel: "Dismiss", onclick: hideToast }, "×"));
  }
  clearTimeout(hideTimeoutId);
  hideTimeoutId = setTimeout(
    hideToast,
    action ? ACTION_TOAST_DURATION_MS : BASE_TOAST_DURATION_MS + TOAST_DURATION_PER_CHARACTER_MS * toastMessage.length,
  );
}

/** @param {unknown} error */
export const showErrorToast = (error) => showToast(formatError(error));

/**
 * Runs `task` unless `controlElement` is already running a task, and shows any error in a toast.
 * The control is marked busy instead of disabled, because a disabled element loses the focus.
 * @param {HTMLElement} controlElement @param {() => Promise<unknown>} task
 */
export async function runExclusiveTask(controlElement, task) {
  if (controlElement.ariaBusy === "true") return;
  controlElement.ariaBusy = "true";
  try {
    await task();
  } catch (error) {
    showErrorToast(error);
  } finally {
    controlElement.ariaBusy = "false";
  }
}
