// Runs the search that the URL specifies, repeats it when its results are stale, and reports how many videos it covered.

import { ApiError, getJson, hasErrorCode, hasHttpStatus, saveResponseAsFile, sendJson } from "./api.js";
import { createElement, createPlaceholder, getElement, getElementOfType, setElementText } from "./dom.js";
import { formatCount, formatError, formatSpan } from "./format.js";
import { getDisplayedMoments, renderCards } from "./result-cards.js";
import { addRouteListener, createLink, getRouteParameter, getSearchParameters, pushRoute, setLinkTarget } from "./router.js";
import { addStatusListener, hasModelChanged, isTrainedModel, serverStatus } from "./server-status.js";
import { showErrorToast } from "./toast.js";
import { getVideoName } from "./video-list.js";

/** @typedef {import("./api.js").SearchCoverage} SearchCoverage */
/** @typedef {import("./api.js").SearchResponse} SearchResponse */
/** @typedef {import("./api.js").ServerStatus} ServerStatus */

const RESULTS_PER_PAGE = 12;
const MAX_RESULT_COUNT = 100;
const ALL_OCCURRENCES_CHANGES = { all: "true", top: null };
const TOP_MOMENTS_CHANGES = { all: null };

let searchAbortController = new AbortController();
/** The serialized parameters and the result limit of the most recent search. */
let lastSearch = { searchKey: "", resultLimit: 0 };
/** The response that is displayed, or null if the search is new or has failed. @type {SearchResponse | null} */
let displayedResponse = null;
/** The server's revision at the time of the most recent search. @type {string | undefined} */
let searchedRevision;
let isSearching = false;
let isWaitingForModel = false;

const isAllOccurrencesSelected = () => getRouteParameter("all") === "true";
const getResultLimit = () =>
  isAllOccurrencesSelected() ? Infinity : Math.min(Number(getRouteParameter("top")) || RESULTS_PER_PAGE, MAX_RESULT_COUNT);
const getSearchKey = () => JSON.stringify(getSearchParameters());

/** @param {HTMLElement} placeholder */
function renderPlaceholder(placeholder) {
  renderCards([]);
  getElement("results-placeholder").replaceChildren(placeholder);
  for (const elementId of ["results-header", "unlisted-occurrences", "results-warning", "results-coverage", "more-results"])
    getElement(elementId).hidden = true;
}

function describeQuery() {
  if (getRouteParameter("q")) return `for “${getRouteParameter("q")}”`;
  if (!getRouteParameter("like")) return "like your image";
  const span = { start: Number(getRouteParameter("start")), end: Number(getRouteParameter("end")) };
  return `like the one at ${formatSpan(span)} of ${getVideoName(getRouteParameter("like")) ?? "a video"}`;
}

function describeSearch() {
  const pathFilter = getRouteParameter("within");
  return pathFilter ? `${describeQuery()} in ${pathFilter}` : describeQuery();
}

/** Returns "" if every selected video was searched. @param {SearchCoverage} coverage */
function describeCoverage({ searched_videos: searchedVideoCount, pending_videos: pendingVideoCount, failed_videos: failedVideoCount }) {
  if (!pendingVideoCount && !failedVideoCount) return "";
  const messageClauses = [
    `Searched ${searchedVideoCount} of ${formatCount(searchedVideoCount + pendingVideoCount + failedVideoCount, "video")}`,
  ];
  if (pendingVideoCount) messageClauses.push(`${pendingVideoCount} not indexed yet`);
  if (failedVideoCount) messageClauses.push(`${failedVideoCount} could not be indexed`);
  return `${messageClauses.join("; ")}.`;
}

/** Returns "" if `response` lists every occurrence. @param {SearchResponse} response */
function describeUnlistedOccurrences({ unlisted: unlistedCount, unlisted_is_exact: isCountExact }) {
  if (!unlistedCount) return isCountExact ? "" : "There may be more occurrences";
  return `${isCountExact ? "" : "At least "}${formatCount(unlistedCount, "more occurrence")}`;
}

function createStartPlaceholder() {
  if (serverStatus?.videos === 0) {
    if (serverStatus.indexing) return createPlaceholder("Indexing has started", "Each video can be searched as soon as it is indexed.");
    return createPlaceholder("No videos to search", "Restart drft serve with a directory that contains videos.");
  }
  const imageHint = isTrainedModel() ? "" : ", or drop an image here";
  return createPlaceholder("Find a moment", `Describe what is visible, such as “a person opens the door”${imageHint}.`);
}

/** @param {SearchCoverage} coverage */
function createNoResultsPlaceholder(coverage) {
  const pathFilter = getRouteParameter("within");
  if (coverage.pending_videos && !coverage.searched_videos) {
    const titleText = pathFilter ? `“${pathFilter}” is not indexed yet` : "The videos are not indexed yet";
    return createPlaceholder(titleText, serverStatus?.error ? "Indexing has stopped." : "Results will appear as indexing proceeds.");
  }
  const hintText = pathFilter ? "Change the query or clear the filter." : "Try another query.";
  const resultNoun = isAllOccurrencesSelected() ? "occurrences" : "moments";
  const placeholder = createPlaceholder(`No ${resultNoun} ${describeSearch()}`, describeCoverage(coverage) || hintText);
  if (isAllOccurrencesSelected()) placeholder.append(createLink(TOP_MOMENTS_CHANGES, "suggestion", "Show the nearest moments"));
  return placeholder;
}

/** @param {unknown} error */
function createErrorPlaceholder(error) {
  if (hasHttpStatus(error, 503) && !serverStatus?.error)
    return createPlaceholder("The model is loading", "The search will run when it is ready.");
  if (hasErrorCode(error, "not_indexed"))
    return createPlaceholder("The example's video is not indexed yet", "The search will run when it is indexed.");
  if (!(error instanceof ApiError) || error.errorCode !== "unknown_path")
    return createPlaceholder("The search failed", formatError(error), runSearch);
  const hintText = error.suggestedNames.length ? "Select a suggested name, or clear the filter." : "Clear the filter to search all videos.";
  const placeholder = createPlaceholder(`No video or directory is named “${getRouteParameter("within")}”`, hintText);
  placeholder.append(
    ...error.suggestedNames.map((suggestedName) =>
      createElement("p", {}, createLink({ within: suggestedName }, "suggestion", suggestedName)),
    ),
  );
  return placeholder;
}

/** @param {SearchResponse} response */
function listWarnings(response) {
  const { found: hasMatch, coverage, unknown_words: unknownWords, cut_off_words: truncatedWords } = response;
  const warningMessages = [];
  // A search by moment requests the nearest moments, so the match threshold does not apply to it.
  if (!hasMatch && !getRouteParameter("like")) {
    const scopeSuffix = coverage.pending_videos ? " in the videos indexed so far" : "";
    const hintSuffix = getRouteParameter("q") && !coverage.pending_videos ? " Try other words, or label some examples and train." : "";
    warningMessages.push(`Nothing matches well${scopeSuffix}. These are the nearest moments.${hintSuffix}`);
  }
  if (isAllOccurrencesSelected() && !response.unlisted_is_exact)
    warningMessages.push("The search reached a limit, so there may be more occurrences.");
  if (unknownWords.length) warningMessages.push(`These words are not in the model's vocabulary: ${unknownWords.join(", ")}.`);
  if (truncatedWords.length) warningMessages.push(`The query is too long, so these words were ignored: ${truncatedWords.join(" ")}`);
  return warningMessages;
}

/** @param {SearchResponse} response */
function renderResponse(response) {
  const { moments, coverage } = response;
  if (!moments.length) return renderPlaceholder(createNoResultsPlaceholder(coverage));
  const warningMessages = listWarnings(response);
  const coverageText = describeCoverage(coverage);
  const unlistedText = isAllOccurrencesSelected() ? "" : describeUnlistedOccurrences(response);
  const resultNoun = isAllOccurrencesSelected() ? "occurrence" : "moment";
  setElementText("results-title", `${formatCount(moments.length, resultNoun)} ${describeSearch()}`);
  setElementText("unlisted-occurrences", unlistedText);
  setElementText("results-warning", warningMessages.join("\n"));
  setElementText("results-coverage", coverageText);
  getElement("unlisted-occurrences").hidden = !unlistedText;
  getElement("results-warning").hidden = !warningMessages.length;
  getElement("results-coverage").hidden = !coverageText;
  getElement("results-header").hidden = false;
  getElement("more-results").hidden = moments.length < getResultLimit() || getResultLimit() === MAX_RESULT_COUNT;
  getElement("results-placeholder").replaceChildren();
  renderCards(moments);
}

/** @param {boolean} isInProgress */
function setSearchInProgress(isInProgress) {
  isSearching = isInProgress;
  getElement("results").ariaBusy = String(isInProgress);
}

async function runSearch() {
  searchAbortController.abort();
  searchAbortController = new AbortController();
  const { signal } = searchAbortController;
  const searchParameters = getSearchParameters();
  const isNewSearch = getSearchKey() !== lastSearch.searchKey;
  lastSearch = { searchKey: getSearchKey(), resultLimit: getResultLimit() };
  searchedRevision = serverStatus?.revision;
  isWaitingForModel = false;
  getElement("refresh").hidden = true;
  setSearchInProgress(searchParameters !== null);
  if (isNewSearch) displayedResponse = null;
  if (!searchParameters) return renderPlaceholder(createStartPlaceholder());
  // Remove the previous search's cards immediately. Opening one would pair its span with the new query.
  if (isNewSearch) renderPlaceholder(createPlaceholder("Searching…", `Looking for moments ${describeSearch()}.`));
  /** @type {import("./api.js").UrlParameters} */
  const selectionParameters = isAllOccurrencesSelected() ? { all: "true" } : { top: getResultLimit() };
  try {
    /** @type {SearchResponse} */
    const response = await getJson("find", { ...searchParameters, ...selectionParameters, coverage: "true" }, signal);
    if (signal.aborted) return;
    displayedResponse = response;
    searchedRevision = response.coverage.revision;
    renderResponse(response);
  } catch (error) {
    if (signal.aborted) return;
    displayedResponse = null;
    isWaitingForModel = hasHttpStatus(error, 503) && !serverStatus?.error;
    renderPlaceholder(createErrorPlaceholder(error));
  }
  setSearchInProgress(false);
}

/**
 * Repeats the search if its results are stale.
 * @param {ServerStatus} currentStatus
 * @param {ServerStatus | null} previousStatus
 */
function handleStatusUpdate(currentStatus, previousStatus) {
  const isStale = currentStatus.revision !== searchedRevision;
  if (previousStatus && hasModelChanged(currentStatus, previousStatus)) return runSearch();
  if (isSearching) return;
  if (!displayedResponse) {
    if (isStale || isWaitingForModel || !previousStatus || Boolean(currentStatus.indexing) !== Boolean(previousStatus.indexing))
      runSearch();
    return;
  }
  // Do not reorder results that the user is reviewing, or matches that indexing would reorder repeatedly. Show the refresh button instead.
  const shouldDeferRefresh = getRouteParameter("open") !== "" || (displayedResponse.found && currentStatus.indexing !== null);
  if (isStale && (!shouldDeferRefresh || !displayedResponse.moments.length)) runSearch();
  else getElement("refresh").hidden = !isStale;
}

/** Downloads exactly the displayed rows, which a repeated search might not return. */
async function downloadCsv() {
  const moments = getDisplayedMoments().map(({ id: videoId, start, end, score }) => ({ id: videoId, start, end, score }));
  await saveResponseAsFile(await sendJson("POST", "moments.csv", { query: getRouteParameter("q"), moments }), "moments.csv");
}

export function initResults() {
  getElement("refresh").onclick = runSearch;
  getElement("more-results").onclick = () => pushRoute({ top: Math.min(getResultLimit() + RESULTS_PER_PAGE, MAX_RESULT_COUNT) });
  getElement("all-occurrences").onclick = () => pushRoute(isAllOccurrencesSelected() ? TOP_MOMENTS_CHANGES : ALL_OCCURRENCES_CHANGES);
  setLinkTarget(getElementOfType("unlisted-occurrences", HTMLAnchorElement), ALL_OCCURRENCES_CHANGES);
  getElement("csv").onclick = () => downloadCsv().catch(showErrorToast);
  addRouteListener((routeChanges) => {
    getElement("all-occurrences").ariaPressed = String(isAllOccurrencesSelected());
    // `top` does not apply to all occurrences, so hide its button without waiting for the response.
    if (isAllOccurrencesSelected()) getElement("more-results").hidden = true;
    const isSubmission = routeChanges !== null && "q" in routeChanges;
    if (isSubmission || getSearchKey() !== lastSearch.searchKey || getResultLimit() !== lastSearch.resultLimit) runSearch();
  });
  addStatusListener(handleStatusUpdate);
}
