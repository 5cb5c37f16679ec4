// The changes that this tab has made to a model, with what is needed to undo them. They survive a reload.

import { readItem, removeItem, writeItem } from "../ui/tab_storage.js";

const MAX_ENTRY_COUNT = 100;

/**
 * @typedef {object} Change
 * @property {string} key Identifies the change.
 * @property {"update" | "delete" | "settings"} kind
 * @property {string} description
 * @property {number} [rowId]
 * @property {object} before The changed values or settings as they were. For "delete", the whole row.
 * @property {object} [after] The whole row, or the settings, as the change left them.
 */

const getStorageKey = (modelName) => `history:${modelName}`;

/** Discard the history of the model `modelName`, whose row ids no longer refer to the same rows. */
export function clearHistory(modelName) {
  removeItem(getStorageKey(modelName));
}

/** Dispatches "change" when `changes` is replaced. */
export class ChangeHistory extends EventTarget {
  /** @type {Change[]} Newest first. */
  changes;
  #storageKey;

  /** @param {string} modelName */
  constructor(modelName) {
    super();
    this.#storageKey = getStorageKey(modelName);
    this.changes = readItem(this.#storageKey) ?? [];
  }

  /** Record a change that has no `key` yet, and return it with one. */
  add(fields) {
    const change = { ...fields, key: `${Date.now()}-${Math.random()}` };
    this.#save([change, ...this.changes].slice(0, MAX_ENTRY_COUNT));
    return change;
  }

  /** Forget a change that has been undone. */
  remove({ key }) {
    this.#save(this.changes.filter((change) => change.key !== key));
  }

  /** Point the changes of a removed row at the id with which it was restored. */
  replaceRowId(oldRowId, newRowId) {
    this.#save(this.changes.map((change) => (change.rowId === oldRowId ? { ...change, rowId: newRowId } : change)));
  }

  /** Forget all changes, and with them the values of removed rows. */
  clear() {
    this.#save([]);
  }

  #save(changes) {
    this.changes = changes;
    writeItem(this.#storageKey, changes);
    this.dispatchEvent(new Event("change"));
  }
}
