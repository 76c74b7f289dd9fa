// Renders the timeline: a zoomable viewport with the selection and the playhead, above an overview of the entire video.

import { getElement, getElementOfType } from "./dom.js";
import { clampValue, formatTimestamp } from "./format.js";
import { drawRelevanceCurve, drawRuler } from "./timeline-drawing.js";

/** @typedef {import("./api.js").Span} Span */

/** @type {{duration: number, relevance: number[], labeledSpans: Span[]}} */
const timelineData = { duration: 1, relevance: [], labeledSpans: [] };
let viewport = { start: 0, end: 1 };
/** @type {Span | null} */
let selectedSpan = null;
let isSelectionEditable = false;
let playheadTime = 0;

const getFullRange = () => ({ start: 0, end: timelineData.duration });
const getViewportDuration = () => viewport.end - viewport.start;

/** @param {number} time @param {Span} timeRange */
const convertTimeToPercent = (time, timeRange) => 100 * clampValue((time - timeRange.start) / (timeRange.end - timeRange.start), 0, 1);

/** @param {number} time */
const isInViewport = (time) => viewport.start - 0.001 <= time && time <= viewport.end + 0.001;

/**
 * Positions `element` over `span`, in a parent that shows `timeRange`.
 * @param {HTMLElement} element
 * @param {Span} span
 * @param {Span} timeRange
 */
function positionElement(element, { start, end }, timeRange) {
  element.style.left = `${convertTimeToPercent(start, timeRange)}%`;
  element.style.right = `${100 - convertTimeToPercent(end, timeRange)}%`;
}

function renderPlayhead() {
  getElement("playhead").style.left = `${convertTimeToPercent(playheadTime, viewport)}%`;
}

function renderSelection() {
  getElement("selection").hidden = !selectedSpan;
  getElement("selection").classList.toggle("read-only", !isSelectionEditable);
  if (selectedSpan) positionElement(getElement("selection"), selectedSpan, viewport);
  for (const boundary of /** @type {const} */ (["start", "end"])) {
    const handleElement = getElement(`${boundary}-handle`);
    // A read-only selection has no handles, so a drag from its boundary draws a new span.
    handleElement.hidden = !selectedSpan || !isSelectionEditable;
    if (!selectedSpan) continue;
    // A handle outside the viewport is dimmed instead of hidden, so that it retains the focus.
    handleElement.style.opacity = isInViewport(selectedSpan[boundary]) ? "" : "0.3";
    handleElement.style.left = `${convertTimeToPercent(selectedSpan[boundary], viewport)}%`;
    handleElement.ariaValueMax = String(timelineData.duration);
    handleElement.ariaValueNow = String(selectedSpan[boundary]);
    handleElement.ariaValueText = formatTimestamp(selectedSpan[boundary], 2);
  }
}

function renderTimeline() {
  drawRelevanceCurve(getElementOfType("curve", HTMLCanvasElement), viewport, timelineData);
  drawRelevanceCurve(getElementOfType("overview-curve", HTMLCanvasElement), getFullRange(), timelineData);
  drawRuler(getElement("ruler"), viewport);
  positionElement(getElement("viewport-indicator"), viewport, getFullRange());
  renderPlayhead();
  renderSelection();
}

/**
 * Shows `durationSeconds` around `centerTime`.
 * @param {number} centerTime
 * @param {number} [durationSeconds]
 */
export function setViewport(centerTime, durationSeconds = getViewportDuration()) {
  const clampedDuration = Math.min(Math.max(durationSeconds, 1), timelineData.duration);
  const start = clampValue(centerTime - clampedDuration / 2, 0, timelineData.duration - clampedDuration);
  viewport = { start, end: start + clampedDuration };
  renderTimeline();
}

/**
 * Shows `span` with context on both sides, or the first two minutes if `span` is null.
 * @param {number} videoDuration
 * @param {Span | null} span
 */
export function resetViewport(videoDuration, span) {
  timelineData.duration = videoDuration;
  if (span) setViewport((span.start + span.end) / 2, Math.max(20, 3 * (span.end - span.start)));
  else setViewport(0, 120);
}

/** @param {number[]} relevance */
export function setRelevance(relevance) {
  timelineData.relevance = relevance;
  renderTimeline();
}

/** @param {Span[]} labeledSpans */
export function setLabeledSpans(labeledSpans) {
  timelineData.labeledSpans = labeledSpans;
  renderTimeline();
}

/** @param {Span | null} span @param {boolean} isEditable */
export function setSelection(span, isEditable) {
  selectedSpan = span;
  isSelectionEditable = isEditable;
  renderSelection();
}

/** @param {number} time */
export function setPlayheadTime(time) {
  playheadTime = time;
  // Moving a span's end pauses on the preceding frame, which can be just before the viewport.
  if (isInViewport(time) || isInViewport(time + 0.1)) renderPlayhead();
  else setViewport(time);
}

/**
 * Returns the time at the client coordinate `clientX` in the element `elementId`.
 * @param {number} clientX
 * @param {"track" | "overview"} elementId
 */
export function getTimeAtPointer(clientX, elementId) {
  const { left, width } = getElement(elementId).getBoundingClientRect();
  const { start, end } = elementId === "track" ? viewport : getFullRange();
  return start + clampValue((clientX - left) / width, 0, 1) * (end - start);
}

export function initTimeline() {
  new ResizeObserver(renderTimeline).observe(getElement("track"));
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", renderTimeline);
  getElement("zoom-in").onclick = () => setViewport(playheadTime, getViewportDuration() / 2);
  getElement("zoom-out").onclick = () => setViewport(playheadTime, getViewportDuration() * 2);
}
