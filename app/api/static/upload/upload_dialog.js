// Uploads a table, and prompts for the options that the server needs.

import { getJson, getModelPath, postFile } from "../api/client.js";
import { clearHistory } from "../rows/history.js";
import {
  createButton,
  createCancelButton,
  createForm,
  createHint,
  createSubmitButton,
  openDialog,
} from "../ui/controls.js";
import { html, setChildren } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { createOptionField, renderCollapsibleOptions } from "../ui/option_fields.js";
import { ProgressBar } from "../ui/progress.js";
import { renderError } from "../ui/status.js";

/** @typedef {{card: object, file: File, fields: object}} Upload A new model, and the request that created it. */

/**
 * Open the dialog.
 * @param {File} file
 * @param {object} options
 * @param {import("../api/schema.js").ApiOptions} options.apiOptions
 * @param {(upload: Upload) => void} options.onUploaded
 * @param {object} [options.fields] The initial form fields.
 * @param {?object} [options.replacedCard] The model version that may be replaced without a confirmation.
 * @param {boolean} [options.promptFirst] Show the options for reading the file before the first attempt.
 */
export function openUploadDialog(
  file,
  { apiOptions, onUploaded, fields = {}, replacedCard = null, promptFirst = false },
) {
  const content = html("div.stack");
  const dialog = openDialog(file.name, content);
  const requestController = new AbortController();
  const { signal } = requestController;
  dialog.addEventListener("close", () => requestController.abort());

  /** Only for polling the progress: the server derives the default name, and may sanitize it further. */
  function getExpectedName() {
    return fields.name || file.name.replace(/\.[^.]*(\.gz)?$/, "");
  }

  /** The permission to replace covers one version of one model, so it lapses with another name. */
  function sendUpload(progress) {
    if (fields.name !== replacedCard?.name || !replacedCard) {
      return postFile("models", file, fields, { signal, progress });
    }
    return postFile("models", file, { ...fields, replace: true }, { signal, progress, version: replacedCard.version });
  }

  async function tryUpload(newFields) {
    fields = { ...fields, ...newFields };
    const progress = new ProgressBar("Reading the table and choosing settings…");
    progress.watchFit(getExpectedName());
    setChildren(content, progress.element, html("div.actions", createCancelButton()));
    try {
      const card = await sendUpload(progress);
      clearHistory(card.name);
      dialog.close();
      onUploaded({ card, file, fields });
    } catch (error) {
      if (!signal.aborted) await handleError(error);
    }
  }

  async function handleError(error) {
    if (error.code !== "model_exists" && !error.isVersionMismatch) {
      return renderPrompt(renderError(error), [error.field], "Try again");
    }
    replacedCard = null;
    const name = error.model ?? fields.name;
    const existingCard = await getJson(getModelPath(name), { signal }).catch(() => null);
    if (existingCard) renderNamePrompt(existingCard, { hasChanged: error.isVersionMismatch });
    else renderPrompt(renderError(error), ["name"], "Try again");
  }

  function renderNamePrompt(existingCard, { hasChanged }) {
    const { name, rows: rowCount } = existingCard;
    const state = hasChanged ? "was changed elsewhere, and now has" : "exists, with";
    const message =
      `The model “${name}” ${state} ${formatCount(rowCount, "row")}. ` +
      "Give another name, or replace that model and its edits.";
    const replaceButton = createButton("Replace it", () => {
      replacedCard = existingCard;
      form.requestSubmit();
    });
    fields = { ...fields, name };
    const form = renderPrompt(renderError({ message }), ["name"], "Use this name", replaceButton);
    const nameInput = form.elements.namedItem("name");
    nameInput.select();
    nameInput.addEventListener("input", () => {
      replaceButton.disabled = nameInput.value !== name;
    });
  }

  /** Show a form with the options `optionNames` first, and return it. */
  function renderPrompt(message, optionNames, submitText, extraButton) {
    const options = [...apiOptions.upload.values()].filter(({ name }) => name !== "replace");
    const mainOptions = options.filter(({ name }) => optionNames.includes(name));
    const otherOptions = options.filter((option) => !mainOptions.includes(option));
    const mainFields = mainOptions.map((option) => createOptionField(option, fields[option.name]));
    const form = createForm(
      "form.stack",
      tryUpload,
      message,
      html(mainFields.length > 1 ? "div.fields" : "div", mainFields),
      renderCollapsibleOptions("More options", otherOptions, fields),
      html("div.actions", createSubmitButton(submitText), extraButton, createCancelButton()),
    );
    setChildren(content, form);
    form.querySelector(mainFields.length > 0 ? "input, select" : "summary").focus();
    return form;
  }

  if (promptFirst) {
    renderPrompt(
      createHint("The file is read again, and replaces the model."),
      [...apiOptions.read.keys(), "match_case"],
      "Upload",
    );
  } else tryUpload({});
}
