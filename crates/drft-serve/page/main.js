// The entry point: initializes each module, and switches between views.

import { getElement, getElementOfType, getInputElement } from "./dom.js";
import { initEditor } from "./editor.js";
import { initLabelList } from "./label-list.js";
import { initPlayerPanel } from "./player-panel.js";
import { initPlayer } from "./player.js";
import { initResultCards } from "./result-cards.js";
import { addRouteListener, CLEAR_SEARCH_CHANGES, CLOSE_PLAYER_CHANGES, getRouteParameter, setLinkTarget } from "./router.js";
import { initSearchForm } from "./search-form.js";
import { initResults } from "./search-results.js";
import { pollStatus } from "./server-status.js";
import { initShortcuts } from "./shortcuts.js";
import { initGestures } from "./timeline-gestures.js";
import { initTimeline, setPlayheadTime } from "./timeline.js";
import { initTraining } from "./training.js";
import { initVideoList } from "./video-list.js";

const DEFAULT_VIEW_NAME = "moments";
const VIEW_NAMES = [DEFAULT_VIEW_NAME, "videos", "labels"];

function renderActiveView() {
  const activeViewName = VIEW_NAMES.find((viewName) => viewName === getRouteParameter("view")) ?? DEFAULT_VIEW_NAME;
  for (const viewName of VIEW_NAMES) {
    const tabLink = getElementOfType(`tab-${viewName}`, HTMLAnchorElement);
    setLinkTarget(tabLink, { view: viewName === DEFAULT_VIEW_NAME ? null : viewName });
    tabLink.ariaCurrent = String(viewName === activeViewName);
    getElement(viewName).hidden = viewName !== activeViewName;
  }
  const query = getRouteParameter("q");
  document.title = query ? `${query} · drft` : "drft";
}

/**
 * Scrolls to a newly selected view if it is below the player, as in a narrow window.
 * @param {import("./router.js").RouteChanges | null} routeChanges
 */
function scrollActiveViewIntoViewport(routeChanges) {
  if (!routeChanges || !("view" in routeChanges) || "open" in routeChanges) return;
  const playerElement = getElement("player");
  if (!playerElement.hidden && getElement("views").offsetTop > playerElement.offsetTop) getElement("views").scrollIntoView();
}

setLinkTarget(getElementOfType("home", HTMLAnchorElement), {
  ...CLEAR_SEARCH_CHANGES,
  ...CLOSE_PLAYER_CHANGES,
  within: null,
  all: null,
  view: null,
});
addRouteListener(renderActiveView);
addRouteListener(scrollActiveViewIntoViewport);
initSearchForm();
initResults();
initResultCards();
initVideoList();
initLabelList();
initTraining();
initPlayer(setPlayheadTime);
initTimeline();
initEditor();
initGestures();
initPlayerPanel();
initShortcuts();
pollStatus();
if (!location.search) getInputElement("query").focus();
