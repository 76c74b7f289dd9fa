// Stores the page's state in URL parameters, so that the history, reloads and bookmarks restore it:
// - the search: `q`, or `like` with `start` and `end`, or `picture`; plus `within`, and `top` or `all`
// - the active `view`
// - the player: the `open` video, the selected span (`from`, `to`), and the id of the `label` being edited

import { createElement } from "./dom.js";

/** @typedef {import("./api.js").UrlParameters} UrlParameters */
/** @typedef {Record<string, string | number | null>} RouteChanges A value of null or "" removes the parameter. */
/** @typedef {(routeChanges: RouteChanges | null) => void} RouteListener `routeChanges` is null at page load and on history traversal. */

export const CLEAR_SEARCH_CHANGES = { q: null, like: null, start: null, end: null, picture: null, top: null };
export const CLOSE_PLAYER_CHANGES = { open: null, from: null, to: null, label: null };

/** The parameters of each kind of query. The first name of a group identifies the kind. */
const QUERY_PARAMETER_GROUPS = [["q"], ["like", "start", "end"], ["picture"]];

/** @type {RouteListener[]} */
const routeListeners = [];

/** @param {string} parameterName */
export const getRouteParameter = (parameterName) => new URLSearchParams(location.search).get(parameterName) ?? "";

/** Returns the API parameters of the current search, or null if there is none. @returns {UrlParameters | null} */
export function getSearchParameters() {
  const parameterNames = QUERY_PARAMETER_GROUPS.find((parameterGroup) => getRouteParameter(parameterGroup[0]));
  if (!parameterNames) return null;
  return Object.fromEntries(
    [...parameterNames, "within"].filter(getRouteParameter).map((parameterName) => [parameterName, getRouteParameter(parameterName)]),
  );
}

/** @param {RouteChanges} routeChanges */
function buildRouteUrl(routeChanges) {
  const urlParameters = new URLSearchParams(location.search);
  for (const [parameterName, parameterValue] of Object.entries(routeChanges)) {
    if (parameterValue === null || parameterValue === "") urlParameters.delete(parameterName);
    else urlParameters.set(parameterName, String(parameterValue));
  }
  return urlParameters.size ? `/?${urlParameters}` : "/";
}

/** Applies `routeChanges` to the URL without adding a history entry or notifying listeners. @param {RouteChanges} routeChanges */
export const replaceRoute = (routeChanges) => history.replaceState(null, "", buildRouteUrl(routeChanges));

/** Applies `routeChanges` to the URL as a new history entry, and notifies listeners. @param {RouteChanges} routeChanges */
export function pushRoute(routeChanges) {
  const url = buildRouteUrl(routeChanges);
  if (url !== buildRouteUrl({})) history.pushState(null, "", url);
  for (const listener of routeListeners) listener(routeChanges);
}

/** Closes the player and shows the first results of a new search. @param {UrlParameters} searchParameters */
export function pushSearchRoute(searchParameters) {
  pushRoute({ ...CLEAR_SEARCH_CHANGES, ...CLOSE_PLAYER_CHANGES, view: null, ...searchParameters });
  scrollTo(0, 0);
}

/** Calls `listener` immediately and after each navigation. @param {RouteListener} listener */
export function addRouteListener(listener) {
  routeListeners.push(listener);
  addEventListener("popstate", () => listener(null));
  listener(null);
}

/**
 * Makes `anchor` apply `routeChanges` without a page load, unless a modifier key is held.
 * @param {HTMLAnchorElement} anchor
 * @param {RouteChanges} routeChanges
 */
export function setLinkTarget(anchor, routeChanges) {
  const updateHref = () => (anchor.href = buildRouteUrl(routeChanges));
  updateHref();
  // The other parameters can change before the link is copied or opened in a new tab.
  anchor.onpointerenter = updateHref;
  anchor.onfocus = updateHref;
  anchor.onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    pushRoute(routeChanges);
  };
}

/** @param {RouteChanges} routeChanges @param {string} className @param {(Node | string)[]} children */
export function createLink(routeChanges, className, ...children) {
  const anchor = createElement("a", { className }, ...children);
  setLinkTarget(anchor, routeChanges);
  return anchor;
}
