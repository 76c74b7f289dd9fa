// Polls the server's status, renders the connection and indexing state, and notifies listeners.

import { getJson, hasHttpStatus } from "./api.js";
import { createElement, getElement, getElementOfType, setElementText } from "./dom.js";
import { formatCount, formatDuration } from "./format.js";

/** @typedef {import("./api.js").ServerStatus} ServerStatus */
/** @typedef {(currentStatus: ServerStatus, previousStatus: ServerStatus | null) => void} StatusListener `previousStatus` is null on each connection or reconnection. */

const STATUS_POLL_INTERVAL_MS = 1000;
const STATUS_REQUEST_TIMEOUT_MS = 15_000;

/** The most recently received status. @type {ServerStatus | null} */
export let serverStatus = null;
let isConnected = false;
/** @type {StatusListener[]} */
const statusListeners = [];

/** @param {StatusListener} listener */
export const addStatusListener = (listener) => statusListeners.push(listener);

/** Returns whether the server runs a trained DRFT model, which supports neither search by example nor fine-tuning. */
export const isTrainedModel = () => serverStatus?.model === "trained";

/**
 * Returns whether the model was replaced, including by another fine-tuned model.
 * @param {ServerStatus} currentStatus
 * @param {ServerStatus} previousStatus
 */
export function hasModelChanged(currentStatus, previousStatus) {
  return (
    currentStatus.model !== previousStatus.model ||
    (previousStatus.training?.state === "running" && currentStatus.training?.state === "done")
  );
}

/** @param {import("./api.js").IndexingStatus} indexingStatus */
function renderIndexingProgress({
  done: indexedVideoCount,
  total: totalVideoCount,
  fraction: completedFraction,
  message: statusMessage,
  waiting_for_lock: lockPath,
}) {
  getElementOfType("indexing-progress", HTMLProgressElement).value = completedFraction;
  const progressText = totalVideoCount ? `Indexed ${indexedVideoCount} of ${totalVideoCount}` : "Starting";
  const detailText = lockPath ? `waiting for another process to release the lock on ${lockPath}` : statusMessage;
  setElementText("indexing-message", detailText ? `${progressText} · ${detailText}` : progressText);
}

/** @param {ServerStatus} status */
function renderStatus({
  videos: videoCount,
  seconds: durationSeconds,
  model: modelKind,
  indexing: indexingStatus,
  training: trainingStatus,
  error: errorMessage,
  failures: failureMessages,
}) {
  const activityText =
    trainingStatus?.state === "running" ? `training, ${Math.round(100 * trainingStatus.fraction)}%` : `${modelKind} model`;
  setElementText("library", `${formatCount(videoCount, "video")} · ${formatDuration(durationSeconds)} · ${activityText}`);
  getElement("indexing").hidden = !indexingStatus;
  if (indexingStatus) renderIndexingProgress(indexingStatus);
  getElement("indexing-error").hidden = !errorMessage;
  setElementText(
    "indexing-error",
    `Indexing stopped: ${errorMessage}\nIndexed videos are preserved. If indexing does not resume after you fix the cause, restart drft serve.`,
  );
  getElement("failures").hidden = !failureMessages.length;
  if (getElement("failure-list").textContent !== failureMessages.join("")) {
    setElementText("failure-count", `${formatCount(failureMessages.length, "video")} could not be indexed`);
    getElement("failure-list").replaceChildren(...failureMessages.map((failureMessage) => createElement("li", {}, failureMessage)));
  }
}

export async function refreshStatus() {
  const previousStatus = isConnected ? serverStatus : null;
  let isUnauthorized = false;
  try {
    serverStatus = await getJson("status", {}, AbortSignal.timeout(STATUS_REQUEST_TIMEOUT_MS));
    isConnected = true;
  } catch (error) {
    isConnected = false;
    isUnauthorized = hasHttpStatus(error, 401);
  }
  getElement("offline").hidden = isConnected || isUnauthorized;
  getElement("unauthorized").hidden = !isUnauthorized;
  getElement("app").hidden = isUnauthorized;
  getElement("search").hidden = isUnauthorized;
  if (!isConnected || !serverStatus) return;
  renderStatus(serverStatus);
  for (const listener of statusListeners) listener(serverStatus, previousStatus);
}

export async function pollStatus() {
  try {
    if (!document.hidden) await refreshStatus();
  } finally {
    setTimeout(pollStatus, STATUS_POLL_INTERVAL_MS);
  }
}
