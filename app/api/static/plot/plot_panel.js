// The plot's panel: the choice of view, the zoom buttons, the legend and the caption.

import {
  getFeatureColumns,
  getFitSignature,
  getPlottableColumns,
  getTextbookSettings,
  hasEmbedding,
} from "../model/card.js";
import { createButton, createHint, createWriteButton } from "../ui/controls.js";
import { html, updateChildren } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { ColumnView } from "./column_view.js";
import { MapView } from "./map_view.js";
import { Viewport } from "./viewport.js";

// With more features than this, two of them say too little to be the first picture.
const MAX_FEATURES_FOR_COLUMN_VIEW = 12;
const VIEWS = {
  columns: { title: "Columns", ViewClass: ColumnView },
  map: { title: "Map", ViewClass: MapView },
};

/**
 * @typedef {object} ViewContext
 * @property {import("../model/session.js").Snapshot} snapshot Its signal is also aborted when the view is replaced.
 * @property {string} modelPath
 * @property {import("../query/query_state.js").QueryState} state
 * @property {Viewport} viewport
 * @property {(values: object) => void} onQueryChange
 * @property {(row: object) => void} onRowSelect
 * @property {() => void} onCaptionChange
 * @property {() => void} onControlsChange
 */

/** Return the names of the views that suit `card`, the default first. */
function listViewNames(card) {
  const features = getFeatureColumns(card);
  const plottableCount = getPlottableColumns(card).length;
  if (plottableCount === 0) return ["map"];
  if (features.length === plottableCount && plottableCount <= 2 && !hasEmbedding(card)) return ["columns"];
  const hasWideColumn = features.some(({ type, importance }) => ["text", "vector"].includes(type) && importance > 0);
  return hasWideColumn || features.length > MAX_FEATURES_FOR_COLUMN_VIEW ? ["map", "columns"] : ["columns", "map"];
}

/** Shows the query and its neighbors among the rows. */
export class PlotPanel {
  #options;
  #viewport;
  #topToolbar = html("div.toolbar");
  #bottomToolbar = html("div.toolbar");
  #caption = html("span");
  #textbookButton = createWriteButton("Use the textbook settings", () => this.#applyTextbookSettings(), {
    class: "link",
    title: "Save k = 3, Euclidean distance and equal votes with the model. This can be undone.",
  });
  #snapshot = null;
  #view = null;
  #viewController = new AbortController();
  #result = null;

  /**
   * @param {object} options `modelPath`, `state`, `onQueryChange` and `onRowSelect` are as in `ViewContext`.
   * @param {AbortSignal} options.signal Aborted when the panel is discarded.
   * @param {(settings: object) => Promise<void>} options.onSettingsChange Saves settings with the model.
   */
  constructor(options) {
    this.#options = options;
    this.#viewport = new Viewport(options.signal);
    const content = [
      this.#topToolbar,
      this.#viewport.element,
      this.#bottomToolbar,
      createHint(this.#caption, this.#textbookButton),
    ];
    this.element = html("section.panel.plot", { "aria-label": "Plot" }, content);
  }

  /** Show another version of the model. The zoom is kept if only rows have changed. */
  setSnapshot(snapshot) {
    const keepZoom = this.#snapshot !== null && getFitSignature(this.#snapshot.card) === getFitSignature(snapshot.card);
    this.#snapshot = snapshot;
    this.#result = null;
    this.#textbookButton.hidden = !getTextbookSettings(snapshot.card);
    this.#createView({ keepZoom });
  }

  /** Follow a change of the query or of the vote options. */
  updateQuery() {
    this.#view.updateQuery();
  }

  /** Draw `result`, which is {query, prediction}, or null after a failure. */
  setResult(result) {
    this.#result = result;
    this.#view.setResult(result);
  }

  /** Repeat the view's own requests if they failed. */
  retry() {
    this.#view.retry();
  }

  /** Return the row that is drawn nearest to the query, or undefined if nothing is drawn yet. */
  findNearestRow() {
    const viewport = this.#viewport;
    if (viewport.axes.length === 0 || !viewport.queryPosition) return undefined;
    const { id } = viewport.findNearestPoint(viewport.queryPosition);
    return this.#snapshot.rows.find((row) => row.id === id);
  }

  get #viewName() {
    const names = listViewNames(this.#snapshot.card);
    return names.includes(this.#options.state.viewName) ? this.#options.state.viewName : names[0];
  }

  #applyTextbookSettings() {
    this.#options.state.update({ viewName: "columns", k: null });
    return this.#options.onSettingsChange(getTextbookSettings(this.#snapshot.card));
  }

  #createView({ keepZoom }) {
    this.#viewController.abort();
    this.#viewController = new AbortController();
    const signal = AbortSignal.any([this.#snapshot.signal, this.#viewController.signal]);
    this.#view = new VIEWS[this.#viewName].ViewClass({
      ...this.#options,
      snapshot: { ...this.#snapshot, signal },
      viewport: this.#viewport,
      onCaptionChange: () => this.#renderCaption(),
      onControlsChange: () => this.#renderToolbars(),
    });
    this.#renderToolbars();
    this.#view.activate({ keepZoom });
    this.#view.setResult(this.#result);
    this.#renderCaption();
  }

  #renderToolbars() {
    const viewport = this.#viewport;
    const { horizontal, vertical, tools } = this.#view.renderControls();
    const zoomButtons = html(
      "div.button-group",
      createButton("−", () => viewport.zoomBy(2), { "aria-label": "Zoom out" }),
      createButton("+", () => viewport.zoomBy(0.5), { "aria-label": "Zoom in" }),
      createButton("Neighbours", () => viewport.zoomToNeighbors(), { "aria-label": "Zoom to the neighbours" }),
      createButton("All", () => viewport.resetZoom(), { "aria-label": "Show all rows" }),
    );
    const legend = this.#snapshot.labelStyles.renderLegend(
      (name) => viewport.selectClass(name),
      viewport.selectedClass,
    );
    updateChildren(this.#topToolbar, vertical, html("div.tools", tools, this.#renderViewButtons(), zoomButtons));
    updateChildren(this.#bottomToolbar, legend, horizontal);
  }

  #renderViewButtons() {
    if (listViewNames(this.#snapshot.card).length < 2) return null;
    const buttons = Object.entries(VIEWS).map(([viewName, { title }]) => {
      const selectView = () => {
        this.#options.state.update({ viewName });
        this.#createView({ keepZoom: false });
      };
      return createButton(title, selectView, { name: viewName, "aria-pressed": String(viewName === this.#viewName) });
    });
    return html("div.button-group", { role: "group", "aria-label": "View" }, buttons);
  }

  #renderCaption() {
    const { axes, markers, isSpread } = this.#viewport;
    const { card } = this.#snapshot;
    const isPartial = axes.length > 0 && markers.length < card.rows;
    updateChildren(
      this.#caption,
      this.#view.renderCaption(),
      isSpread && "Rows at the same spot are fanned out round it. ",
      isPartial &&
        `Showing ${markers.length.toLocaleString("en")} of ${formatCount(card.rows, "row")}; ` +
          "neighbours come from all of them. ",
    );
  }
}
