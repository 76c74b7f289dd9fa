// The label editor's state machine. Every function is pure: a transition returns the next state.
//
//   phase     meaning                                    a change of span or sentence     saving sends
//   idle      no span is selected                        starts a draft                   nothing
//   drafting  a new label                                changes the draft                POST
//   editing   the user opened `label` explicitly         changes the edit                 PUT
//   saving    a request is in flight                     starts a new draft               nothing
//   saved     `label` is saved and read-only             starts a new draft               nothing
//   failed    the request failed; the input is retained  resumes drafting or editing      POST or PUT again
//
// Only `openLabel` transitions to "editing", so an existing label is never overwritten unless the user opened it.

/** @typedef {import("./api.js").Label} Label */
/** @typedef {import("./api.js").LabelFields} LabelFields */
/** @typedef {import("./api.js").Span} Span */
/**
 * @typedef {object} EditorState
 * @property {"idle" | "drafting" | "editing" | "saving" | "saved" | "failed"} phase
 * @property {string} videoId
 * @property {Span | null} span
 * @property {string} query The text of the sentence field.
 * @property {Label | null} label The stored label that saving updates, or null if saving adds a label.
 * @property {string} requestId Makes retries of a draft's POST idempotent.
 * @property {boolean} isModified Whether the user has changed the span or the sentence.
 * @property {boolean} isQueryTyped Whether the user has changed the sentence.
 * @property {string} warning The error message of a failed save, or a description of a concurrent change.
 */

/** The largest difference in seconds at which two times count as equal. */
const TIME_TOLERANCE_SECONDS = 0.005;

/** @param {number} firstTime @param {number} secondTime */
const isSameTime = (firstTime, secondTime) => Math.abs(firstTime - secondTime) <= TIME_TOLERANCE_SECONDS;

/**
 * Returns whether the span and the sentence of `state` equal those of `label`.
 * @param {EditorState} state
 * @param {Label | null} label
 */
export function isEqualToLabel({ span, query }, label) {
  if (!span || !label) return false;
  return isSameTime(span.start, label.start) && isSameTime(span.end, label.end) && query.trim() === label.query.trim();
}

/** Returns whether the content of `state` has been submitted, and so is read-only. @param {EditorState} state */
export const isSubmitted = ({ phase }) => phase === "saving" || phase === "saved";

/** Returns whether replacing `state` would lose user input. @param {EditorState} state */
export function hasUnsavedInput(state) {
  if (isSubmitted(state) || isEqualToLabel(state, state.label)) return false;
  if (state.phase === "failed") return true;
  return state.label ? state.isModified : state.isQueryTyped && state.query.trim() !== "";
}

/** @param {string} videoId @param {Span | null} span @param {string} query @returns {EditorState} */
export function createDraft(videoId, span, query) {
  const phase = span ? "drafting" : "idle";
  return { phase, videoId, span, query, label: null, requestId: crypto.randomUUID(), isModified: false, isQueryTyped: false, warning: "" };
}

/**
 * Starts editing `label`. `span` replaces the label's times if they are invalid.
 * @param {string} videoId
 * @param {Label} label
 * @param {Span} span
 * @returns {EditorState}
 */
export function openLabel(videoId, label, span) {
  const warning = label.problem_message ?? "";
  return { ...createDraft(videoId, { start: span.start, end: span.end }, label.query), phase: "editing", label, warning };
}

/** @param {EditorState} state @param {Partial<EditorState>} stateChanges @returns {EditorState} */
function applyInput(state, stateChanges) {
  const baseState = isSubmitted(state) ? createDraft(state.videoId, state.span, state.query) : state;
  const nextState = { ...baseState, ...stateChanges, isModified: true };
  if (!nextState.span) return nextState;
  return { ...nextState, phase: nextState.label ? "editing" : "drafting", warning: state.phase === "failed" ? "" : nextState.warning };
}

/** @param {EditorState} state @param {string} query */
export const changeQuery = (state, query) => applyInput(state, { query, isQueryTyped: true });

/**
 * Adjusts the span of the current draft or edit.
 * @param {EditorState} state
 * @param {Span} span
 */
export const adjustSpan = (state, span) => applyInput(state, { span });

/**
 * Selects `span` for a new label. A draft retains its sentence, unless it has been submitted before.
 * @param {EditorState} state
 * @param {Span} span
 * @param {string} defaultQuery
 */
export function drawSpan(state, span, defaultQuery) {
  const isDraft = state.phase === "idle" || state.phase === "drafting";
  return applyInput(isDraft ? state : createDraft(state.videoId, span, defaultQuery), { span });
}

/** Converts an edit into a draft of a new label with the same content. @param {EditorState} state */
export const detachLabel = (state) => applyInput(state, { label: null, isQueryTyped: true, requestId: crypto.randomUUID(), warning: "" });

/** @param {EditorState} state @returns {EditorState} */
export const beginSave = (state) => ({ ...state, phase: "saving", warning: "" });

/** @param {EditorState} state @param {Label} label @returns {EditorState} */
export const completeSave = (state, label) => ({ ...openLabel(state.videoId, label, label), phase: "saved" });

/** @param {EditorState} state @param {string} errorMessage @returns {EditorState} */
export const failSave = (state, errorMessage) => ({ ...state, phase: "failed", warning: `Not saved: ${errorMessage}` });

/**
 * Merges concurrent edits of `baseFields` field by field. Where both sides changed a field, `localFields` takes precedence and `hasConflict` is true.
 * @param {LabelFields} baseFields @param {LabelFields} localFields @param {LabelFields} remoteFields
 */
export function mergeFields(baseFields, localFields, remoteFields) {
  let hasConflict = false;
  /** @template {keyof LabelFields} FieldName @param {FieldName} fieldName */
  const mergeField = (fieldName) => {
    if (localFields[fieldName] === baseFields[fieldName]) return remoteFields[fieldName];
    hasConflict ||= remoteFields[fieldName] !== baseFields[fieldName] && remoteFields[fieldName] !== localFields[fieldName];
    return localFields[fieldName];
  };
  const mergedFields = { start: mergeField("start"), end: mergeField("end"), query: mergeField("query") };
  return { mergedFields, hasConflict };
}

/** @param {Label} label */
export function describeConflict({ query, start, end }) {
  return `This label was changed elsewhere to “${query}”, ${start} s to ${end} s. Saving replaces that version.`;
}

export const DELETED_LABEL_WARNING = "This label was deleted elsewhere. Saving adds it as a new label.";

/**
 * Updates `state` to the stored version of its label, and preserves unsaved input.
 * @param {EditorState} state
 * @param {Label[]} labels
 * @returns {EditorState}
 */
export function rebaseState(state, labels) {
  const { label: baseLabel, span, videoId } = state;
  if (state.phase === "saving" || !span) return state;
  if (!baseLabel) {
    // An undo or redo can restore the label that an unmodified draft shows.
    const identicalLabel = labels.find((label) => label.id === videoId && isEqualToLabel(state, label));
    return identicalLabel && !state.isModified ? completeSave(state, identicalLabel) : state;
  }
  const storedLabel = labels.find((label) => label.label_id === baseLabel.label_id);
  if (!storedLabel) {
    return hasUnsavedInput(state) ? { ...detachLabel(state), warning: DELETED_LABEL_WARNING } : createDraft(videoId, span, state.query);
  }
  if (storedLabel.version === baseLabel.version) return state;
  const { mergedFields, hasConflict } = mergeFields(baseLabel, { ...span, query: state.query }, storedLabel);
  const mergedSpan = mergedFields.start < mergedFields.end ? { start: mergedFields.start, end: mergedFields.end } : span;
  return {
    ...state,
    label: storedLabel,
    span: mergedSpan,
    query: mergedFields.query,
    warning: hasConflict ? describeConflict(storedLabel) : state.warning,
  };
}
