// The dialog that changes the label and the measured columns. The server keeps the rows, their ids and their edits.

import { sendJson } from "../api/client.js";
import {
  createCancelButton,
  createField,
  createForm,
  createHint,
  createSelect,
  createSubmitButton,
  openDialog,
} from "../ui/controls.js";
import { html, setChildren } from "../ui/dom.js";
import { FormDraft } from "../ui/form_draft.js";
import { createOptionField } from "../ui/option_fields.js";
import { ProgressBar } from "../ui/progress.js";
import { runWithStatus } from "../ui/status.js";
import { buildColumnOptions, getColumnUsage, USAGE_TITLES } from "./column_options.js";
import { ConflictError } from "./session.js";

const INFERRED_TYPE_TITLES = { date: "Date", vector: "Vector" };
const getControlName = (columnName) => `column:${columnName}`;

/** @param {import("./session.js").ModelSession} session */
export function openColumnsDialog(session) {
  const fields = html("div.stack", { onchange: disableLabelUsage });
  const draft = new FormDraft(fields);
  const status = html("div");
  const requestController = new AbortController();
  let card;

  function renderUsageField(column) {
    const inferredTitle = INFERRED_TYPE_TITLES[column.type] ?? "Detect (such as a date)";
    const choices = [["", inferredTitle], ...Object.entries(USAGE_TITLES)];
    return createField(
      column.name,
      createSelect(choices, getColumnUsage(column), { name: getControlName(column.name) }),
    );
  }

  function renderFields() {
    card = session.card;
    const columnNames = card.columns.map(({ name }) => name);
    const labelField = createField("Label column", createSelect(columnNames, card.label, { name: "label" }));
    setChildren(
      fields,
      html("div.fields", labelField, createOptionField(session.apiOptions.upload.get("task"))),
      html("h3", "Measure each column as"),
      html("div.fields", card.columns.map(renderUsageField)),
    );
    draft.restore();
    disableLabelUsage();
  }

  function disableLabelUsage() {
    const labelControlName = getControlName(fields.querySelector("[name=label]").value);
    for (const select of fields.querySelectorAll("select")) select.disabled = select.name === labelControlName;
  }

  function saveColumns(values) {
    const usageByName = new Map(card.columns.map(({ name }) => [name, values[getControlName(name)]]));
    const body = buildColumnOptions(card, { label: values.label, task: values.task, usageByName });
    const progress = new ProgressBar("Refitting…");
    progress.watchFit(session.name);
    const { signal } = requestController;
    return runWithStatus(status, progress.element, async () => {
      try {
        await session.write(card, (version) => sendJson("PATCH", session.path, body, { signal, version }));
      } catch (error) {
        if (error instanceof ConflictError) renderFields();
        throw error;
      }
      dialog.close();
    });
  }

  renderFields();
  const hint = createHint("The model is refitted on its stored rows. Every row keeps its number and its edits.");
  const actions = html("div.actions", createSubmitButton("Apply"), createCancelButton());
  const dialog = openDialog("Change columns", createForm("form.stack", saveColumns, fields, hint, status, actions));
  dialog.addEventListener("close", () => requestController.abort());
}
