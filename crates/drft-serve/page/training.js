// The Train button, training progress, the held-out scores, and the rows that training skipped.

import { sendRequest } from "./api.js";
import { createElement, getButtonElement, getElement, getElementOfType, setElementText } from "./dom.js";
import { formatCount, formatSpan } from "./format.js";
import { addLabelListener, labelTable } from "./label-store.js";
import { addStatusListener, isTrainedModel, refreshStatus, serverStatus } from "./server-status.js";
import { runExclusiveTask, showToast } from "./toast.js";

/** @typedef {import("./api.js").LabelTableRow} LabelTableRow */

const MIN_TRAINING_LABEL_COUNT = 5;

/** @param {import("./api.js").TrainingStatus | null | undefined} trainingStatus */
function describeTrainingStatus(trainingStatus) {
  if (trainingStatus?.state === "running") return `Training: ${trainingStatus.message || "starting"}`;
  if (trainingStatus?.state === "failed") return `Training failed: ${trainingStatus.error}`;
  if (trainingStatus?.state === "done") {
    const outcomeText = trainingStatus.helped
      ? "helped. Searches now use the new model."
      : "did not help, so the model is unchanged. Add more labels and try again.";
    return `Training on ${formatCount(trainingStatus.labels, "label")} ${outcomeText}`;
  }
  const missingLabelCount = MIN_TRAINING_LABEL_COUNT - labelTable.labels.length;
  if (missingLabelCount > 0) return `Add ${formatCount(missingLabelCount, "more label")} to train. A few dozen labels are recommended.`;
  return "Fine-tunes the search on your videos and sentences. The new model is used only if it scores better.";
}

/** @param {LabelTableRow} skippedRow */
const describeSkippedRow = (skippedRow) =>
  `Line ${skippedRow.line}, “${skippedRow.query}” in ${skippedRow.video} at ${formatSpan(skippedRow)}: ${skippedRow.problem_message}`;

/** @param {LabelTableRow[]} skippedRows */
function renderSkippedRows(skippedRows) {
  const descriptions = skippedRows.map(describeSkippedRow);
  getElement("skipped-labels").hidden = !skippedRows.length;
  setElementText("skipped-label-count", `Training skipped ${formatCount(skippedRows.length, "label")}:`);
  if (getElement("skipped-label-list").textContent !== descriptions.join("")) {
    getElement("skipped-label-list").replaceChildren(...descriptions.map((description) => createElement("li", {}, description)));
  }
}

function renderTrainingStatus() {
  const trainingStatus = serverStatus?.training;
  getElement("training").hidden = isTrainedModel();
  setElementText("training-message", describeTrainingStatus(trainingStatus));
  getElement("training-message").className = trainingStatus?.state === "failed" ? "banner error" : "muted";
  getButtonElement("train").disabled = labelTable.labels.length < MIN_TRAINING_LABEL_COUNT;
  // `ariaDisabled` retains the focus on the button, unlike `disabled`.
  getElement("train").ariaDisabled = String(trainingStatus?.state === "running");
  getElement("training-progress").hidden = trainingStatus?.state !== "running";
  getElement("scores").hidden = trainingStatus?.state !== "done";
  if (trainingStatus?.state === "running") getElementOfType("training-progress", HTMLProgressElement).value = trainingStatus.fraction;
  if (trainingStatus?.state === "done") {
    setElementText("score-before", trainingStatus.before.toFixed(1));
    setElementText("score-after", trainingStatus.after.toFixed(1));
    getElement("scores").classList.toggle("improved", trainingStatus.helped);
  }
  renderSkippedRows(trainingStatus?.skipped_labels ?? []);
}

async function startTraining() {
  if (serverStatus?.training?.state === "running") return;
  await sendRequest("train", {}, { method: "POST" });
  await refreshStatus();
}

export function initTraining() {
  getElement("train").onclick = () => runExclusiveTask(getElement("train"), startTraining);
  addLabelListener(renderTrainingStatus);
  addStatusListener((currentStatus, previousStatus) => {
    renderTrainingStatus();
    const hasFinished = previousStatus?.training?.state === "running" && currentStatus.training?.state !== "running";
    if (hasFinished && getElement("labels").hidden) showToast(describeTrainingStatus(currentStatus.training));
  });
}
