// Applies undoable changes to a model, and reports each in a notification.

import { callApi, getJson, sendJson } from "../api/client.js";
import { formatOptionValue } from "../api/schema.js";
import { getSavedOption } from "../model/card.js";
import { ConflictError } from "../model/session.js";
import { createButton, createWriteButton } from "../ui/controls.js";
import { html, setChildren } from "../ui/dom.js";
import { formatCell } from "../ui/format.js";
import { renderError, renderLoading, renderSuccess } from "../ui/status.js";
import { ChangeHistory } from "./history.js";

/** Values are compared as text, because a column's type may have changed since they were read. */
function containsValues(actualValues, expectedValues) {
  return Object.entries(expectedValues).every(
    ([name, value]) => formatOptionValue(actualValues[name]) === formatOptionValue(value),
  );
}

function pickValues(values, names) {
  return Object.fromEntries(names.map((name) => [name, values[name]]));
}

function getSavedOptions(card, names) {
  return Object.fromEntries(names.map((name) => [name, getSavedOption(card, name)]));
}

function describeUpdate(card, rowId, changes) {
  const names = Object.keys(changes);
  if (names.length === 1 && names[0] === card.label) {
    return `Row ${rowId} is now labelled ${formatCell(changes[card.label])}.`;
  }
  return `Row ${rowId} has a new ${names.join(", ")}.`;
}

/** Every method that writes throws `ConflictError` if the data is no longer as the user saw it. */
export class ModelEditor {
  /** Shows the result of the latest change. */
  notification = html("div.notification");
  #session;

  /** @param {import("../model/session.js").ModelSession} session */
  constructor(session) {
    this.#session = session;
    this.history = new ChangeHistory(session.name);
  }

  /** Return the stored row `rowId`, as {id, values}. */
  fetchRow(rowId) {
    return getJson(this.#getRowPath(rowId));
  }

  /**
   * Correct a row.
   * @param {object} card The card that was displayed.
   * @param {{id: number, values: object}} row The values that were displayed, which may be a subset.
   * @param {object} changes New values by column name.
   */
  async updateRow(card, row, changes) {
    const { before, after } = await this.#patchRow(card, row, changes);
    const description = describeUpdate(card, row.id, changes);
    this.#record({
      kind: "update",
      description,
      rowId: row.id,
      before: pickValues(before, Object.keys(changes)),
      after,
    });
  }

  /** Remove a row. The parameters are as in `updateRow`. */
  async deleteRow(card, row) {
    const before = await this.#session.write(card, async (version) => {
      const values = await this.#fetchUnchangedValues(row);
      await callApi("DELETE", this.#getRowPath(row.id), { version });
      return values;
    });
    this.#record({ kind: "delete", description: `Row ${row.id} was removed.`, rowId: row.id, before });
  }

  /** Save `settings` with the model of `card`, and refit it. */
  async updateSettings(card, settings) {
    const newCard = await this.#patchSettings(card, settings);
    const before = getSavedOptions(card, Object.keys(settings));
    const after = getSavedOptions(newCard, Object.keys(settings));
    const changedEntries = Object.entries(after).filter(([name, value]) => !containsValues(before, { [name]: value }));
    if (changedEntries.length === 0) return;
    const summary = changedEntries.map(([name, value]) => `${name} = ${formatOptionValue(value) || "unset"}`);
    this.#record({ kind: "settings", description: `Settings saved: ${summary.join(", ")}.`, before, after });
  }

  /** Run `operation`, and show its progress and any error in the notification. */
  async runWithNotification(loadingText, operation) {
    const loading = renderLoading(loadingText);
    setChildren(this.notification, loading);
    try {
      await operation();
      loading.remove();
    } catch (error) {
      const message = renderError(error);
      message.append(this.#createDismissButton());
      setChildren(this.notification, message);
    }
  }

  /** Create a button that undoes `change`. If that fails, the change stays in the history. */
  createUndoButton({ key }, attributes) {
    const undoChange = async () => {
      const change = this.history.changes.find((candidate) => candidate.key === key);
      if (!change) return;
      const message = await this.#revertChange(change);
      this.history.remove(change);
      setChildren(this.notification, renderSuccess(message, this.#createDismissButton()));
    };
    return createWriteButton("Undo", () => this.runWithNotification("Undoing…", undoChange), attributes);
  }

  /** Apply the inverse of `change`, and return a description of the result. */
  async #revertChange({ kind, rowId, before, after }) {
    const { card, path } = this.#session;
    if (kind === "update") {
      await this.#patchRow(card, { id: rowId, values: after }, before);
      return describeUpdate(card, rowId, before);
    }
    if (kind === "delete") {
      const { ids } = await this.#session.write(card, (version) =>
        sendJson("POST", `${path}/rows`, { rows: [before] }, { version }),
      );
      this.history.replaceRowId(rowId, ids[0]);
      return `Row ${rowId} is restored, as row ${ids[0]}.`;
    }
    if (!containsValues(getSavedOptions(card, Object.keys(after)), after)) {
      throw new Error("The settings have changed again since, so this cannot be undone.");
    }
    await this.#patchSettings(card, before);
    return "The previous settings are restored.";
  }

  #patchSettings(card, settings) {
    return this.#session.write(card, (version) => sendJson("PATCH", this.#session.path, settings, { version }));
  }

  /** Return the whole row `before` and `after` the write. */
  async #patchRow(card, row, changes) {
    const before = await this.#session.write(card, async (version) => {
      const values = await this.#fetchUnchangedValues(row);
      await sendJson("PATCH", this.#getRowPath(row.id), changes, { version });
      return values;
    });
    // The server normalizes values, such as dates and the case of a category.
    const storedRow = await this.fetchRow(row.id).catch(() => null);
    return { before, after: storedRow?.values ?? { ...before, ...changes } };
  }

  async #fetchUnchangedValues({ id, values: expectedValues }) {
    const { values } = await this.fetchRow(id);
    if (!containsValues(values, expectedValues)) throw new ConflictError(`Row ${id}`);
    return values;
  }

  #record(fields) {
    const change = this.history.add(fields);
    setChildren(
      this.notification,
      renderSuccess(change.description, this.createUndoButton(change), this.#createDismissButton()),
    );
  }

  #createDismissButton() {
    return createButton("×", () => setChildren(this.notification), { "aria-label": "Dismiss" });
  }

  #getRowPath(rowId) {
    return `${this.#session.path}/rows/${rowId}`;
  }
}
