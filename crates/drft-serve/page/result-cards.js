// The grid of search results: one card for each moment.

import { getThumbnailUrl } from "./api.js";
import { createElement, getElement, reconcileChildren } from "./dom.js";
import { formatSpan } from "./format.js";
import { addLabelListener, labelTable } from "./label-store.js";
import { addRouteListener, getRouteParameter, pushSearchRoute, setLinkTarget } from "./router.js";
import { isTrainedModel } from "./server-status.js";

/** @typedef {import("./api.js").Moment} Moment */
/** @typedef {import("./api.js").Span} Span */
/** @typedef {{cacheKey: string, moment: Moment, element: HTMLElement, anchor: HTMLAnchorElement, badge: HTMLElement}} ResultCard */

/** The minimum IoU at which a label counts as a corrected version of a result. */
const MIN_LABEL_IOU = 0.3;

/** @type {ResultCard[]} */
let resultCards = [];
/** The card whose moment is open in the player. @type {ResultCard | null} */
let selectedCard = null;

export const getDisplayedMoments = () => resultCards.map((card) => card.moment);

/**
 * Returns the intersection over union of two spans, which is negative if they are disjoint.
 * @param {Span} firstSpan
 * @param {Span} secondSpan
 */
function computeIou(firstSpan, secondSpan) {
  const intersectionDuration = Math.min(firstSpan.end, secondSpan.end) - Math.max(firstSpan.start, secondSpan.start);
  return intersectionDuration / (Math.max(firstSpan.end, secondSpan.end) - Math.min(firstSpan.start, secondSpan.start));
}

/**
 * Returns the element of `candidates` with the highest `computeScore`, if that is at least `minScore`.
 * @template T
 * @param {T[]} candidates
 * @param {(candidate: T) => number} computeScore
 * @param {number} minScore
 */
function findMaxScoringCandidate(candidates, computeScore, minScore) {
  const eligibleCandidates = candidates.filter((candidate) => computeScore(candidate) >= minScore);
  return (
    eligibleCandidates.sort((leftCandidate, rightCandidate) => computeScore(rightCandidate) - computeScore(leftCandidate)).at(0) ?? null
  );
}

/** Creates a collapsed list of the files with the same content as a result's video. @param {string[]} copyNames */
function createCopyList(copyNames) {
  const summaryText = copyNames.length === 1 ? "1 copy" : `${copyNames.length} copies`;
  const nameElements = copyNames.map((copyName) => createElement("p", {}, copyName));
  return createElement("details", { className: "copies muted" }, createElement("summary", {}, summaryText), ...nameElements);
}

/** @param {string} cacheKey @param {Moment} moment @returns {ResultCard} */
function createCard(cacheKey, moment) {
  const { id: videoId, name: videoName, start, end, score, copy_names: copyNames } = moment;
  // `loading` precedes `src`, because Firefox otherwise requests the image immediately.
  const thumbnailImage = createElement("img", { loading: "lazy", src: getThumbnailUrl(moment), alt: "", draggable: false });
  const captionElement = createElement("span", { className: "truncate", title: videoName }, createElement("bdi", {}, videoName));
  const badge = createElement("span", { className: "label-badge" }, "Labelled");
  const anchor = createElement("a", {}, thumbnailImage, captionElement, badge);
  if (score !== null) anchor.append(createElement("span", { className: "score", title: "Score" }, score.toFixed(2)));
  const similarButton = createElement(
    "button",
    { className: "subtle", hidden: isTrainedModel(), title: "Find similar moments" },
    "Similar",
  );
  similarButton.onclick = () => pushSearchRoute({ like: videoId, start, end });
  const footerElement = createElement(
    "div",
    { className: "row" },
    createElement("span", { className: "muted" }, formatSpan(moment)),
    similarButton,
  );
  const card = { cacheKey, moment, anchor, badge, element: createElement("li", { className: "card" }, anchor, footerElement) };
  if (copyNames.length) card.element.append(createCopyList(copyNames));
  anchor.addEventListener("click", () => (selectedCard = card));
  return card;
}

/** Marks each result that has a label, and links its card to that label, so that saving updates the label instead of adding another. */
function updateCardLinks() {
  const query = getRouteParameter("q");
  const labels = labelTable.labels.filter((label) => !query || label.query === query);
  for (const { moment, anchor, badge } of resultCards) {
    const videoLabels = labels.filter(({ id: videoId }) => videoId === moment.id);
    const label = findMaxScoringCandidate(videoLabels, (candidate) => computeIou(candidate, moment), MIN_LABEL_IOU);
    const { start, end } = label ?? moment;
    setLinkTarget(anchor, { open: moment.id, from: start, to: end, label: label?.label_id ?? null });
    badge.hidden = !label;
    anchor.ariaLabel = `${moment.name}, ${formatSpan(moment)}${label ? ", labelled" : ""}`;
  }
}

/** Highlights the clicked card while it overlaps the open span, and otherwise the card with the highest IoU. */
function updateSelectedCard() {
  const openSpan = { start: Number(getRouteParameter("from")), end: Number(getRouteParameter("to")) };
  const overlappingCards = resultCards.filter(({ moment }) => moment.id === getRouteParameter("open") && computeIou(moment, openSpan) > 0);
  if (!selectedCard || !overlappingCards.includes(selectedCard)) {
    selectedCard = findMaxScoringCandidate(overlappingCards, ({ moment }) => computeIou(moment, openSpan), 0);
  }
  for (const card of resultCards) card.anchor.ariaCurrent = String(card === selectedCard);
}

/** Shows `moments`, and reuses the cards of those that are already displayed. @param {Moment[]} moments */
export function renderCards(moments) {
  const previousCardsByKey = new Map(resultCards.map((card) => [card.cacheKey, card]));
  resultCards = moments.map((moment) => {
    const cacheKey = JSON.stringify([moment, getThumbnailUrl(moment)]);
    return previousCardsByKey.get(cacheKey) ?? createCard(cacheKey, moment);
  });
  const cardElements = resultCards.map((card) => card.element);
  reconcileChildren(getElement("results"), cardElements);
  updateCardLinks();
  updateSelectedCard();
}

/** Opens the card at `indexOffset` from the selected card. @param {number} indexOffset */
export function openAdjacentCard(indexOffset) {
  const selectedIndex = selectedCard ? resultCards.indexOf(selectedCard) : -1;
  const anchor = resultCards[selectedIndex + indexOffset]?.anchor;
  // Focusing scrolls the card into view, and makes it the element that regains the focus when the player closes.
  anchor?.focus();
  anchor?.click();
}

/** Focuses the first card, and returns whether it received the focus. */
export function focusFirstCard() {
  const anchor = resultCards[0]?.anchor;
  anchor?.focus();
  return document.activeElement === anchor;
}

export function initResultCards() {
  addLabelListener(updateCardLinks);
  addRouteListener(updateSelectedCard);
}
