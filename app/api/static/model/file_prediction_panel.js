// The panel that scores a file and downloads the result.

import { postFile } from "../api/client.js";
import { chooseFile, createButton, createForm, createHint, createPanel } from "../ui/controls.js";
import { html } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { renderCollapsibleOptions } from "../ui/option_fields.js";
import { ProgressBar } from "../ui/progress.js";
import { renderError, renderSuccess, runWithStatus } from "../ui/status.js";
import { summarizePredictions } from "./prediction_summary.js";

function renderOutcome({ lineCount, errorCount, warningCount, firstError }, link) {
  const lines = formatCount(lineCount, "line");
  if (errorCount === lineCount) {
    const message = `No line was scored, of ${lines}. ${firstError ?? ""}`;
    return [renderError({ message }), createHint("The reason for each line is in ", link, ".")];
  }
  const scoredText = errorCount > 0 ? `${(lineCount - errorCount).toLocaleString("en")} of ${lines}` : lines;
  const warningText = warningCount > 0 ? `, ${warningCount.toLocaleString("en")} with a warning` : "";
  return [
    renderSuccess([`Scored ${scoredText}${warningText}. Downloaded `, link]),
    errorCount > 0 && renderError({ message: `${formatCount(errorCount, "line")} failed. The first: ${firstError}` }),
  ];
}

/** @param {import("./session.js").ModelSession} session */
export function createFilePredictionPanel(session) {
  const status = html("div.stack");
  const readOptions = renderCollapsibleOptions("How the file is read", [...session.apiOptions.read.values()]);
  const retryButton = html("button", { hidden: true }, "Score it again");
  const form = createForm("form", () => lastFile && scoreFile(lastFile), readOptions);
  readOptions.append(retryButton);
  let lastFile = null;
  let downloadUrl = "";
  session.signal.addEventListener("abort", () => URL.revokeObjectURL(downloadUrl));

  function createDownloadLink(file, csvBlob) {
    URL.revokeObjectURL(downloadUrl);
    downloadUrl = URL.createObjectURL(csvBlob);
    const fileName = `${file.name.replace(/\.[^.]*$/, "")}-predictions.csv`;
    return html("a", { href: downloadUrl, download: fileName }, fileName);
  }

  async function requestPredictions(file, progress) {
    const fields = { ...Object.fromEntries(new FormData(form)), model: session.name };
    try {
      return await postFile("predict/file", file, fields, { accept: "text/csv", signal: session.signal, progress });
    } catch (error) {
      if (error.status === 422) readOptions.open = true;
      form.elements.namedItem(error.field ?? "")?.focus();
      throw error;
    }
  }

  function scoreFile(file) {
    lastFile = file;
    retryButton.hidden = false;
    const progress = new ProgressBar("Scoring…");
    return runWithStatus(status, progress.element, async () => {
      const csvBlob = await requestPredictions(file, progress);
      const summary = await summarizePredictions(csvBlob);
      const link = createDownloadLink(file, csvBlob);
      if (summary.errorCount < summary.lineCount) link.click();
      if (summary.errorCount > 0) readOptions.open = true;
      return renderOutcome(summary, link);
    });
  }

  function handleDrop(event) {
    // The page's own drop handler then knows that this file is not a new model.
    event.preventDefault();
    if (event.dataTransfer.files.length > 0) scoreFile(event.dataTransfer.files[0]);
  }

  const chooseButton = createButton("Choose a file to score", () => chooseFile(scoreFile), { class: "primary" });
  return createPanel(
    "file-prediction",
    "Score a file",
    createHint("Each line comes back with its prediction and neighbours, under the saved settings."),
    html("div.drop-zone", { ondrop: handleDrop }, chooseButton, createHint("or drop it here")),
    status,
    form,
  );
}
