// Draws a time range of a video: its relevance curve, its labeled spans, and the ruler's ticks.

import { createElement } from "./dom.js";
import { clampValue, formatTimestamp } from "./format.js";

/** @typedef {import("./api.js").Span} Span */

const TICK_INTERVALS_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 86_400];
const MIN_TICK_SPACING_PIXELS = 64;

/**
 * Returns the curve's value over the fractional sample indices `startIndex` to `endIndex`.
 * Downsampling takes the maximum, so that a short peak in a long video remains visible. Upsampling interpolates linearly.
 * @param {number[]} curveValues @param {number} startIndex @param {number} endIndex
 */
function resampleCurve(curveValues, startIndex, endIndex) {
  if (endIndex - startIndex > 1) return Math.max(0, ...curveValues.slice(Math.floor(startIndex), Math.ceil(endIndex)));
  const samplePosition = clampValue(startIndex - 0.5, 0, curveValues.length - 1);
  const leftValue = curveValues[Math.floor(samplePosition)];
  const rightValue = curveValues[Math.ceil(samplePosition)];
  return leftValue + (rightValue - leftValue) * (samplePosition % 1);
}

/** @param {HTMLCanvasElement} canvas @param {Span} timeRange @param {{duration: number, relevance: number[], labeledSpans: Span[]}} timelineData */
export function drawRelevanceCurve(canvas, timeRange, { duration, relevance, labeledSpans }) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const { width, height } = canvas;
  const canvasContext = canvas.getContext("2d");
  if (!canvasContext) return;
  const computedStyle = getComputedStyle(canvas);
  const secondsPerPixel = (timeRange.end - timeRange.start) / width;
  if (relevance.length) {
    const getSampleIndex = (/** @type {number} */ pixelX) => ((timeRange.start + pixelX * secondsPerPixel) / duration) * relevance.length;
    canvasContext.moveTo(0, height);
    for (let pixelX = 0; pixelX <= width; pixelX++) {
      const relevanceValue = resampleCurve(relevance, getSampleIndex(pixelX), getSampleIndex(pixelX + 1));
      canvasContext.lineTo(pixelX, height * (1 - 0.9 * relevanceValue));
    }
    canvasContext.lineTo(width, height);
    canvasContext.fillStyle = computedStyle.getPropertyValue("--curve-color");
    canvasContext.fill();
  }
  canvasContext.fillStyle = computedStyle.getPropertyValue("--accent-color");
  for (const { start, end } of labeledSpans) {
    canvasContext.fillRect(
      (start - timeRange.start) / secondsPerPixel,
      height * 0.88,
      Math.max(2, (end - start) / secondsPerPixel - 1),
      height,
    );
  }
}

/** @param {HTMLElement} rulerElement @param {Span} timeRange */
export function drawRuler(rulerElement, { start, end }) {
  const tickIntervalSeconds =
    TICK_INTERVALS_SECONDS.find(
      (intervalSeconds) => (intervalSeconds / (end - start)) * rulerElement.clientWidth >= MIN_TICK_SPACING_PIXELS,
    ) ?? end;
  const tickElements = [];
  for (let tickIndex = Math.ceil(start / tickIntervalSeconds); (tickIndex + 0.6) * tickIntervalSeconds < end; tickIndex++) {
    const tickElement = createElement("span", {}, formatTimestamp(tickIndex * tickIntervalSeconds, tickIntervalSeconds < 1 ? 1 : 0));
    tickElement.style.left = `${(100 * (tickIndex * tickIntervalSeconds - start)) / (end - start)}%`;
    tickElements.push(tickElement);
  }
  rulerElement.replaceChildren(...tickElements);
}
