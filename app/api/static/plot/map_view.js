// The view of all columns at once: the model's space, projected onto its two principal components.

import { sendJson } from "../api/client.js";
import { coalesceCalls } from "../api/coalescing.js";
import { getFeatureColumns, hasEmbedding } from "../model/card.js";
import { createButton } from "../ui/controls.js";
import { html } from "../ui/dom.js";
import { formatPercent } from "../ui/format.js";
import { Axis } from "./axis.js";
import { fitPca } from "./pca.js";
import { sampleEvenly } from "./statistics.js";
import { createVectorizer } from "./vectorizer.js";

const MAX_MAP_ROWS = 1500;
const COMPONENT_COLUMNS = ["x", "y"].map((name) => ({ name, type: "number" }));

/** Implements `View` of viewport.js, and the view interface of `PlotPanel`. */
export class MapView {
  hasTicks = false;
  points = [];
  #context;
  #rows;
  #vectorizeValues = null;
  #pca = null;
  #result = null;
  #error = null;

  /** @param {import("./plot_panel.js").ViewContext} context */
  constructor(context) {
    const { card, rows } = context.snapshot;
    this.#context = context;
    this.#rows = sampleEvenly(rows, MAX_MAP_ROWS);
    if (!hasEmbedding(card)) {
      this.#vectorizeValues = createVectorizer(getFeatureColumns(card), this.#rows, {
        metric: card.settings.metric,
        geo: card.geo,
      });
    }
  }

  /** Start drawing in the viewport. */
  activate() {
    this.#context.viewport.setView(null);
    this.#updateMap();
  }

  /** Return the controls for the toolbars. */
  renderControls() {
    return { vertical: html("b", hasEmbedding(this.#context.snapshot.card) ? "The learned space" : "All columns") };
  }

  /** The query's position is computed with those of its neighbors, in `setResult`. */
  updateQuery() {}

  /** Draw `result`, which is {query, prediction} or null. */
  setResult(result) {
    this.#result = result;
    this.#updateMap();
  }

  createAxes(size) {
    const axes = COMPONENT_COLUMNS.map((column) => Axis.fromRows(column, this.points));
    const distancePerPixel = Math.max(...axes.map((axis, index) => axis.span / size[index]));
    return axes.map((axis, index) => axis.zoomBy((distancePerPixel * size[index]) / axis.span));
  }

  /** A position on the map corresponds to no unique query, so a click selects the nearest row. */
  handlePointer(position, axes) {
    const { viewport, onRowSelect } = this.#context;
    const { id } = viewport.findNearestPoint(position, axes);
    onRowSelect(this.#rows.find((row) => row.id === id));
  }

  handleDraw() {
    this.#context.onCaptionChange();
  }

  /** Request the vectors again if their last request failed. */
  retry() {
    if (this.#error) this.#updateMap();
  }

  /** Return the sentences that say what the plot does and does not show. */
  renderCaption() {
    if (this.#error) {
      const retryButton = createButton("Reload the map", () => this.retry(), { class: "link" });
      return [`No map: ${this.#error.message} `, retryButton, " "];
    }
    if (!this.#pca) return "Drawing the map… ";
    const space = this.#vectorizeValues
      ? "an approximation of the model's space"
      : "the space in which the model measures distance";
    return [
      html("b", "This is a map"),
      ` of ${space}, flattened to the two directions `,
      `that hold ${formatPercent(this.#pca.explainedFraction)} of its variance. `,
      "A row can look near and be far. Click a row to make it the query. ",
    ];
  }

  #updateMap = coalesceCalls(async () => {
    const { snapshot, onCaptionChange } = this.#context;
    this.#error = null;
    try {
      if (!this.#pca) await this.#drawRows();
      await this.#drawResult(this.#result);
    } catch (error) {
      if (snapshot.signal.aborted) return;
      this.#error = error;
      this.#context.viewport.setNeighborhood(null);
    }
    onCaptionChange();
  });

  async #drawRows() {
    const { viewport, snapshot } = this.#context;
    const vectors = await this.#computeVectors(this.#rows.map(({ values }) => values));
    this.#pca = fitPca(vectors);
    this.points = this.#rows.map(({ id, values }, index) => ({
      id,
      label: values[snapshot.card.label],
      values: this.#projectVector(vectors[index]),
    }));
    viewport.setView(this, { labelStyles: snapshot.labelStyles });
  }

  async #drawResult(result) {
    const { viewport } = this.#context;
    if (!result) return viewport.setNeighborhood(null);
    const { label, neighbors } = result.prediction;
    const vectors = await this.#computeVectors([result.query, ...neighbors.map(({ row }) => row)]);
    const [query, ...neighborValues] = vectors.map((vector) => this.#projectVector(vector));
    viewport.setQuery(query);
    viewport.setNeighborhood({
      query,
      label,
      neighbors: neighbors.map((neighbor, index) => ({
        id: neighbor.id,
        label: neighbor.label,
        values: neighborValues[index],
      })),
    });
  }

  /** Return one vector for each object of values in `records`. */
  async #computeVectors(records) {
    const { snapshot, modelPath } = this.#context;
    const { card, signal } = snapshot;
    signal.throwIfAborted();
    if (this.#vectorizeValues) return records.map(this.#vectorizeValues);
    const points = records.map((values) => card.features.map((name) => values[name]));
    const { vectors } = await sendJson("POST", `${modelPath}/transform`, { points }, { signal, isBackground: true });
    return vectors;
  }

  #projectVector(vector) {
    const [x, y] = this.#pca.project(vector);
    return { x, y };
  }
}
