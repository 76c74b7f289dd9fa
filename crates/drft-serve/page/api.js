// Client for the server's HTTP API: response types, authentication and errors.

/** @typedef {{start: number, end: number}} Span A time range in seconds. */
/** @typedef {{id: string, name: string, duration: number}} Video */
/** @typedef {Video & {rate: number, segment_seconds: number, mime: string, warnings: string[]}} PlayableVideo */
/**
 * @typedef {Span & {id: string, name: string, score: number | null, best_frame: number, copy_names: string[]}} Moment
 * `id` is the video's id, and `best_frame` is the time in seconds of the best-matching frame.
 */
/** @typedef {{searched_videos: number, pending_videos: number, failed_videos: number, revision: string}} SearchCoverage */
/**
 * @typedef {object} SearchResponse
 * @property {boolean} found Whether the best score reaches the match threshold.
 * @property {Moment[]} moments
 * @property {number} unlisted The number of occurrences that are not in `moments`.
 * @property {boolean} unlisted_is_exact False if `unlisted` is a lower bound.
 * @property {string[]} unknown_words
 * @property {string[]} cut_off_words
 * @property {SearchCoverage} coverage
 */
/** @typedef {Span & {query: string}} LabelFields The editable fields of a label. */
/** @typedef {LabelFields & {video: string, line: number, problem_message: string | null}} LabelTableRow */
/** @typedef {LabelTableRow & {label_id: string, version: string, id: string | null, problem: string | null}} Label `id` is the video's id. */
/** @typedef {{file: string, labels: Label[]}} LabelTable */
/** @typedef {LabelTable & {label: Label | null, change_id: string | null}} ChangeResponse */
/**
 * @typedef {{skipped_labels: LabelTableRow[]} & (
 *   | {state: "running", fraction: number, message: string}
 *   | {state: "done", labels: number, before: number, after: number, helped: boolean}
 *   | {state: "failed", error: string})} TrainingStatus
 */
/** @typedef {{done: number, total: number, fraction: number, message: string, waiting_for_lock: string | null}} IndexingStatus */
/**
 * @typedef {object} ServerStatus
 * @property {number} videos
 * @property {number} seconds
 * @property {IndexingStatus | null} indexing
 * @property {string[]} failures
 * @property {string | null} error
 * @property {"pretrained" | "tuned" | "trained"} model
 * @property {string} revision Changes whenever search results can change.
 * @property {TrainingStatus | null} training
 */
/** @typedef {Record<string, string | number>} UrlParameters */

const TOKEN_STORAGE_KEY = "drft-token";
const OBJECT_URL_LIFETIME_MS = 60_000;

let accessToken = loadToken();

// A restarted server opens a new tab, which stores the new token. Existing tabs receive it through the `storage` event.
addEventListener("storage", (event) => {
  if (event.key === TOKEN_STORAGE_KEY && event.newValue) accessToken = event.newValue;
});

/** Returns the token, and moves it from the URL to local storage so that a copied URL does not contain it. */
function loadToken() {
  const url = new URL(location.href);
  const urlToken = url.searchParams.get("token");
  url.searchParams.delete("token");
  history.replaceState(null, "", url);
  try {
    if (urlToken) localStorage.setItem(TOKEN_STORAGE_KEY, urlToken);
    return localStorage.getItem(TOKEN_STORAGE_KEY) ?? "";
  } catch {
    // If storage is disabled, the token is valid until the next reload.
    return urlToken ?? "";
  }
}

export class ApiError extends Error {
  /**
   * @param {number} statusCode The HTTP status, or 0 if there was no response.
   * @param {{error: string, code?: string, suggestions?: string[]}} responseBody
   */
  constructor(statusCode, responseBody) {
    super(responseBody.error);
    this.statusCode = statusCode;
    this.errorCode = responseBody.code ?? "";
    this.suggestedNames = responseBody.suggestions ?? [];
  }
}

/** @param {unknown} error @param {number} statusCode */
export const hasHttpStatus = (error, statusCode) => error instanceof ApiError && error.statusCode === statusCode;

/** @param {unknown} error @param {string[]} errorCodes */
export const hasErrorCode = (error, ...errorCodes) => error instanceof ApiError && errorCodes.includes(error.errorCode);

/** @param {string} endpointPath @param {UrlParameters} urlParameters */
function buildApiUrl(endpointPath, urlParameters) {
  const searchParameters = new URLSearchParams(
    Object.entries(urlParameters).map(([parameterName, parameterValue]) => [parameterName, String(parameterValue)]),
  );
  return searchParameters.size ? `/api/${endpointPath}?${searchParameters}` : `/api/${endpointPath}`;
}

/** Returns a thumbnail's URL, which contains the token because an <img> cannot send headers. @param {Moment} moment */
export const getThumbnailUrl = ({ id: videoId, best_frame: bestFrameTime }) =>
  buildApiUrl("thumbnail", { id: videoId, time: bestFrameTime, token: accessToken });

/**
 * Sends an authenticated request, and throws an `ApiError` unless the response's status is 2xx.
 * @param {string} endpointPath @param {UrlParameters} urlParameters @param {RequestInit} [requestOptions]
 */
export async function sendRequest(endpointPath, urlParameters, requestOptions = {}) {
  const headers = { ...requestOptions.headers, Authorization: `Bearer ${accessToken}` };
  const response = await fetch(buildApiUrl(endpointPath, urlParameters), { ...requestOptions, headers }).catch((error) => {
    if (requestOptions.signal?.aborted) throw error;
    throw new ApiError(0, { error: "The server is not responding. Check that drft serve is running." });
  });
  if (response.ok) return response;
  const responseBody = await response.json().catch(() => null);
  throw new ApiError(response.status, { error: `The server responded with status ${response.status}.`, ...responseBody });
}

/** @param {string} endpointPath @param {UrlParameters} [urlParameters] @param {AbortSignal} [signal] */
export async function getJson(endpointPath, urlParameters = {}, signal) {
  const response = await sendRequest(endpointPath, urlParameters, { signal });
  return response.json();
}

/** @param {string} httpMethod @param {string} endpointPath @param {object} requestBody */
export function sendJson(httpMethod, endpointPath, requestBody) {
  return sendRequest(
    endpointPath,
    {},
    { method: httpMethod, body: JSON.stringify(requestBody), headers: { "Content-Type": "application/json" } },
  );
}

/**
 * Saves the body of `response` as a download.
 * @param {Response} response
 * @param {string} fileName
 */
export async function saveResponseAsFile(response, fileName) {
  const downloadLink = document.createElement("a");
  downloadLink.href = URL.createObjectURL(await response.blob());
  downloadLink.download = fileName;
  downloadLink.click();
  setTimeout(() => URL.revokeObjectURL(downloadLink.href), OBJECT_URL_LIFETIME_MS);
}
