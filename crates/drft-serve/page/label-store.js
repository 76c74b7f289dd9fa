// The client's copy of the label table, the requests that change it, and this tab's undo and redo stacks.

import { getJson, hasErrorCode, sendJson, sendRequest } from "./api.js";
import { readSessionValue, writeSessionValue } from "./dom.js";
import { formatError } from "./format.js";
import { showErrorToast, showToast } from "./toast.js";

/** @typedef {import("./api.js").ChangeResponse} ChangeResponse */
/** @typedef {import("./api.js").Label} Label */
/** @typedef {import("./api.js").LabelFields} LabelFields */
/** @typedef {import("./api.js").LabelTable} LabelTable */
/** @typedef {{id: string, description: string}} LabelChange */
/** @typedef {"undo" | "redo"} ReplayDirection */

const HISTORY_STORAGE_KEY = "drft-change-history";
/** The number of changes that the server retains. */
const MAX_HISTORY_LENGTH = 1000;

/** @type {LabelTable} */
export let labelTable = { file: "", labels: [] };
/** The error from the last attempt to read the table, or "" if it succeeded. */
export let labelTableErrorMessage = "";
/** Only changes made in this tab, so that Undo never reverts another tab's change. @type {Record<ReplayDirection, LabelChange[]>} */
const changeStacksByDirection = readSessionValue(HISTORY_STORAGE_KEY) ?? { undo: [], redo: [] };
/** @type {(() => void)[]} */
const labelListeners = [];
/** @type {Promise<unknown>} */
let requestQueue = Promise.resolve();

/** Calls `listener` whenever the table or the undo history may have changed. @param {() => void} listener */
export const addLabelListener = (listener) => labelListeners.push(listener);

/** @param {string | undefined} labelId */
export const findLabel = (labelId) => labelTable.labels.find((label) => label.label_id === labelId) ?? null;

/** @param {ReplayDirection} direction */
export const hasReplayableChange = (direction) => changeStacksByDirection[direction].length > 0;

function notifyListeners() {
  writeSessionValue(HISTORY_STORAGE_KEY, changeStacksByDirection);
  for (const listener of labelListeners) listener();
}

/** @param {LabelTable} table */
function setLabelTable({ file, labels }) {
  labelTable = { file, labels };
  labelTableErrorMessage = "";
}

/**
 * Runs `task` after all earlier tasks, so that a slow response cannot replace a newer table.
 * @template T @param {() => Promise<T>} task
 */
function enqueueTask(task) {
  const taskPromise = requestQueue.then(task).finally(notifyListeners);
  requestQueue = taskPromise.catch(() => {});
  return taskPromise;
}

async function fetchLabelTable() {
  try {
    setLabelTable(await getJson("labels"));
  } catch (error) {
    labelTableErrorMessage = formatError(error);
  }
}

export const reloadLabels = () => enqueueTask(fetchLabelTable);

/** Resolves when the first request for the table has completed. */
export const initialLabelLoadPromise = reloadLabels();

/** Stores the table from a change's response, or reloads it after a conflict. @param {Promise<Response>} pendingResponse */
async function readChangeResponse(pendingResponse) {
  try {
    /** @type {ChangeResponse} */
    const changeResponse = await (await pendingResponse).json();
    setLabelTable(changeResponse);
    return changeResponse;
  } catch (error) {
    if (hasErrorCode(error, "label_changed", "unknown_label", "already_undone", "not_undone")) await fetchLabelTable();
    throw error;
  }
}

/**
 * Sends a change, records it for undo, and returns the affected label.
 * @param {"added" | "updated" | "deleted"} operationName @param {string} query @param {() => Promise<Response>} sendChange
 */
function commitChange(operationName, query, sendChange) {
  return enqueueTask(async () => {
    const changeResponse = await readChangeResponse(sendChange());
    if (changeResponse.change_id) {
      const change = { id: changeResponse.change_id, description: `${operationName} “${query}”` };
      changeStacksByDirection.undo = [...changeStacksByDirection.undo.filter(({ id: changeId }) => changeId !== change.id), change].slice(
        -MAX_HISTORY_LENGTH,
      );
      changeStacksByDirection.redo = [];
      showToast(`Label ${operationName}.`, { caption: "Undo", onClick: () => replayChange("undo", change) });
    }
    return changeResponse.label;
  });
}

/**
 * Adds a label. Retries with the same `requestId` are idempotent.
 * @param {string} videoId
 * @param {LabelFields} fields
 * @param {string} requestId
 */
export function addLabel(videoId, { start, end, query }, requestId) {
  return commitChange("added", query, () => sendJson("POST", "labels", { id: videoId, start, end, query, request_id: requestId }));
}

/**
 * Updates `label`, unless its version on the server differs.
 * @param {Label} label
 * @param {LabelFields} fields
 */
export function updateLabel(label, { start, end, query }) {
  const endpointPath = `labels/${encodeURIComponent(label.label_id)}`;
  return commitChange("updated", query, () => sendJson("PUT", endpointPath, { expected_version: label.version, start, end, query }));
}

/** Deletes `label`, unless its version on the server differs. @param {Label} label */
export function deleteLabel(label) {
  const endpointPath = `labels/${encodeURIComponent(label.label_id)}`;
  return commitChange("deleted", label.query, () => sendRequest(endpointPath, { expected_version: label.version }, { method: "DELETE" }));
}

/** @param {ReplayDirection} direction @param {LabelChange} change */
function removeChangeFromStack(direction, change) {
  changeStacksByDirection[direction] = changeStacksByDirection[direction].filter(({ id: changeId }) => changeId !== change.id);
}

/**
 * Undoes or redoes `requestedChange`, or by default this tab's most recent change.
 * @param {ReplayDirection} direction
 * @param {LabelChange} [requestedChange]
 */
export function replayChange(direction, requestedChange) {
  const oppositeDirection = direction === "undo" ? "redo" : "undo";
  enqueueTask(async () => {
    const change = requestedChange ?? changeStacksByDirection[direction].at(-1);
    if (!change) return showToast(`There is nothing to ${direction}.`);
    try {
      await readChangeResponse(sendRequest(`changes/${encodeURIComponent(change.id)}/${direction}`, {}, { method: "POST" }));
    } catch (error) {
      const isAlreadyApplied = hasErrorCode(error, "already_undone", "not_undone");
      // A change that can never be applied must not block the earlier changes. Other errors can be retried.
      if (hasErrorCode(error, "label_changed", "unknown_label", "unknown_change")) removeChangeFromStack(direction, change);
      if (!isAlreadyApplied) return showToast(`Cannot ${direction} (${change.description}): ${formatError(error)}`);
    }
    removeChangeFromStack(direction, change);
    changeStacksByDirection[oppositeDirection].push(change);
    const toastAction = { caption: direction === "undo" ? "Redo" : "Undo", onClick: () => replayChange(oppositeDirection, change) };
    showToast(`${direction === "undo" ? "Undone" : "Redone"}: ${change.description}.`, toastAction);
  }).catch(showErrorToast);
}
