// Streams segments that the server transcodes on demand into a <video> through Media Source Extensions.

import { sendRequest } from "./api.js";

/** The number of segments to prefetch after the playhead's segment. Each runs one ffmpeg process on the server. */
const PREFETCH_SEGMENT_COUNT = 2;
/** The maximum index distance from the playhead's segment beyond which a segment is evicted. */
const MAX_SEGMENT_DISTANCE = 8;

/** @param {SourceBuffer} sourceBuffer */
const waitForBufferUpdate = (sourceBuffer) => new Promise((resolve) => sourceBuffer.addEventListener("updateend", resolve, { once: true }));

export class SegmentStream {
  #mediaSource = new MediaSource();
  #closeAbortController = new AbortController();
  /** @type {Set<number>} */
  #bufferedSegmentIndices = new Set();
  /** @type {{segmentIndex: number, abortController: AbortController} | null} */
  #pendingRequest = null;
  /** @type {SourceBuffer | null} */
  #sourceBuffer = null;
  #isFillingBuffer = false;
  #videoElement;
  #video;
  #onError;
  #lastSegmentIndex;

  /** @param {HTMLVideoElement} videoElement @param {import("./api.js").PlayableVideo} video @param {(error: unknown) => void} onError */
  constructor(videoElement, video, onError) {
    this.#videoElement = videoElement;
    this.#video = video;
    this.#onError = onError;
    // A remainder shorter than one frame would be an empty segment.
    this.#lastSegmentIndex = Math.max(0, Math.floor((video.duration - 0.999 / video.rate) / video.segment_seconds));
    const { signal } = this.#closeAbortController;
    const handleSourceOpen = () => {
      URL.revokeObjectURL(videoElement.src);
      this.#mediaSource.duration = video.duration;
      this.#sourceBuffer = this.#mediaSource.addSourceBuffer(video.mime);
      this.#fillBuffer();
    };
    this.#mediaSource.addEventListener("sourceopen", handleSourceOpen, { once: true, signal });
    videoElement.addEventListener("seeking", () => this.#handleSeek(), { signal });
    videoElement.addEventListener("timeupdate", () => this.#fillBuffer(), { signal });
    videoElement.addEventListener("waiting", () => this.#fillBuffer(), { signal });
    videoElement.addEventListener(
      "error",
      () => onError(new Error(`The browser could not decode a segment: ${videoElement.error?.message}`)),
      { signal },
    );
    videoElement.src = URL.createObjectURL(this.#mediaSource);
  }

  close() {
    this.#closeAbortController.abort();
    this.#pendingRequest?.abortController.abort();
    this.#videoElement.removeAttribute("src");
    this.#videoElement.load();
  }

  get #isClosed() {
    return this.#closeAbortController.signal.aborted;
  }

  /** Returns the index of the playhead's segment. Before any segment has loaded, `currentTime` is the requested start time. */
  #getCurrentSegmentIndex() {
    return Math.min(this.#lastSegmentIndex, Math.floor(this.#videoElement.currentTime / this.#video.segment_seconds));
  }

  /** Returns the index of the first unbuffered segment in the prefetch range, or null if there is none. */
  #findNextMissingSegmentIndex() {
    const lastPrefetchIndex = Math.min(this.#getCurrentSegmentIndex() + PREFETCH_SEGMENT_COUNT, this.#lastSegmentIndex);
    for (let segmentIndex = this.#getCurrentSegmentIndex(); segmentIndex <= lastPrefetchIndex; segmentIndex++) {
      if (!this.#bufferedSegmentIndices.has(segmentIndex)) return segmentIndex;
    }
    return null;
  }

  get #isPlayheadBuffered() {
    const { buffered: bufferedRanges, currentTime } = this.#videoElement;
    for (let rangeIndex = 0; rangeIndex < bufferedRanges.length; rangeIndex++) {
      if (bufferedRanges.start(rangeIndex) <= currentTime && currentTime <= bufferedRanges.end(rangeIndex)) return true;
    }
    return false;
  }

  #handleSeek() {
    // The browser can evict a segment under memory pressure.
    if (!this.#isPlayheadBuffered) this.#bufferedSegmentIndices.delete(this.#getCurrentSegmentIndex());
    if (this.#pendingRequest?.segmentIndex !== this.#findNextMissingSegmentIndex()) this.#pendingRequest?.abortController.abort();
    this.#fillBuffer();
  }

  async #fillBuffer() {
    const sourceBuffer = this.#sourceBuffer;
    if (!sourceBuffer || this.#isFillingBuffer || this.#isClosed) return;
    this.#isFillingBuffer = true;
    try {
      for (
        let segmentIndex = this.#findNextMissingSegmentIndex();
        segmentIndex !== null && !this.#isClosed;
        segmentIndex = this.#findNextMissingSegmentIndex()
      ) {
        const segmentBytes = await this.#fetchSegment(segmentIndex);
        if (!segmentBytes) continue;
        await this.#evictDistantSegments(sourceBuffer);
        await this.#appendSegment(sourceBuffer, segmentIndex, segmentBytes);
      }
      // The decoder does not output the last frames until the end of the stream is signaled.
      const isLastSegmentBuffered = this.#getCurrentSegmentIndex() + PREFETCH_SEGMENT_COUNT >= this.#lastSegmentIndex;
      if (isLastSegmentBuffered && this.#mediaSource.readyState === "open") this.#mediaSource.endOfStream();
    } catch (error) {
      if (!this.#isClosed) this.#onError(error);
      this.#closeAbortController.abort();
    } finally {
      this.#isFillingBuffer = false;
    }
  }

  /** Returns the bytes of the segment `segmentIndex`, or null if a seek aborted the request. @param {number} segmentIndex */
  async #fetchSegment(segmentIndex) {
    const abortController = new AbortController();
    this.#pendingRequest = { segmentIndex, abortController };
    try {
      const response = await sendRequest("segment", { id: this.#video.id, index: segmentIndex }, { signal: abortController.signal });
      return await response.arrayBuffer();
    } catch (error) {
      if (abortController.signal.aborted) return null;
      throw error;
    } finally {
      this.#pendingRequest = null;
    }
  }

  /** @param {SourceBuffer} sourceBuffer @param {number} segmentIndex @param {ArrayBuffer} segmentBytes */
  async #appendSegment(sourceBuffer, segmentIndex, segmentBytes) {
    const segmentStartTime = segmentIndex * this.#video.segment_seconds;
    sourceBuffer.timestampOffset = segmentStartTime;
    // AAC pads both ends of a segment, and the padding must not overwrite adjacent segments. The 1 ms margins absorb rounding errors.
    sourceBuffer.appendWindowEnd = Infinity;
    sourceBuffer.appendWindowStart = Math.max(0, segmentStartTime - 0.001);
    sourceBuffer.appendWindowEnd = segmentStartTime + this.#video.segment_seconds + 0.001;
    sourceBuffer.appendBuffer(segmentBytes);
    await waitForBufferUpdate(sourceBuffer);
    this.#bufferedSegmentIndices.add(segmentIndex);
    // A seek to just before a buffered segment shows that segment's first frame, so repeat the seek now that its target is buffered.
    const { paused: isPaused, seeking: isSeeking, currentTime } = this.#videoElement;
    if (segmentIndex === this.#getCurrentSegmentIndex() && isPaused && !isSeeking && this.#isPlayheadBuffered)
      this.#videoElement.currentTime = currentTime;
  }

  /** @param {SourceBuffer} sourceBuffer */
  async #evictDistantSegments(sourceBuffer) {
    for (const segmentIndex of this.#bufferedSegmentIndices) {
      if (Math.abs(segmentIndex - this.#getCurrentSegmentIndex()) <= MAX_SEGMENT_DISTANCE) continue;
      this.#bufferedSegmentIndices.delete(segmentIndex);
      // Stop before the next segment's keyframe, because removing it also removes the frames that depend on it.
      sourceBuffer.remove(segmentIndex * this.#video.segment_seconds, (segmentIndex + 1) * this.#video.segment_seconds - 0.002);
      await waitForBufferUpdate(sourceBuffer);
    }
  }
}
