// Playback control: playing a span, seeking, and stepping by frames.

import { getElement, getElementOfType, setElementText } from "./dom.js";
import { clampValue, formatError, formatTimestamp } from "./format.js";
import { SegmentStream } from "./segment-stream.js";

/** @typedef {import("./api.js").PlayableVideo} PlayableVideo */

const DEFAULT_FRAME_RATE = 30;
/** The offset of a seek target from its frame's start, because rounding could otherwise select the previous frame. */
const SEEK_OFFSET_SECONDS = 0.001;
const RENDER_EVENT_NAMES = ["play", "pause", "timeupdate", "seeking", "seeked", "loadeddata", "canplay"];

const videoElement = getElementOfType("video", HTMLVideoElement);

/** @type {PlayableVideo | null} */
export let currentVideo = null;
/** @type {SegmentStream | null} */
let segmentStream = null;
/** The end of the span that is playing. */
let stopTime = Infinity;
let animationFrameId = 0;
/** @type {(time: number) => void} */
let timeListener = () => {};

/** Returns the duration of one frame in seconds. */
export const getFrameDuration = () => 1 / (currentVideo?.rate ?? DEFAULT_FRAME_RATE);

/** Returns the start time of the displayed frame. */
export const getFrameTime = () => Math.floor(videoElement.currentTime / getFrameDuration() + 0.001) * getFrameDuration();

export const hasPlaybackError = () => !getElement("player-error").hidden;

/** @param {unknown} error */
export function showPlaybackError(error) {
  setElementText("player-error-text", `This video cannot be played. ${formatError(error)}`);
  getElement("player-error").hidden = false;
  getElement("buffering").hidden = true;
}

export function unloadVideo() {
  segmentStream?.close();
  segmentStream = null;
  currentVideo = null;
  getElement("player-error").hidden = true;
  getElement("buffering").hidden = false;
  getElement("video-warning").hidden = true;
}

/** Starts a new stream of `video`, and closes the current stream. @param {PlayableVideo} video */
export function loadVideo(video) {
  unloadVideo();
  if (!window.MediaSource?.isTypeSupported(video.mime)) throw new Error("This browser does not support H.264 streaming.");
  currentVideo = video;
  setElementText("video-warning", video.warnings.join("\n"));
  getElement("video-warning").hidden = !video.warnings.length;
  segmentStream = new SegmentStream(videoElement, video, showPlaybackError);
}

/** @param {number} targetTime */
export function seekPlayheadToTime(targetTime) {
  if (!currentVideo) return;
  stopTime = Infinity;
  videoElement.currentTime = clampValue(targetTime, 0, currentVideo.duration - getFrameDuration()) + SEEK_OFFSET_SECONDS;
  updatePlayer();
}

/** @param {number} targetTime */
export function pausePlaybackAtTime(targetTime) {
  videoElement.pause();
  seekPlayheadToTime(targetTime);
}

/** @param {number} offsetSeconds */
export const stepPlayhead = (offsetSeconds) => pausePlaybackAtTime(getFrameTime() + offsetSeconds);

function startPlayback() {
  // The autoplay policy can reject playback before the first click. The video then remains paused.
  videoElement.play().catch(() => {});
}

/** @param {import("./api.js").Span} span */
export function playSpan({ start, end }) {
  seekPlayheadToTime(start);
  stopTime = end;
  startPlayback();
}

export function togglePlayback() {
  if (videoElement.paused) startPlayback();
  else videoElement.pause();
}

function updatePlayer() {
  if (!currentVideo) return;
  if (videoElement.currentTime >= stopTime - getFrameDuration() / 2) return pausePlaybackAtTime(stopTime - getFrameDuration());
  const { paused: isPaused, readyState } = videoElement;
  const requiredReadyState = isPaused ? videoElement.HAVE_CURRENT_DATA : videoElement.HAVE_FUTURE_DATA;
  setElementText("play", isPaused ? "Play" : "Pause");
  setElementText("current-time", `${formatTimestamp(getFrameTime(), 2)} / ${formatTimestamp(currentVideo.duration, 0)}`);
  getElement("buffering").hidden = hasPlaybackError() || readyState >= requiredReadyState;
  timeListener(getFrameTime());
  // `timeupdate` can fire at only 4 Hz, which is less than the frame rate.
  cancelAnimationFrame(animationFrameId);
  if (!isPaused) animationFrameId = requestAnimationFrame(updatePlayer);
}

/** @param {(time: number) => void} onTimeChange Is called with the playhead's time whenever it moves. */
export function initPlayer(onTimeChange) {
  timeListener = onTimeChange;
  for (const eventName of RENDER_EVENT_NAMES) videoElement.addEventListener(eventName, updatePlayer);
  videoElement.onclick = togglePlayback;
  getElement("play").onclick = togglePlayback;
  getElement("step-back").onclick = () => stepPlayhead(-getFrameDuration());
  getElement("step-forward").onclick = () => stepPlayhead(getFrameDuration());
  getElement("mute").onclick = () => {
    videoElement.muted = !videoElement.muted;
    setElementText("mute", videoElement.muted ? "Unmute" : "Mute");
  };
}
