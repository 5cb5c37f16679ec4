// The query and the view options of one model. They survive a reload and a new model version.

import { getSchemaSignature } from "../model/card.js";
import { readItem, writeItem } from "../ui/tab_storage.js";
import { buildFilter } from "./filter.js";
import { toClassWeights } from "./threshold.js";

const DEFAULT_FIELDS = {
  /** Values by feature name. */
  query: null,
  /** The id of the row that the query was copied from, until a value changes. */
  sourceRowId: null,
  /** The id of a row that may not vote. */
  excludedRowId: null,
  /** Null stands for the model's k. */
  k: null,
  /** See filter.js. */
  conditions: [],
  coverage: null,
  /** {positiveClass, value}, or null for the model's decision rule. */
  threshold: null,
  viewName: null,
  /** One {name, isLogarithmic} for each axis of the column view. */
  axes: null,
  showRegions: true,
};

/** Has the properties of `DEFAULT_FIELDS`. Dispatches "vote-options" when `updateVoteOptions` is called. */
export class QueryState extends EventTarget {
  #storageKey;

  /** Restore the state of the model of `card`, unless that was saved for other columns. */
  constructor(card) {
    super();
    this.#storageKey = `query:${card.name}`;
    this.schemaSignature = getSchemaSignature(card);
    const savedFields = readItem(this.#storageKey);
    Object.assign(this, DEFAULT_FIELDS, savedFields?.schemaSignature === this.schemaSignature && savedFields);
  }

  /** Whether some rows may not vote. */
  get excludesRows() {
    return this.conditions.length > 0 || this.excludedRowId !== null;
  }

  /** Assign and save the properties of `changes`. */
  update(changes) {
    Object.assign(this, changes);
    writeItem(this.#storageKey, this);
  }

  /** Like `update`, for properties that change the prediction. */
  updateVoteOptions(changes) {
    this.update(changes);
    this.dispatchEvent(new Event("vote-options"));
  }

  /** Return the k in effect for the model of `card`. */
  getK(card) {
    return Math.min(this.k ?? card.settings.k, card.rows);
  }

  /** Return the fields of POST /predict that decide the label. One that is undefined is left out of the JSON. */
  getVoteOptions(card) {
    const k = this.getK(card);
    const { threshold, excludedRowId } = this;
    const hasThreshold = threshold !== null && Object.hasOwn(card.classes, threshold.positiveClass);
    return {
      model: card.name,
      k: k === card.settings.k ? undefined : k,
      filter: buildFilter(this.conditions, card.columns).filter,
      exclude_ids: excludedRowId === null ? undefined : [excludedRowId],
      class_weights: hasThreshold ? toClassWeights(threshold.positiveClass, threshold.value) : undefined,
    };
  }

  /** Return the body of POST /predict for the query. */
  getRequestBody(card) {
    return { ...this.getVoteOptions(card), coverage: this.coverage ?? undefined, points: [this.query] };
  }
}
