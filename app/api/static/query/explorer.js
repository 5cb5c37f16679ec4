// Keeps the query, the plot, the prediction and the neighbors consistent with each other and with the model.

import { sendJson } from "../api/client.js";
import { coalesceCalls } from "../api/coalescing.js";
import { PlotPanel } from "../plot/plot_panel.js";
import { createButton, createHint, createPanel } from "../ui/controls.js";
import { html, setChildren, updateChildren } from "../ui/dom.js";
import { formatNumber } from "../ui/format.js";
import { renderError, renderLoading } from "../ui/status.js";
import { KControl } from "./k_control.js";
import { renderNeighborTable } from "./neighbor_table.js";
import { renderVotes, renderWarnings } from "./prediction.js";
import { QueryPanel } from "./query_panel.js";

// A prediction that is pending for longer marks the displayed one as stale. A drag does not flicker below this delay.
const STALE_DELAY_MS = 400;

/** The interactive part of the page, for the versions of a model that have the same columns. */
export class Explorer {
  #session;
  #state;
  #onRowEdit;
  #plotPanel;
  #queryPanel;
  #kControl;
  #predictedLabel = html("div.predicted-label", { role: "status" }, renderLoading("Searching…"));
  #votes = html("div.votes");
  #messages = html("div.messages");
  #neighbors = html("div");
  #requestController = new AbortController();
  #signal;

  /**
   * @param {import("../model/session.js").ModelSession} session
   * @param {import("./query_state.js").QueryState} state
   * @param {object} options
   * @param {AbortSignal} options.signal Aborted when this explorer is discarded.
   * @param {(id: number) => void} options.onRowEdit
   * @param {(settings: object) => Promise<void>} options.onSettingsChange
   */
  constructor(session, state, { signal, onRowEdit, onSettingsChange }) {
    this.#session = session;
    this.#state = state;
    this.#signal = signal;
    this.#onRowEdit = onRowEdit;
    const onQueryChange = (values) => this.#changeQuery(values);
    const onRowSelect = (row) => this.setQueryFromRow(row);
    this.#plotPanel = new PlotPanel({
      modelPath: session.path,
      state,
      signal,
      onQueryChange,
      onRowSelect,
      onSettingsChange,
    });
    this.#queryPanel = new QueryPanel(session, state, {
      onQueryChange,
      onNearestRow: () => onRowSelect(this.#plotPanel.findNearestRow()),
      onRandomRow: () => onRowSelect(session.snapshot.rows[Math.floor(Math.random() * session.snapshot.rows.length)]),
    });
    this.#kControl = new KControl((k) => state.updateVoteOptions({ k }));
    state.addEventListener("vote-options", () => this.#update(), { signal });

    const staleNotice = html(
      "div.stale-notice",
      renderLoading("Waiting for the server…"),
      createButton("Send again", () => this.#retry()),
    );
    const title = ["Predicted ", html("bdi", session.card.label)];
    const predictionPanel = createPanel(
      "prediction",
      title,
      this.#predictedLabel,
      this.#votes,
      this.#kControl.element,
      this.#messages,
      staleNotice,
    );
    this.element = html(
      "div.explorer",
      this.#plotPanel.element,
      html("div.sidebar", predictionPanel, this.#queryPanel.element),
      createPanel("neighbors", "Nearest rows", this.#neighbors),
    );
  }

  /** Show another version of the model. */
  setSnapshot(snapshot) {
    if (!this.#state.query) {
      const completeRow = snapshot.rows.find(({ values }) =>
        snapshot.card.features.every((name) => values[name] !== null),
      );
      this.#state.update(this.#copyRow(completeRow ?? snapshot.rows[0]));
    }
    this.#plotPanel.setSnapshot(snapshot);
    this.#update();
  }

  /** Copy the feature values of `row`, which is {id, values}. With `excludeRow`, that row does not vote. */
  setQueryFromRow(row, { excludeRow = false } = {}) {
    if (!row) return;

    this.#state.updateVoteOptions({ ...this.#copyRow(row), excludedRowId: excludeRow ? row.id : null });
  }

  #copyRow({ id, values }) {
    return {
      query: Object.fromEntries(this.#session.card.features.map((name) => [name, values[name]])),
      sourceRowId: id,
    };
  }

  #changeQuery(values) {
    this.#state.updateVoteOptions({
      query: { ...this.#state.query, ...values },
      sourceRowId: null,
      excludedRowId: null,
    });
  }

  #update() {
    const { card } = this.#session;
    this.#kControl.update(card, this.#state.getK(card));
    this.#queryPanel.update();
    this.#plotPanel.updateQuery();
    this.#updatePrediction();
  }

  #retry() {
    this.#requestController.abort();
    this.#plotPanel.retry();
    this.#updatePrediction();
  }

  #updatePrediction = coalesceCalls(async () => {
    if (this.#signal.aborted) return;
    const { snapshot } = this.#session;
    this.#requestController = new AbortController();
    const signal = AbortSignal.any([snapshot.signal, this.#requestController.signal]);
    const body = { ...this.#state.getRequestBody(snapshot.card), detail: "columns" };
    const staleTimer = setTimeout(() => this.element.classList.add("stale"), STALE_DELAY_MS);
    try {
      const { version, predictions } = await sendJson("POST", "predict", body, { signal });
      // A prediction of another fit would be drawn with the wrong label, scales or contour.
      if (await this.#session.matchesFit(snapshot.card, version)) {
        signal.throwIfAborted();
        this.#renderPrediction(snapshot, body, predictions[0]);
      } else {
        await this.#session.refresh();
      }
    } catch (error) {
      if (!signal.aborted) this.#renderFailure(error);
    } finally {
      clearTimeout(staleTimer);
    }
  });

  #renderPrediction(snapshot, body, prediction) {
    const [query] = body.points;
    const badge = snapshot.labelStyles.renderBadge(prediction.label);
    // Screen readers announce each replacement of a status element.
    if (!badge.isEqualNode(this.#predictedLabel.firstChild)) setChildren(this.#predictedLabel, badge);
    setChildren(this.#votes, renderVotes(snapshot, prediction, body.coverage));
    setChildren(this.#messages, this.#renderDecisionRule(snapshot.card, body), renderWarnings(prediction));
    updateChildren(this.#neighbors, renderNeighborTable(snapshot, query, prediction.neighbors, this.#onRowEdit));
    this.#plotPanel.setResult({ query, prediction });
    this.element.classList.remove("stale");
  }

  /** Say why the label may not be the most probable class. */
  #renderDecisionRule(card, body) {
    const { threshold } = this.#state;
    if (!body.class_weights || !threshold) {
      return card.options.class_weights && createHint("The model's class weights also decide the label.");
    }
    const resetButton = createButton("Reset the threshold", () => this.#state.updateVoteOptions({ threshold: null }), {
      class: "link",
    });
    return createHint(
      html("bdi", threshold.positiveClass),
      ` is predicted above a probability of ${formatNumber(threshold.value)}. `,
      resetButton,
    );
  }

  #renderFailure(error) {
    for (const element of [this.#predictedLabel, this.#votes, this.#neighbors]) setChildren(element);
    setChildren(
      this.#messages,
      renderError(error, () => this.#retry()),
    );
    this.#plotPanel.setResult(null);
    this.element.classList.remove("stale");
    // The model may have been replaced or deleted.
    if (error.status === 404 || error.status === 422) this.#session.tryRefresh();
  }
}
