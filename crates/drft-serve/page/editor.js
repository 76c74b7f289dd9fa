// The label editor under the player: connects the state machine in editor-state.js to the DOM and the API.

import {
  getButtonElement,
  getElement,
  getInputElement,
  isRepeatedClick,
  readSessionValue,
  setElementText,
  writeSessionValue,
} from "./dom.js";
import * as stateMachine from "./editor-state.js";
import { clampValue, formatError, formatSpan } from "./format.js";
import { addLabel, addLabelListener, findLabel, labelTable, labelTableErrorMessage, updateLabel } from "./label-store.js";
import { currentVideo, getFrameDuration, getFrameTime, pausePlaybackAtTime } from "./player.js";
import { getRouteParameter, pushRoute, replaceRoute } from "./router.js";
import { setLabeledSpans, setSelection } from "./timeline.js";
import { showToast } from "./toast.js";

/** @typedef {import("./api.js").Label} Label */
/** @typedef {import("./api.js").Span} Span */
/** @typedef {import("./editor-state.js").EditorState} EditorState */
/** @typedef {"start" | "end"} SpanBoundary */

const DEFAULT_SPAN_DURATION_SECONDS = 3;
const STATE_STORAGE_KEY = "drft-editor-state";

let currentState = stateMachine.createDraft("", null, "");
/** A state for `openEditor` to resume once its video has loaded. @type {EditorState | null} */
let stateToResume = null;
/** Whether the user created the selected span, as opposed to opening a search result or a label. */
let isSpanDrawn = false;

export const getSelectedSpan = () => currentState.span;

/** Returns whether the editor holds unsaved input for the video `videoId`. @param {string} videoId */
export const hasUnsavedInputForVideo = (videoId) => currentState.videoId === videoId && stateMachine.hasUnsavedInput(currentState);

/** Returns whether saving would add a label, and so cannot overwrite an existing label. */
export const isNewLabelDraft = () => !currentState.label;

const getVideoDuration = () => currentVideo?.duration ?? 0;

/** Rounds `time` to the nearest frame, then to a millisecond within the video. @param {number} time */
function snapTimeToFrame(time) {
  const frameTime = Math.round(time / getFrameDuration()) * getFrameDuration();
  return Math.min(Math.round(frameTime * 1000), Math.floor(getVideoDuration() * 1000)) / 1000;
}

/**
 * Returns a span of at least one frame inside the video.
 * @param {number} startTime
 * @param {number} endTime
 */
function createValidSpan(startTime, endTime) {
  const validStartTime = snapTimeToFrame(clampValue(startTime, 0, getVideoDuration() - getFrameDuration()));
  return { start: validStartTime, end: snapTimeToFrame(Math.max(endTime, validStartTime + getFrameDuration())) };
}

function getSaveButtonCaption() {
  if (currentState.phase === "saving") return "Saving…";
  if (stateMachine.isEqualToLabel(currentState, currentState.label)) return "Saved ✓";
  if (currentState.label) return "Update label";
  return currentState.query && currentState.query.trim() === getRouteParameter("q") ? "Mark right" : "Save label";
}

function renderEditor() {
  const { phase, span, label, query, warning: warningMessage } = currentState;
  const isSubmitted = stateMachine.isSubmitted(currentState);
  const isUnchanged = stateMachine.isEqualToLabel(currentState, label);
  setSelection(span, !isSubmitted);
  getElement("label-form").dataset.phase = phase;
  if (getInputElement("sentence").value !== query) getInputElement("sentence").value = query;
  if (span) {
    const modeSuffix = label && !isSubmitted ? " · editing a saved label" : "";
    setElementText("times", `${formatSpan(span, 2)} · ${(span.end - span.start).toFixed(2)} s${modeSuffix}`);
  } else {
    setElementText("times", "Drag across the timeline to select a moment.");
  }
  setElementText("save", getSaveButtonCaption());
  setElementText("editor-warning", warningMessage);
  getElement("editor-warning").hidden = !warningMessage;
  getElement("save").classList.toggle("primary", !isUnchanged);
  getElement("save-new").hidden = !label || isSubmitted || isUnchanged;
  getElement("edit-label").hidden = phase !== "saved";
  for (const buttonId of ["save", "replay", "similar", "clip"]) getButtonElement(buttonId).disabled = !span;
}

/** @param {EditorState} nextState */
function setEditorState(nextState) {
  currentState = nextState;
  writeSessionValue(STATE_STORAGE_KEY, stateToResume ?? currentState);
  renderEditor();
}

/** @param {EditorState} editorState */
function getRouteChanges({ videoId, span, label, phase }) {
  // A saved label is omitted, so that returning to this history entry does not start an edit.
  return { open: videoId, from: span?.start ?? null, to: span?.end ?? null, label: phase === "saved" ? null : (label?.label_id ?? null) };
}

/** Writes the selection to the URL. Browsers rate-limit URL changes, so call this after a drag and not during it. */
export function writeSelectionToRoute() {
  if (currentState.videoId && currentState.videoId === getRouteParameter("open")) replaceRoute(getRouteChanges(currentState));
}

/**
 * Shows `toastMessage` with a button that reopens `discardedState`.
 * @param {EditorState} discardedState
 * @param {string} [toastMessage]
 */
function showRestoreToast(discardedState, toastMessage = `“${discardedState.query}” was not saved.`) {
  const restoreState = () => {
    stateToResume = discardedState;
    pushRoute(getRouteChanges(discardedState));
  };
  showToast(toastMessage, { caption: "Restore", onClick: restoreState });
}

/** Transitions to `nextState`. If that discards unsaved input, offers to restore it. @param {EditorState} nextState */
function replaceEditorState(nextState) {
  if (nextState.requestId !== currentState.requestId && stateMachine.hasUnsavedInput(currentState)) showRestoreToast(currentState);
  setEditorState(nextState);
}

/** @param {EditorState} editorState */
function rebaseStateOnTable(editorState) {
  return labelTableErrorMessage ? editorState : stateMachine.rebaseState(editorState, labelTable.labels);
}

function renderLabeledSpans() {
  setLabeledSpans(labelTable.labels.filter((label) => label.id === currentState.videoId && label.start < label.end));
}

/** @param {Label} label */
function createEditState(label) {
  const span = label.problem ? createValidSpan(Math.min(label.start, label.end), Math.max(label.start, label.end)) : label;
  return stateMachine.openLabel(label.id ?? "", label, span);
}

/** Opens the label or the span that the URL specifies, in the loaded video `videoId`. @param {string} videoId */
export function openEditor(videoId) {
  const label = findLabel(getRouteParameter("label"));
  const startTime = Number(getRouteParameter("from"));
  const endTime = Math.min(Number(getRouteParameter("to")), getVideoDuration());
  const span = startTime >= 0 && startTime < endTime ? { start: startTime, end: endTime } : null;
  const resumedState = stateToResume;
  stateToResume = null;
  if (resumedState && resumedState.videoId !== videoId) showRestoreToast(resumedState);
  if (resumedState?.videoId === videoId) replaceEditorState(rebaseStateOnTable(resumedState));
  else if (label?.id === videoId) replaceEditorState(createEditState(label));
  else replaceEditorState(rebaseStateOnTable(stateMachine.createDraft(videoId, span, getRouteParameter("q"))));
  isSpanDrawn = false;
  renderLabeledSpans();
}

export function closeEditor() {
  replaceEditorState(stateMachine.createDraft("", null, ""));
}

/** Focuses the sentence field, so that typing enters text and does not trigger shortcuts. */
export function focusSentenceInput() {
  getInputElement("sentence").focus({ preventScroll: true });
  if (!currentState.isQueryTyped && !currentState.label) getInputElement("sentence").select();
}

/**
 * Moves `boundary` to `requestedTime`, clamped to a span of at least one frame, and shows the frame at it.
 * @param {SpanBoundary} boundary
 * @param {number} requestedTime
 */
export function moveSpanBoundary(boundary, requestedTime) {
  const { span } = currentState;
  if (!span || stateMachine.isSubmitted(currentState)) return;
  const minTime = boundary === "start" ? 0 : span.start + getFrameDuration();
  const maxTime = boundary === "start" ? span.end - getFrameDuration() : getVideoDuration();
  const boundaryTime = snapTimeToFrame(clampValue(requestedTime, minTime, maxTime));
  setEditorState(stateMachine.adjustSpan(currentState, { ...span, [boundary]: boundaryTime }));
  pausePlaybackAtTime(boundary === "start" ? boundaryTime : boundaryTime - getFrameDuration());
}

/**
 * Selects the span from `startTime` to `endTime` for a new label.
 * @param {number} startTime
 * @param {number} endTime
 */
export function drawSpan(startTime, endTime) {
  isSpanDrawn = true;
  replaceEditorState(stateMachine.drawSpan(currentState, createValidSpan(startTime, endTime), getRouteParameter("q")));
}

/**
 * Makes the current frame the span's first or last. Starts a new span if the current span is submitted or would be inverted.
 * @param {SpanBoundary} boundary
 */
function setBoundaryAtPlayhead(boundary) {
  const boundaryTime = snapTimeToFrame(boundary === "start" ? getFrameTime() : getFrameTime() + getFrameDuration());
  const span = currentState.span && { ...currentState.span, [boundary]: boundaryTime };
  if (span && span.start < span.end && !stateMachine.isSubmitted(currentState)) {
    setEditorState(stateMachine.adjustSpan(currentState, span));
    // Setting the end completes a drawn span, and the sentence is entered next.
    if (boundary === "end" && isSpanDrawn && !currentState.label && !currentState.isQueryTyped) focusSentenceInput();
  } else if (boundary === "start") {
    drawSpan(boundaryTime, boundaryTime + DEFAULT_SPAN_DURATION_SECONDS);
  } else {
    drawSpan(boundaryTime - DEFAULT_SPAN_DURATION_SECONDS, boundaryTime);
  }
  writeSelectionToRoute();
}

function startNewLabel() {
  const playheadTime = getFrameTime();
  pausePlaybackAtTime(playheadTime);
  isSpanDrawn = true;
  replaceEditorState(
    stateMachine.createDraft(currentState.videoId, createValidSpan(playheadTime, playheadTime + DEFAULT_SPAN_DURATION_SECONDS), ""),
  );
  writeSelectionToRoute();
  focusSentenceInput();
}

async function saveLabel() {
  const { span, label, videoId, requestId } = currentState;
  const query = currentState.query.trim();
  if (!span || stateMachine.isSubmitted(currentState) || stateMachine.isEqualToLabel(currentState, label)) return;
  if (!query) return showToast("Enter a sentence that describes the moment.");
  const savingState = stateMachine.beginSave(currentState);
  setEditorState(savingState);
  // Single-key shortcuts apply only outside text fields.
  getElement("player").focus({ preventScroll: true });
  // The user can start another draft during the request, so each outcome checks that `currentState` is still `savingState`.
  try {
    const savedLabel = await (label ? updateLabel(label, { ...span, query }) : addLabel(videoId, { ...span, query }, requestId));
    if (currentState !== savingState) return;
    // `savedLabel` is null if this request was a retry, and the label has been deleted since the first attempt.
    if (savedLabel) setEditorState(stateMachine.completeSave(savingState, savedLabel));
    else setEditorState({ ...stateMachine.detachLabel(savingState), warning: stateMachine.DELETED_LABEL_WARNING });
  } catch (error) {
    const failedState = stateMachine.failSave(savingState, formatError(error));
    if (currentState !== savingState) return showRestoreToast(failedState, `“${query}” was not saved: ${formatError(error)}`);
    setEditorState(rebaseStateOnTable(failedState));
    focusSentenceInput();
  }
  writeSelectionToRoute();
}

/** Schedules the state from before a page load to be resumed, if it has unsaved input. */
function loadStoredState() {
  /** @type {EditorState | null} */
  let storedState = readSessionValue(STATE_STORAGE_KEY);
  if (storedState?.phase === "saving")
    storedState = stateMachine.failSave(storedState, "The page was reloaded before the server responded.");
  if (!storedState || !stateMachine.hasUnsavedInput(storedState)) return;
  if (getRouteParameter("open") === storedState.videoId) stateToResume = storedState;
  else showRestoreToast(storedState);
}

export function initEditor() {
  loadStoredState();
  getElement("set-start").onclick = () => setBoundaryAtPlayhead("start");
  getElement("set-end").onclick = () => setBoundaryAtPlayhead("end");
  getElement("new-label").onclick = startNewLabel;
  getInputElement("sentence").oninput = () => setEditorState(stateMachine.changeQuery(currentState, getInputElement("sentence").value));
  getElement("label-form").onsubmit = (event) => {
    event.preventDefault();
    saveLabel();
  };
  getElement("save-new").onclick = () => {
    setEditorState(stateMachine.detachLabel(currentState));
    saveLabel();
  };
  getElement("edit-label").onclick = (event) => {
    if (!currentState.label || isRepeatedClick(event)) return;
    setEditorState(stateMachine.openLabel(currentState.videoId, currentState.label, currentState.label));
    writeSelectionToRoute();
    focusSentenceInput();
  };
  addLabelListener(() => {
    const nextState = rebaseStateOnTable(currentState);
    if (nextState !== currentState) setEditorState(nextState);
    renderLabeledSpans();
  });
}
