// DOM and storage utilities. Strings are inserted into the document only as text nodes, never as markup.

const DOUBLE_CLICK_INTERVAL_MS = 500;
const DOUBLE_CLICK_RADIUS_PIXELS = 8;

/** @type {MouseEvent | null} */
let previousClickEvent = null;
addEventListener("click", (event) => (previousClickEvent = event));

/** @template {HTMLElement} T @param {string} elementId @param {new () => T} elementClass */
export function getElementOfType(elementId, elementClass) {
  const element = document.getElementById(elementId);
  if (element instanceof elementClass) return element;
  throw new Error(`the element #${elementId} is missing or is not an instance of ${elementClass.name}`);
}

/** @param {string} elementId */
export const getElement = (elementId) => getElementOfType(elementId, HTMLElement);
/** @param {string} elementId */
export const getInputElement = (elementId) => getElementOfType(elementId, HTMLInputElement);
/** @param {string} elementId */
export const getButtonElement = (elementId) => getElementOfType(elementId, HTMLButtonElement);

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tagName @param {Partial<HTMLElementTagNameMap[Tag]>} properties @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function createElement(tagName, properties, ...children) {
  const element = document.createElement(tagName);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * Sets an element's text only if it differs, so that selections persist and screen readers do not repeat it.
 * @param {string} elementId
 * @param {string} text
 */
export function setElementText(elementId, text) {
  const element = getElement(elementId);
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Makes `children` the children of `parentElement`. Existing children remain attached, so that they retain the focus and pending clicks.
 * @param {HTMLElement} parentElement @param {HTMLElement[]} children
 */
export function reconcileChildren(parentElement, children) {
  const focusedElement = document.activeElement;
  /** @type {Set<Element>} */
  const retainedChildren = new Set(children);
  for (const child of Array.from(parentElement.children)) {
    if (!retainedChildren.has(child)) child.remove();
  }
  let insertionPoint = parentElement.firstElementChild;
  for (const child of children) {
    if (child === insertionPoint) insertionPoint = insertionPoint.nextElementSibling;
    else parentElement.insertBefore(child, insertionPoint);
  }
  // Reordering an element removes its focus.
  if (focusedElement instanceof HTMLElement && focusedElement !== document.activeElement) focusedElement.focus({ preventScroll: true });
}

/**
 * Creates the placeholder of an empty, loading or failed view.
 * @param {string} titleText
 * @param {string} hintText
 * @param {() => void} [onRetry]
 */
export function createPlaceholder(titleText, hintText, onRetry) {
  const placeholder = createElement(
    "div",
    { className: "placeholder" },
    createElement("h2", {}, titleText),
    createElement("p", {}, hintText),
  );
  if (onRetry) placeholder.append(createElement("button", { onclick: onRetry }, "Try again"));
  return placeholder;
}

/**
 * Returns whether `event` is the second click of a double click or double tap.
 * The first click can change the layout, so the second can target a different element.
 * @param {MouseEvent} event
 */
export function isRepeatedClick(event) {
  const isKeyboardClick = event.detail === 0;
  if (event.detail > 1) return true;
  if (isKeyboardClick || !previousClickEvent) return false;
  const distancePixels = Math.hypot(event.clientX - previousClickEvent.clientX, event.clientY - previousClickEvent.clientY);
  return distancePixels <= DOUBLE_CLICK_RADIUS_PIXELS && event.timeStamp - previousClickEvent.timeStamp < DOUBLE_CLICK_INTERVAL_MS;
}

/** Returns the value stored under `storageKey` for this tab, or null if there is none. @param {string} storageKey */
export function readSessionValue(storageKey) {
  try {
    return JSON.parse(sessionStorage.getItem(storageKey) ?? "null");
  } catch {
    return null;
  }
}

/**
 * Stores `value` under `storageKey` for this tab.
 * @param {string} storageKey
 * @param {unknown} value
 */
export function writeSessionValue(storageKey, value) {
  try {
    sessionStorage.setItem(storageKey, JSON.stringify(value));
  } catch {
    // If storage is disabled, the value is lost at the next reload.
  }
}
