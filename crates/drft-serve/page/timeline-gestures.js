// Pointer and arrow-key input on the timeline: scrubbing, moving a boundary, and drawing a span.

import { getElement, getInputElement } from "./dom.js";
import { drawSpan, focusSentenceInput, getSelectedSpan, moveSpanBoundary, writeSelectionToRoute } from "./editor.js";
import { getFrameDuration, pausePlaybackAtTime, seekPlayheadToTime } from "./player.js";
import { getTimeAtPointer, setViewport } from "./timeline.js";

/** The distance that the pointer must move before a click becomes a drag. */
const DRAG_THRESHOLD_PIXELS = 4;

/**
 * @param {HTMLElement} element
 * @param {(startClientX: number) => (clientX: number) => void} beginDrag Is called on `pointerdown`, and returns the handler for pointer movement.
 * @param {() => void} [endDrag] Is called after a mouse or pen drag. It is skipped for touch, where focusing a field opens a keyboard.
 */
function addDragListener(element, beginDrag, endDrag) {
  element.addEventListener("pointerdown", (pointerDownEvent) => {
    if (pointerDownEvent.button !== 0 || !pointerDownEvent.isPrimary) return;
    pointerDownEvent.stopPropagation();
    element.setPointerCapture(pointerDownEvent.pointerId);
    const handlePointerMove = beginDrag(pointerDownEvent.clientX);
    let isDragging = false;
    const releasePointer = () => {
      element.onpointermove = null;
      element.onpointerup = null;
      element.onpointercancel = null;
      writeSelectionToRoute();
      if (isDragging && pointerDownEvent.pointerType !== "touch") endDrag?.();
    };
    element.onpointermove = ({ clientX }) => {
      isDragging ||= Math.abs(clientX - pointerDownEvent.clientX) > DRAG_THRESHOLD_PIXELS;
      if (isDragging) handlePointerMove(clientX);
    };
    element.onpointerup = releasePointer;
    element.onpointercancel = releasePointer;
  });
}

/** @param {"start" | "end"} boundary */
function initBoundaryHandle(boundary) {
  const handleElement = getElement(`${boundary}-handle`);
  const beginDrag = (/** @type {number} */ startClientX) => {
    // The offset prevents the boundary from jumping to the pointer at the start of the drag.
    const { left, right } = handleElement.getBoundingClientRect();
    const pointerOffsetPixels = (boundary === "start" ? right : left) - startClientX;
    return (/** @type {number} */ clientX) => moveSpanBoundary(boundary, getTimeAtPointer(clientX + pointerOffsetPixels, "track"));
  };
  addDragListener(handleElement, beginDrag, () => {
    if (!getInputElement("sentence").value) focusSentenceInput();
  });
  handleElement.onkeydown = (event) => {
    const stepDirection = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
    const span = getSelectedSpan();
    if (!stepDirection || !span || event.altKey || event.metaKey) return;
    event.preventDefault();
    moveSpanBoundary(boundary, span[boundary] + stepDirection * (event.shiftKey ? 1 : getFrameDuration()));
  };
  handleElement.onkeyup = writeSelectionToRoute;
}

/** @param {number} startClientX */
function beginPlayheadDrag(startClientX) {
  seekPlayheadToTime(getTimeAtPointer(startClientX, "track"));
  return (/** @type {number} */ clientX) => pausePlaybackAtTime(getTimeAtPointer(clientX, "track"));
}

/** @param {number} startClientX */
function beginSpanDrag(startClientX) {
  const anchorTime = getTimeAtPointer(startClientX, "track");
  seekPlayheadToTime(anchorTime);
  return (/** @type {number} */ clientX) => {
    const pointerTime = getTimeAtPointer(clientX, "track");
    drawSpan(Math.min(anchorTime, pointerTime), Math.max(anchorTime, pointerTime));
    pausePlaybackAtTime(pointerTime);
  };
}

/** @param {number} clientX */
function seekPlayheadInOverview(clientX) {
  const pointerTime = getTimeAtPointer(clientX, "overview");
  setViewport(pointerTime);
  seekPlayheadToTime(pointerTime);
}

export function initGestures() {
  initBoundaryHandle("start");
  initBoundaryHandle("end");
  addDragListener(getElement("ruler"), beginPlayheadDrag);
  addDragListener(getElement("track"), beginSpanDrag, focusSentenceInput);
  addDragListener(getElement("overview"), (startClientX) => {
    seekPlayheadInOverview(startClientX);
    return seekPlayheadInOverview;
  });
}
