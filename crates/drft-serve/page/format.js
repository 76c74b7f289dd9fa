// Numeric helpers, and formatting of values for display.

/** @typedef {import("./api.js").Span} Span */

/** @param {number} value @param {number} minValue @param {number} maxValue */
export const clampValue = (value, minValue, maxValue) => Math.max(minValue, Math.min(maxValue, value));

/**
 * Formats `timeSeconds` as `1:02.5`, or as `1:01:02.5` if it is at least one hour.
 * @param {number} timeSeconds
 * @param {number} [decimalCount]
 * @returns {string}
 */
export function formatTimestamp(timeSeconds, decimalCount = 1) {
  if (timeSeconds < 0) return `−${formatTimestamp(-timeSeconds, decimalCount)}`;
  // Round first, so that 59.97 carries into the minutes.
  const roundedSeconds = Number(timeSeconds.toFixed(decimalCount));
  const hourCount = Math.floor(roundedSeconds / 3600);
  const minutesText = String(Math.floor(roundedSeconds / 60) % 60);
  const secondsText = (roundedSeconds % 60).toFixed(decimalCount).padStart(decimalCount ? 3 + decimalCount : 2, "0");
  return hourCount ? `${hourCount}:${minutesText.padStart(2, "0")}:${secondsText}` : `${minutesText}:${secondsText}`;
}

/** @param {Span} span @param {number} [decimalCount] */
export const formatSpan = ({ start, end }, decimalCount) =>
  `${formatTimestamp(start, decimalCount)} – ${formatTimestamp(end, decimalCount)}`;

/** @param {number} durationSeconds */
export function formatDuration(durationSeconds) {
  if (durationSeconds < 90) return `${Math.round(durationSeconds)} s`;
  if (durationSeconds < 5400) return `${Math.round(durationSeconds / 60)} min`;
  return `${(durationSeconds / 3600).toFixed(1)} h`;
}

/**
 * Formats `count` followed by `singularNoun`, pluralized unless `count` is 1.
 * @param {number} count
 * @param {string} singularNoun
 */
export const formatCount = (count, singularNoun) => `${count.toLocaleString("en")} ${singularNoun}${count === 1 ? "" : "s"}`;

/** @param {unknown} error */
export const formatError = (error) => (error instanceof Error ? error.message : String(error));
