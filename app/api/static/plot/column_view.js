// The view of one or two columns, with the distance contour and the decision regions.

import { getFeatureColumns, getPlottableColumns, hasEmbedding } from "../model/card.js";
import { createButton } from "../ui/controls.js";
import { html } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { Axis, isHeavyTailed } from "./axis.js";
import { renderAxisPicker } from "./axis_picker.js";
import { computeDistanceContour, getMinkowskiExponent, getUnitLength } from "./contour.js";
import { selectDefaultAxes } from "./default_axes.js";
import { KeyStepper } from "./key_stepper.js";
import { DecisionRegions } from "./regions.js";
import { clamp } from "./statistics.js";
import { isInView } from "./viewport.js";

// Keeps a rounded value from falling outside the plot.
const EDGE_MARGIN = 0.004;
// The most that an axis is widened to give both axes the same distance per pixel.
const MAX_ASPECT_CORRECTION = 2.5;

function describeNonplanarDistance(card) {
  if (hasEmbedding(card)) return "Distance is measured in a learned space";
  return card.settings.metric === "cosine"
    ? "Cosine distance compares directions"
    : "Distance is measured on the globe";
}

/** Implements `View` of viewport.js, and the view interface of `PlotPanel`. */
export class ColumnView {
  hasTicks = true;
  #context;
  #columns;
  #regions;
  #regionsKey = null;
  #regionsError = null;
  #keySteppers = [new KeyStepper(), new KeyStepper()];
  #isMovingQuery = false;

  /** @param {import("./plot_panel.js").ViewContext} context */
  constructor(context) {
    const { snapshot, state } = context;
    const { card, rows } = snapshot;
    this.#context = context;
    this.#columns = getPlottableColumns(card);
    this.#regions = new DecisionRegions(snapshot);
    this.points = rows.map(({ id, values }) => ({ id, label: values[card.label], values }));
    state.axes ??= selectDefaultAxes(this.#columns, rows, card).map(({ name }) => this.#createAxisChoice(name));
  }

  /** Start drawing in the viewport. */
  activate({ keepZoom }) {
    const { viewport, snapshot, state } = this.#context;
    viewport.setView(this, { labelStyles: snapshot.labelStyles, query: state.query, keepZoom });
  }

  /** Return the controls for the toolbars. */
  renderControls() {
    const { state } = this.#context;
    const [horizontal, vertical] = state.axes.map((choice, axisIndex) =>
      renderAxisPicker(axisIndex, this.#columns, choice, {
        onColumnChange: (name) => this.#setAxisChoice(axisIndex, this.#createAxisChoice(name)),
        onScaleChange: (isLogarithmic) => this.#setAxisChoice(axisIndex, { ...choice, isLogarithmic }),
      }),
    );
    const onchange = ({ target }) => {
      state.update({ showRegions: target.checked });
      this.#updateRegions();
    };
    const checkbox = html("input", { type: "checkbox", name: "regions", checked: state.showRegions, onchange });
    return { horizontal, vertical, tools: html("label.checkbox", checkbox, "Regions") };
  }

  /** Follow a change of the query or of the vote options. */
  updateQuery() {
    this.#context.viewport.setQuery(this.#context.state.query, { keepAxes: this.#isMovingQuery });
    this.#updateRegions();
  }

  /** Draw `result`, which is {query, prediction} or null. */
  setResult(result) {
    const { viewport } = this.#context;
    if (!result) return viewport.setNeighborhood(null);
    const { query, prediction } = result;
    const radius = prediction.neighbors.at(-1)?.distance;
    viewport.setNeighborhood({
      query,
      label: prediction.label,
      neighbors: prediction.neighbors.map(({ id, label, row }) => ({ id, label, values: row })),
      computeContour: (axes) => computeDistanceContour(axes, query, radius, this.#exponent),
    });
  }

  createAxes(size) {
    const { snapshot, state } = this.#context;
    const axes = state.axes.map(({ name, isLogarithmic }) =>
      Axis.fromRows(this.#getColumn(name), snapshot.rows, { isLogarithmic }),
    );
    if (this.#countHiddenColumns() > 0 || !this.#exponent || axes.some((axis) => axis.linearThreshold)) return axes;
    // The plot is the whole space, so give both axes one distance per pixel. A Euclidean contour is then a circle.
    const distancesPerPixel = axes.map((axis, index) => axis.span / getUnitLength(axis.column) / size[index]);
    const factors = distancesPerPixel.map((distance) => Math.max(...distancesPerPixel) / distance);
    const isCorrectable = factors.every((factor) => factor < MAX_ASPECT_CORRECTION);
    return isCorrectable ? axes.map((axis, index) => axis.zoomBy(factors[index])) : axes;
  }

  handlePointer(position, axes) {
    const getValue = (axis, index) => axis.getValueAt(clamp(position[index], EDGE_MARGIN, 1 - EDGE_MARGIN));
    this.#moveQuery(Object.fromEntries(axes.map((axis, index) => [axis.column.name, getValue(axis, index)])));
  }

  handleStep(axisIndex, stepCount) {
    const { viewport, state } = this.#context;
    const axis = viewport.axes[axisIndex];
    if (!axis) return;
    const { name } = axis.column;
    this.#moveQuery({ [name]: this.#keySteppers[axisIndex].computeNextValue(axis, state.query[name], stepCount) });
  }

  handleDraw({ axesChanged }) {
    if (axesChanged) this.#regionsKey = null;
    this.#updateRegions();
    this.#context.onCaptionChange();
  }

  /** Request the regions again if their last request failed. */
  retry() {
    if (!this.#regionsError) return;
    this.#regionsKey = null;
    this.#updateRegions();
  }

  /** Return the sentences that say what the plot does and does not show. */
  renderCaption() {
    const { viewport, snapshot, state } = this.#context;
    const hiddenCount = this.#countHiddenColumns();
    const sliceText =
      ` Distance also counts ${formatCount(hiddenCount, "other column")}, ` + "so a row can look near and be far. ";
    return [
      hiddenCount > 0 && [html("b", "This is a slice."), sliceText],
      viewport.contour && this.#describeContour(hiddenCount),
      !this.#exponent && `${describeNonplanarDistance(snapshot.card)}, so it has no boundary to draw here. `,
      state.showRegions && this.#describeRegions(hiddenCount),
      viewport.axes.length === 1 && "Height means nothing: it only spreads the rows out. ",
      viewport.markers.some(({ isImputed }) => isImputed) && "Hollow marks lack a value and stand at the median. ",
    ];
  }

  #describeContour(hiddenCount) {
    const { viewport, state } = this.#context;
    if (viewport.axes.length === 2 && !viewport.contour.some(isInView)) {
      return "Zoom out to see the dashed line round the neighbours. ";
    }
    if (hiddenCount === 0 && !state.excludesRows) return "The dashed line is as far away as the last neighbour. ";
    return "All the neighbours are inside the dashed line, but not all inside are neighbours. ";
  }

  #describeRegions(hiddenCount) {
    if (!this.#regionsError) {
      return `Shading is the answer at each spot${hiddenCount > 0 ? ", with the other columns as in the query" : ""}. `;
    }
    const retryButton = createButton("Reload the regions", () => this.retry(), { class: "link" });
    return [`No regions: ${this.#regionsError.message} `, retryButton, " "];
  }

  get #exponent() {
    const { snapshot, state } = this.#context;
    const columnNames = state.axes.map(({ name }) => name);
    return getMinkowskiExponent(snapshot.card, columnNames);
  }

  #getColumn(name) {
    return this.#columns.find((column) => column.name === name);
  }

  #createAxisChoice(name) {
    return { name, isLogarithmic: isHeavyTailed(this.#getColumn(name), this.#context.snapshot.rows) };
  }

  /** Choosing the column of the other axis swaps the axes. */
  #setAxisChoice(axisIndex, choice) {
    const { state, viewport, onControlsChange } = this.#context;
    const axes = state.axes.with(axisIndex, choice);
    const otherIndex = 1 - axisIndex;
    if (axes[otherIndex]?.name === choice.name) axes[otherIndex] = state.axes[axisIndex];
    state.update({ axes });
    onControlsChange();
    viewport.resetZoom();
  }

  #isPlotted(columnName) {
    return this.#context.state.axes.some(({ name }) => name === columnName);
  }

  #countHiddenColumns() {
    const columns = getFeatureColumns(this.#context.snapshot.card);
    return columns.filter(({ name, weight }) => weight !== 0 && !this.#isPlotted(name)).length;
  }

  /** A drag or a key never shifts the axes under the pointer. */
  #moveQuery(values) {
    this.#isMovingQuery = true;
    this.#context.onQueryChange(values);
    this.#isMovingQuery = false;
  }

  /** Regions do not depend on the plotted values of the query, so a drag sends no request for them. */
  async #updateRegions() {
    const { viewport, snapshot, state, onCaptionChange } = this.#context;
    if (viewport.axes.length === 0) return;
    const voteOptions = state.getVoteOptions(snapshot.card);
    const hiddenValues = snapshot.card.features
      .filter((name) => !this.#isPlotted(name))
      .map((name) => state.query[name]);
    const key = JSON.stringify([state.showRegions, voteOptions, hiddenValues]);
    if (key === this.#regionsKey) return;
    this.#regionsKey = key;
    this.#regionsError = null;
    this.#regions.cancel();
    viewport.plot.markRegionsStale();
    onCaptionChange();
    if (!state.showRegions) return viewport.plot.drawRegions(null);
    try {
      await this.#regions.render(viewport.axes, state.query, voteOptions, (image) => viewport.plot.drawRegions(image));
    } catch (error) {
      this.#regionsError = error;
      viewport.plot.drawRegions(null);
      onCaptionChange();
    }
  }
}
