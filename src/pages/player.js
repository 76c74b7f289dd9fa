// Plays the moments and timelines of a results page in one shared <video> element.

const videoElement = /** @type {HTMLVideoElement} */ (document.querySelector("video"));
const playbackErrorElement = /** @type {HTMLElement} */ (document.getElementById("playback-error"));
const timelineElements = /** @type {NodeListOf<SVGElement>} */ (document.querySelectorAll(".timeline"));
let stopTimeSeconds = Infinity;

/**
 * Loads the video of `sourceElement`, seeks to `startSeconds`, and makes playback pause at `endSeconds`.
 * @param {HTMLElement | SVGElement} sourceElement Has the video's URL in its `data-source` attribute.
 * @param {number} startSeconds
 * @param {number} endSeconds
 */
function loadSpan(sourceElement, startSeconds, endSeconds) {
  const sourceUrl = sourceElement.dataset.source ?? "";
  if (videoElement.getAttribute("src") !== sourceUrl) {
    playbackErrorElement.hidden = true;
    videoElement.src = sourceUrl;
  }
  videoElement.currentTime = startSeconds;
  stopTimeSeconds = endSeconds;
}

for (const button of document.querySelectorAll("button")) {
  button.onclick = () => {
    loadSpan(button, Number(button.dataset.start), Number(button.dataset.end));
    // `videoElement.onerror` reports playback failures, so the rejection is ignored.
    videoElement.play().catch(() => {});
  };
}
for (const timelineElement of timelineElements) {
  timelineElement.onclick = (event) => {
    const bounds = timelineElement.getBoundingClientRect();
    loadSpan(timelineElement, (Number(timelineElement.dataset.duration) * (event.clientX - bounds.left)) / bounds.width, Infinity);
  };
}
videoElement.onerror = () => {
  playbackErrorElement.hidden = false;
};
videoElement.ontimeupdate = () => {
  if (videoElement.currentTime >= stopTimeSeconds) {
    videoElement.pause();
    stopTimeSeconds = Infinity;
  }
  for (const timelineElement of timelineElements) {
    const playheadElement = timelineElement.querySelector(".playhead");
    playheadElement?.setAttribute("visibility", timelineElement.dataset.source === videoElement.getAttribute("src") ? "visible" : "hidden");
    playheadElement?.setAttribute("transform", `translate(${(100 * videoElement.currentTime) / Number(timelineElement.dataset.duration)})`);
  }
};
