// Loads the evaluation of each model version, and lays out its panels.

import { getJson } from "../api/client.js";
import { getSchemaSignature } from "../model/card.js";
import { html, setChildren, updateChildren } from "../ui/dom.js";
import { renderError, renderLoading } from "../ui/status.js";
import { renderConfusion } from "./confusion.js";
import { renderImportance } from "./importance.js";
import { renderLabelErrors } from "./label_errors.js";
import { describeHeadline, describeOtherSplits, renderMetrics } from "./metrics.js";
import { renderThresholdPanel } from "./threshold_panel.js";

/** Loads separately from the rest of the page, because cross-validating a large table is slow. */
export class EvaluationSection {
  element = html("div.panel-grid.evaluation");
  /** The main metric, for the page's summary. */
  headline = html("span.headline");
  #session;
  #options;
  #schemaSignature = null;

  /**
   * @param {import("../model/session.js").ModelSession} session
   * @param {object} options
   * @param {import("../rows/editor.js").ModelEditor} options.editor
   * @param {() => import("../query/query_state.js").QueryState} options.getQueryState
   * @param {(row: object) => void} options.onRowSelect
   * @param {(settings: object) => Promise<void>} options.onSettingsChange
   */
  constructor(session, options) {
    this.#session = session;
    this.#options = options;
    session.subscribe((snapshot) => this.#load(snapshot));
  }

  async #load(snapshot) {
    const { card, signal } = snapshot;
    // The previous panels stay, dimmed, unless they describe other columns.
    if (getSchemaSignature(card) !== this.#schemaSignature || !this.element.querySelector(".panel")) {
      setChildren(this.element, renderLoading("Cross-validating. A large table takes a while, the first time."));
    }
    this.#schemaSignature = getSchemaSignature(card);
    this.element.ariaBusy = "true";
    setChildren(this.headline, "checking…");
    try {
      const evaluation = await getJson(`${this.#session.path}/evaluation`, { signal, isBackground: true });
      this.#render(snapshot, evaluation);
    } catch (error) {
      if (signal.aborted) return;
      setChildren(this.headline);
      setChildren(
        this.element,
        renderError(error, () => this.#load(snapshot)),
      );
    }
    this.element.ariaBusy = "false";
  }

  #render(snapshot, evaluation) {
    const { card, labelStyles } = snapshot;
    const { editor, getQueryState, onRowSelect, onSettingsChange } = this.#options;
    const otherSplits = describeOtherSplits(card, evaluation);
    setChildren(
      this.headline,
      describeHeadline(card, evaluation),
      otherSplits.length > 0 && ` (${otherSplits.join("; ")})`,
    );
    updateChildren(
      this.element,
      renderMetrics(card, evaluation),
      evaluation.confusion && renderConfusion(labelStyles, evaluation),
      renderThresholdPanel(snapshot, evaluation, getQueryState(), onSettingsChange),
      renderImportance(card),
      renderLabelErrors(snapshot, evaluation.suspects, editor, onRowSelect),
    );
  }
}
