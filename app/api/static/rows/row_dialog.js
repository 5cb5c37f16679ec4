// The dialog in which one row is corrected or removed.

import { ConflictError } from "../model/session.js";
import { createCancelButton, createForm, createSubmitButton, createWriteButton, openDialog } from "../ui/controls.js";
import { html, setChildren } from "../ui/dom.js";
import { runWithStatus } from "../ui/status.js";
import { getSchemaSignature } from "../model/card.js";
import { createValueForm } from "../ui/value_form.js";

/** Return the card's columns with the label first, and with the classes as its suggestions. */
function listEditableColumns(card) {
  const labelColumn = card.columns.find(({ role }) => role === "label");
  const otherColumns = card.columns.filter((column) => column !== labelColumn);
  return [{ ...labelColumn, values: Object.keys(card.classes) }, ...otherColumns];
}

/**
 * Fetch the row `rowId`, and open it for editing.
 * @param {import("../model/session.js").ModelSession} session
 * @param {import("./editor.js").ModelEditor} editor
 * @param {number} rowId
 */
export async function openRowDialog(session, editor, rowId) {
  let { card } = session;
  let row = await editor.fetchRow(rowId);
  const changes = new Map();
  const fields = html("div");
  const status = html("div");

  function renderFields() {
    const form = createValueForm(listEditableColumns(card), {
      allowNewCategory: true,
      onChange: (name, value) => changes.set(name, value),
    });
    form.setValues({ ...row.values, ...Object.fromEntries(changes) });
    setChildren(fields, form.element);
  }

  /** After a conflict, show the current row with the user's changes on top. */
  async function reloadRow() {
    row = await editor.fetchRow(rowId);
    if (getSchemaSignature(card) !== getSchemaSignature(session.card)) changes.clear();
    card = session.card;
    renderFields();
  }

  function runWrite(write) {
    return runWithStatus(status, "Saving…", async () => {
      try {
        await write();
      } catch (error) {
        if (error instanceof ConflictError) await reloadRow();
        throw error;
      }
      dialog.close();
    });
  }

  async function saveRow() {
    if (changes.size > 0) await editor.updateRow(card, row, Object.fromEntries(changes));
  }

  renderFields();
  const removeButton = createWriteButton("Remove the row", () => runWrite(() => editor.deleteRow(card, row)), {
    class: "danger",
  });
  const actions = html("div.actions", createSubmitButton("Save"), createCancelButton(), removeButton);
  const dialog = openDialog(
    `Row ${rowId}`,
    createForm("form.stack", () => runWrite(saveRow), fields, status, actions),
  );
}
