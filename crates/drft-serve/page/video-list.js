// The list of indexed videos.

import { getJson } from "./api.js";
import { createElement, createPlaceholder, getElement, getInputElement } from "./dom.js";
import { formatError, formatTimestamp } from "./format.js";
import { CLOSE_PLAYER_CHANGES, createLink, pushRoute } from "./router.js";
import { addStatusListener } from "./server-status.js";

/** @typedef {import("./api.js").Video} Video */

const ROWS_PER_PAGE = 100;

/** @type {Video[]} */
let indexedVideos = [];
let maxRowCount = ROWS_PER_PAGE;

/** @param {string} videoId */
export const getVideoName = (videoId) => indexedVideos.find((video) => video.id === videoId)?.name;

/** @param {Video} video */
function createVideoRow({ id: videoId, name: videoName, duration: durationSeconds }) {
  const applyPathFilter = () => {
    pushRoute({ within: videoName, view: null, top: null });
    getInputElement("query").focus();
  };
  return createElement(
    "li",
    {},
    createLink({ ...CLOSE_PLAYER_CHANGES, open: videoId }, "grow", videoName),
    createElement("span", { className: "muted" }, formatTimestamp(durationSeconds, 0)),
    createElement("button", { className: "subtle", onclick: applyPathFilter }, "Search this video"),
  );
}

function createEmptyPlaceholder() {
  if (indexedVideos.length) return createPlaceholder("No video matches", "Change or clear the filter.");
  return createPlaceholder("No videos yet", "Each video appears here once it is indexed. Open one to label it.");
}

function renderVideoList() {
  const filterText = getInputElement("video-filter").value.toLowerCase();
  const matchingVideos = indexedVideos.filter(({ name: videoName }) => videoName.toLowerCase().includes(filterText));
  getElement("videos-placeholder").replaceChildren(...(matchingVideos.length ? [] : [createEmptyPlaceholder()]));
  getElement("video-list").replaceChildren(...matchingVideos.slice(0, maxRowCount).map(createVideoRow));
  getElement("more-videos").hidden = matchingVideos.length <= maxRowCount;
}

async function loadVideos() {
  try {
    indexedVideos = await getJson("videos");
    renderVideoList();
  } catch (error) {
    getElement("videos-placeholder").replaceChildren(createPlaceholder("The videos could not be listed", formatError(error), loadVideos));
  }
}

export function initVideoList() {
  getInputElement("video-filter").oninput = () => {
    maxRowCount = ROWS_PER_PAGE;
    renderVideoList();
  };
  getElement("more-videos").onclick = () => {
    maxRowCount += ROWS_PER_PAGE;
    renderVideoList();
  };
  addStatusListener((currentStatus, previousStatus) => {
    if (currentStatus.revision !== previousStatus?.revision) loadVideos();
  });
}
