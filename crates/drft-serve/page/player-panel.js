// The panel that contains the player and the editor: loads the video that the URL specifies, and its relevance curve.

import { getJson } from "./api.js";
import { enqueueClipDownload } from "./clip-downloads.js";
import { getElement, setElementText } from "./dom.js";
import { closeEditor, getSelectedSpan, hasUnsavedInputForVideo, openEditor, writeSelectionToRoute } from "./editor.js";
import { formatError } from "./format.js";
import { initialLabelLoadPromise } from "./label-store.js";
import {
  currentVideo,
  getFrameTime,
  hasPlaybackError,
  loadVideo,
  pausePlaybackAtTime,
  playSpan,
  showPlaybackError,
  unloadVideo,
} from "./player.js";
import { addRouteListener, CLOSE_PLAYER_CHANGES, getRouteParameter, getSearchParameters, pushRoute, pushSearchRoute } from "./router.js";
import { addStatusListener, hasModelChanged, isTrainedModel, serverStatus } from "./server-status.js";
import { resetViewport, setRelevance } from "./timeline.js";
import { showToast } from "./toast.js";

let videoAbortController = new AbortController();
let curveAbortController = new AbortController();
/** Identifies the displayed curve, so that opening another moment of the same video does not reload it. */
let displayedCurveKey = "";
/** The element that regains the focus when the panel closes. @type {Element | null} */
let previouslyFocusedElement = null;

async function loadRelevanceCurve() {
  const searchParameters = getSearchParameters();
  // The request selects the video by id, so the path filter does not apply.
  if (searchParameters) delete searchParameters.within;
  const curveKey = JSON.stringify([currentVideo?.id, searchParameters, serverStatus?.revision]);
  if (curveKey === displayedCurveKey) return;
  displayedCurveKey = "";
  curveAbortController.abort();
  curveAbortController = new AbortController();
  const { signal } = curveAbortController;
  setRelevance([]);
  if (!currentVideo || !searchParameters) return;
  try {
    const { relevance } = await getJson("curve", { id: currentVideo.id, ...searchParameters }, signal);
    setRelevance(relevance);
    displayedCurveKey = curveKey;
  } catch (error) {
    if (!signal.aborted) showToast(`The relevance curve could not be loaded: ${formatError(error)}`);
  }
}

/** Opens the video and the moment that the URL specifies, or closes the panel if it specifies none. */
async function openVideoFromRoute() {
  videoAbortController.abort();
  videoAbortController = new AbortController();
  const { signal } = videoAbortController;
  const videoId = getRouteParameter("open");
  getElement("player").hidden = !videoId;
  if (videoId !== currentVideo?.id) {
    closeEditor();
    unloadVideo();
    curveAbortController.abort();
  }
  if (!videoId) return;
  try {
    if (!currentVideo) {
      getElement("controls").inert = true;
      setElementText("player-name", "Opening…");
      const [video] = await Promise.all([getJson("video", { id: videoId }, signal), initialLabelLoadPromise]);
      if (signal.aborted) return;
      setElementText("player-name", video.name);
      loadVideo(video);
      getElement("controls").inert = false;
    } else if (hasPlaybackError()) {
      loadVideo(currentVideo);
    }
    openEditor(videoId);
    const span = getSelectedSpan();
    resetViewport(currentVideo?.duration ?? 0, span);
    if (span) playSpan(span);
    else pausePlaybackAtTime(0);
    loadRelevanceCurve();
  } catch (error) {
    if (signal.aborted) return;
    setElementText("player-name", "Video");
    showPlaybackError(error);
  }
}

/** Recovers from a playback error without changing the editor's state. */
function retryPlayback() {
  if (!currentVideo) return openVideoFromRoute();
  const playheadTime = getFrameTime();
  loadVideo(currentVideo);
  pausePlaybackAtTime(playheadTime);
  loadRelevanceCurve();
}

/** Scrolls the panel into view. If it is taller than the window, its top edge is aligned, so that the video is visible. */
function scrollPanelIntoView() {
  const panelElement = getElement("player");
  panelElement.scrollIntoView({ block: panelElement.offsetHeight > innerHeight ? "start" : "nearest" });
}

/** @param {import("./router.js").RouteChanges | null} routeChanges */
function handleRouteChange(routeChanges) {
  if (!routeChanges) {
    // History traversal within one video preserves unsaved input.
    if (hasUnsavedInputForVideo(getRouteParameter("open"))) {
      writeSelectionToRoute();
      loadRelevanceCurve();
    } else {
      openVideoFromRoute();
    }
    return;
  }
  if ("open" in routeChanges) openVideoFromRoute();
  if (!routeChanges.open) return;
  const panelElement = getElement("player");
  if (!panelElement.contains(document.activeElement)) previouslyFocusedElement = document.activeElement;
  panelElement.focus({ preventScroll: true });
  scrollPanelIntoView();
}

export function initPlayerPanel() {
  getElement("replay").onclick = () => {
    const span = getSelectedSpan();
    if (span) playSpan(span);
  };
  getElement("similar").onclick = () => {
    const span = getSelectedSpan();
    if (currentVideo && span) pushSearchRoute({ like: currentVideo.id, ...span });
  };
  getElement("clip").onclick = () => {
    const span = getSelectedSpan();
    if (currentVideo && span) enqueueClipDownload(currentVideo, span);
  };
  getElement("player-retry").onclick = retryPlayback;
  getElement("close").onclick = () => {
    pushRoute(CLOSE_PLAYER_CHANGES);
    if (previouslyFocusedElement instanceof HTMLElement) previouslyFocusedElement.focus();
  };
  addRouteListener(handleRouteChange);
  addStatusListener((currentStatus, previousStatus) => {
    getElement("similar").hidden = isTrainedModel();
    // A new revision can mean that the video has been indexed, or that a restarted server has loaded its model.
    if (getRouteParameter("open") && hasPlaybackError() && currentStatus.revision !== previousStatus?.revision) retryPlayback();
    else if (previousStatus && hasModelChanged(currentStatus, previousStatus)) loadRelevanceCurve();
  });
}
