// Tracks the current version of the open model, and makes every write conditional on it.

import { getJson, getModelPath } from "../api/client.js";
import { coalesceCalls } from "../api/coalescing.js";
import { createLabelStyles } from "../ui/label_styles.js";
import { countValuesPerRow, getFitSignature } from "./card.js";

const MAX_SAMPLE_ROWS = 4000;
const MAX_SAMPLE_VALUES = 400_000;
const MAX_WRITE_ATTEMPTS = 4;

/**
 * @typedef {object} Snapshot One version of a model.
 * @property {object} card
 * @property {{id: number, values: object}[]} rows A random sample of the labeled rows.
 * @property {import("../ui/label_styles.js").LabelStyles} labelStyles
 * @property {AbortSignal} signal Aborted when a newer snapshot replaces this one, or the page closes.
 */

/** A write was not applied, because another client changed the data that it was based on. */
export class ConflictError extends Error {
  /** @param {string} [subject] What changed. */
  constructor(subject = "This model") {
    super(
      `${subject} was changed elsewhere, so nothing was saved. ` +
        "The page now shows the current state. Check it, and try again.",
    );
  }
}

/** The connection between the page and one model. */
export class ModelSession {
  /** @type {Snapshot} */
  snapshot;
  #snapshotController = new AbortController();
  #events = new EventTarget();
  #onDeleted;

  /**
   * @param {string} name
   * @param {object} options
   * @param {import("../api/schema.js").ApiOptions} options.apiOptions
   * @param {AbortSignal} options.signal Aborted when the page closes.
   * @param {() => void} options.onDeleted Called when the model is found not to exist.
   */
  constructor(name, { apiOptions, signal, onDeleted }) {
    this.name = name;
    this.path = getModelPath(name);
    this.apiOptions = apiOptions;
    this.signal = signal;
    this.#onDeleted = onDeleted;
  }

  get card() {
    return this.snapshot.card;
  }

  /** Call `listener` with the current snapshot, and with each later one until `signal` is aborted. */
  subscribe(listener, signal = this.signal) {
    this.#events.addEventListener("change", () => listener(this.snapshot), { signal });
    listener(this.snapshot);
  }

  /** Load the model, and notify the subscribers if its version has changed. */
  refresh = coalesceCalls(() => this.#loadSnapshot());

  /** Refresh, ignoring a failure. The version poll repeats a failed refresh. */
  async tryRefresh() {
    await this.refresh().catch(() => {});
  }

  /** Return whether a response of `version` has the columns, scales and settings that `card` describes. */
  async matchesFit(card, version) {
    return version === card.version || getFitSignature(await this.#fetchCard()) === getFitSignature(card);
  }

  /**
   * Run a conditional write, and refresh. After a 412, the write is repeated if only rows have changed since.
   * @param {object} card The card on which the user based the change.
   * @param {(version: number) => Promise<*>} sendWrite Sends the request with `version` as If-Match.
   * @returns {Promise<*>} The result of `sendWrite`.
   * @throws {ConflictError} If the model was refitted or replaced in the meantime.
   */
  async write(card, sendWrite) {
    let version = card.version;
    try {
      for (let attempt = 0; attempt < MAX_WRITE_ATTEMPTS; attempt++) {
        try {
          return await sendWrite(version);
        } catch (error) {
          if (!error.isVersionMismatch) throw error;
        }
        const currentCard = await this.#fetchCard();
        if (getFitSignature(currentCard) !== getFitSignature(card)) break;
        version = currentCard.version;
      }
      throw new ConflictError();
    } finally {
      await this.tryRefresh();
    }
  }

  async #loadSnapshot() {
    const card = await this.#fetchCard();
    if (card.version === this.snapshot?.card.version) return;
    const sampleSize = Math.min(MAX_SAMPLE_ROWS, Math.ceil(MAX_SAMPLE_VALUES / countValuesPerRow(card)));
    const sample = await getJson(`${this.path}/sample?size=${sampleSize}`, { signal: this.signal });
    // The model may have been replaced between the two requests.
    if (await this.matchesFit(card, sample.version)) this.#publishSnapshot(card, sample.rows);
    else await this.#loadSnapshot();
  }

  async #fetchCard() {
    try {
      return await getJson(this.path, { signal: this.signal });
    } catch (error) {
      if (error.code === "unknown_model") this.#onDeleted();
      throw error;
    }
  }

  #publishSnapshot(card, sampleRows) {
    this.#snapshotController.abort();
    this.#snapshotController = new AbortController();
    const rows = sampleRows.filter(({ values }) => values[card.label] !== null);
    const signal = AbortSignal.any([this.signal, this.#snapshotController.signal]);
    this.snapshot = { card, rows, labelStyles: createLabelStyles(card, rows), signal };
    this.#events.dispatchEvent(new Event("change"));
  }
}
