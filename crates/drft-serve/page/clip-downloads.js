// The queue of clip downloads. Requests are sequential, because browsers limit the connections per host, which playback also uses.

import { saveResponseAsFile, sendRequest } from "./api.js";
import { setElementText } from "./dom.js";
import { formatCount, formatError } from "./format.js";
import { showToast } from "./toast.js";

/** The keys of the clips that are queued or being encoded. @type {Set<string>} */
const pendingClipKeys = new Set();
let downloadQueue = Promise.resolve();

function renderClipStatus() {
  setElementText("clip-status", pendingClipKeys.size ? `Encoding ${formatCount(pendingClipKeys.size, "clip")}…` : "");
}

/**
 * Queues a download of `span`, unless the same clip is pending.
 * @param {import("./api.js").Video} video
 * @param {import("./api.js").Span} span
 */
export function enqueueClipDownload(video, { start, end }) {
  const clipKey = JSON.stringify([video.id, start, end]);
  if (pendingClipKeys.has(clipKey)) return;
  pendingClipKeys.add(clipKey);
  renderClipStatus();
  const fileStem = video.name.replace(/^.*\/|\.[^.]*$/g, "");
  const fileName = `${fileStem}_${start.toFixed(1)}-${end.toFixed(1)}.mp4`;
  downloadQueue = downloadQueue.then(async () => {
    try {
      await saveResponseAsFile(await sendRequest("clip", { id: video.id, start, end }), fileName);
    } catch (error) {
      showToast(`${fileName} could not be downloaded: ${formatError(error)}`);
    }
    pendingClipKeys.delete(clipKey);
    renderClipStatus();
  });
}
