// The search form: the query, the path filter with its completion, and images that are selected, dropped or pasted.

import { getJson, sendRequest } from "./api.js";
import { createElement, getElement, getInputElement, setElementText } from "./dom.js";
import { addRouteListener, getRouteParameter, getSearchParameters, pushSearchRoute } from "./router.js";
import { addStatusListener, isTrainedModel } from "./server-status.js";
import { showErrorToast, showToast } from "./toast.js";

const MAX_IMAGE_SIZE_BYTES = 20e6;
const MAX_SUGGESTION_COUNT = 100;

/** The names of all served directories and videos, whether or not they are indexed. @type {string[]} */
let pathNames = [];
/** The image upload in progress. A newer search aborts it. @type {AbortController | null} */
let uploadAbortController = null;

/** @param {string} filterText */
const findMatchingPathNames = (filterText) => pathNames.filter((pathName) => pathName.toLowerCase().includes(filterText.toLowerCase()));

/** Returns the filter's text, completed to a full name if it identifies one directory or video. */
function completePathFilter() {
  const filterText = getInputElement("within").value.trim().replace(/\/+$/, "");
  if (!filterText || pathNames.includes(filterText)) return filterText;
  const substringMatches = findMatchingPathNames(filterText);
  const prefixMatches = substringMatches.filter((pathName) => pathName.toLowerCase().startsWith(filterText.toLowerCase()));
  const exactMatches = prefixMatches.filter((pathName) => pathName.length === filterText.length);
  const selectedMatches = [exactMatches, prefixMatches].find((candidateNames) => candidateNames.length > 0) ?? substringMatches;
  // Names are sorted, so a directory precedes its contents. A directory and its contents count as one match.
  const isUnique =
    selectedMatches.length > 0 && selectedMatches.slice(1).every((pathName) => pathName.startsWith(`${selectedMatches[0]}/`));
  return isUnique ? selectedMatches[0] : filterText;
}

function renderSuggestions() {
  const candidateNames = findMatchingPathNames(getInputElement("within").value.trim()).slice(0, MAX_SUGGESTION_COUNT);
  getElement("path-suggestions").replaceChildren(...candidateNames.map((pathName) => createElement("option", { value: pathName })));
}

async function loadPathNames() {
  // On failure the old names remain, and the server suggests names for a filter that matches no path.
  /** @type {{name: string}[] | null} */
  const pathEntries = await getJson("paths").catch(() => null);
  if (!pathEntries) return;
  pathNames = pathEntries.map((pathEntry) => pathEntry.name);
  renderSuggestions();
}

/** Aborts the upload in progress, and records `abortController` as the current controller. @param {AbortController | null} abortController */
function replaceUploadAbortController(abortController) {
  uploadAbortController?.abort();
  uploadAbortController = abortController;
  setElementText("choose-image", abortController ? "Uploading…" : "By image");
}

/** @param {File} imageFile */
async function runImageSearch(imageFile) {
  if (isTrainedModel()) return showToast("This model supports only text queries.");
  if (!imageFile.type.startsWith("image/")) return showToast(`${imageFile.name} is not an image. Use a JPEG or PNG file.`);
  if (imageFile.size > MAX_IMAGE_SIZE_BYTES) return showToast(`${imageFile.name} is larger than the limit of 20 MB.`);
  const abortController = new AbortController();
  replaceUploadAbortController(abortController);
  try {
    const response = await sendRequest("pictures", {}, { method: "POST", body: imageFile, signal: abortController.signal });
    const { picture: imageKey } = await response.json();
    if (!abortController.signal.aborted) pushSearchRoute({ picture: imageKey, within: completePathFilter() });
  } catch (error) {
    if (!abortController.signal.aborted) showErrorToast(error);
  }
  if (uploadAbortController === abortController) replaceUploadAbortController(null);
}

/** @param {Event} event @param {DataTransfer | null} dataTransfer */
function handleFileTransfer(event, dataTransfer) {
  getElement("drop-target").hidden = true;
  if (!dataTransfer?.files.length) return;
  event.preventDefault();
  runImageSearch(dataTransfer.files[0]);
}

function initImageInput() {
  const fileInput = getInputElement("image-file");
  getElement("choose-image").onclick = () => fileInput.click();
  fileInput.onchange = () => {
    if (fileInput.files?.length) runImageSearch(fileInput.files[0]);
    fileInput.value = "";
  };
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    getElement("drop-target").hidden = isTrainedModel();
  });
  getElement("drop-target").ondragleave = () => (getElement("drop-target").hidden = true);
  addEventListener("drop", (event) => handleFileTransfer(event, event.dataTransfer));
  document.addEventListener("paste", (event) => {
    // Spreadsheets copy an image of the cell to the clipboard along with its text.
    const isTextPaste = event.target instanceof HTMLInputElement && event.clipboardData?.getData("text/plain");
    if (!isTextPaste) handleFileTransfer(event, event.clipboardData);
  });
}

/** Applies the query and the filter together, so that each history entry is a search that the user submitted. @param {SubmitEvent} event */
function handleSubmit(event) {
  event.preventDefault();
  const query = getInputElement("query").value.trim();
  // With an empty query, a search by example continues with the new filter.
  const exampleParameters = query || getRouteParameter("q") ? null : getSearchParameters();
  pushSearchRoute({ ...(exampleParameters ?? { q: query }), within: completePathFilter() });
  // An on-screen keyboard would cover the results.
  if (navigator.maxTouchPoints > 0 && matchMedia("(hover: none)").matches) getInputElement("query").blur();
}

export function initSearchForm() {
  getElement("search").onsubmit = handleSubmit;
  getInputElement("within").oninput = renderSuggestions;
  getInputElement("within").onfocus = renderSuggestions;
  addRouteListener((routeChanges) => {
    // A navigation that does not change the search preserves unsubmitted text.
    const isSearchChange = !routeChanges || "q" in routeChanges;
    if (isSearchChange) {
      getInputElement("query").value = getRouteParameter("q");
      replaceUploadAbortController(null);
    }
    if (isSearchChange || "within" in routeChanges) getInputElement("within").value = getRouteParameter("within");
  });
  addStatusListener((currentStatus, previousStatus) => {
    getElement("choose-image").hidden = isTrainedModel();
    if (currentStatus.revision !== previousStatus?.revision) loadPathNames();
  });
  initImageInput();
}
