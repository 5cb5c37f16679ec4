// Projects rows, the query and its neighbors onto axes, and owns the zoom. Both views of the plot draw through it.

import { html } from "../ui/dom.js";
import { ScatterPlot } from "./scatter_plot.js";

// Neighbors that are all within this distance of the query are magnified in an inset.
const INSET_THRESHOLD_PX = 40;
const GOLDEN_RATIO_FRACTION = 0.618034;

/**
 * @typedef {{id: number, label: *, values: object}} Point `values` has an entry for the column of each axis.
 *
 * @typedef {object} Neighborhood
 * @property {object} query The values that were sent. A drag may have moved the query since.
 * @property {*} label
 * @property {Point[]} neighbors
 * @property {(axes: Axis[]) => ?number[][]} [computeContour]
 *
 * @typedef {object} View
 * @property {Point[]} points
 * @property {boolean} hasTicks
 * @property {(size: number[]) => Axis[]} createAxes One axis makes a strip.
 * @property {(position: number[], axes: Axis[]) => void} handlePointer
 * @property {(axisIndex: number, stepCount: number) => void} [handleStep]
 * @property {(options: {axesChanged: boolean}) => void} handleDraw Called after each drawing.
 */

/** Return whether `position` is inside the plot. */
export function isInView(position) {
  return position.every((coordinate) => coordinate >= 0 && coordinate <= 1);
}

/** In a strip, rows are spread vertically by their id, and the query, which has none, is centered. */
function projectPoint([xAxis, yAxis], { id, values }) {
  const x = xAxis.getPosition(values);
  if (yAxis) return [x, yAxis.getPosition(values)];
  return [x, id === undefined ? 0.5 : 0.15 + 0.7 * ((id * GOLDEN_RATIO_FRACTION) % 1)];
}

/** The visible part of a view. */
export class Viewport {
  /** The current axes. Empty until the plot has a view and a size. */
  axes = [];
  /** The markers of the rows in view. */
  markers = [];
  /** Whether coincident markers are spread out. */
  isSpread = false;
  /** The drawn contour, or null. */
  contour = null;
  /** The class that is highlighted, or null. */
  selectedClass = null;
  plot = new ScatterPlot({
    onPointer: (position, { isInInset }) =>
      this.#view?.handlePointer(position, isInInset ? this.#insetAxes : this.axes),
    onStep: (axisIndex, stepCount) => this.#view?.handleStep?.(axisIndex, stepCount),
  });
  element = html("div.plot-frame", this.plot.element);
  #view = null;
  #labelStyles;
  // The axes before they were extended to include the query.
  #baseAxes = [];
  #insetAxes = [];
  #query = null;
  #neighborhood = null;

  /** @param {AbortSignal} signal Stops the observation of the element's size. */
  constructor(signal) {
    const observer = new ResizeObserver(() =>
      this.axes.length > 0 ? this.#draw({ axesChanged: false }) : this.resetZoom(),
    );
    observer.observe(this.element);
    signal.addEventListener("abort", () => observer.disconnect());
  }

  /**
   * Show another view.
   * @param {?View} view Null clears the plot.
   * @param {{labelStyles?: object, query?: ?object, keepZoom?: boolean}} [options]
   */
  setView(view, { labelStyles, query = null, keepZoom = false } = {}) {
    this.#view = view;
    this.#labelStyles = labelStyles;
    this.#query = query;
    this.#neighborhood = null;
    if (keepZoom && this.axes.length > 0) return this.#draw({ axesChanged: false });
    this.axes = [];
    this.plot.drawTicks([], []);
    this.plot.drawRows([]);
    this.plot.drawRegions(null);
    this.plot.drawQuery(null);
    this.plot.drawNeighbors(null, null, null);
    this.resetZoom();
  }

  /** Move the query marker. Unless `keepAxes` is set, the axes extend to a query outside them while it is there. */
  setQuery(values, { keepAxes = false } = {}) {
    this.#query = values;
    if (this.axes.length === 0) return;
    const isExtended = this.axes.some((axis, index) => axis !== this.#baseAxes[index]);
    if (!keepAxes && (isExtended || !isInView(this.queryPosition))) this.#setAxes(this.#baseAxes);
    else this.plot.drawQuery(this.queryPosition);
  }

  /** The position of the query, or null. */
  get queryPosition() {
    return this.#query && projectPoint(this.axes, { values: this.#query });
  }

  /** @param {?Neighborhood} neighborhood */
  setNeighborhood(neighborhood) {
    this.#neighborhood = neighborhood;
    if (this.axes.length === 0) return;
    this.#drawNeighborhood();
    this.#view.handleDraw({ axesChanged: false });
  }

  /** Dim the rows of every class but `name`, or of none if it is null. */
  selectClass(name) {
    this.selectedClass = name;
    if (this.axes.length > 0) this.#drawRows();
  }

  /** Show all rows. */
  resetZoom() {
    if (this.#view && this.plot.size[0] > 0) this.#setAxes(this.#view.createAxes(this.plot.size));
  }

  /** Multiply the span of each axis by `factor`, centered on the query. */
  zoomBy(factor) {
    if (this.axes.length > 0) {
      this.#setAxes(this.axes.map((axis, index) => axis.zoomBy(factor, this.queryPosition?.[index])));
    }
  }

  /** Zoom so that the neighbors fill the plot. */
  zoomToNeighbors() {
    if (this.#neighborhood) this.zoomBy((3 * this.#measureNeighborExtent()) / Math.min(...this.plot.size) || 1);
  }

  /** Return the point that is drawn nearest to `position` on `axes`. */
  findNearestPoint(position, axes = this.axes) {
    const [width, height] = this.plot.size;
    const distances = this.#view.points.map((point) => {
      const [x, y] = projectPoint(axes, point);
      return Math.hypot((x - position[0]) * width, (y - position[1]) * height);
    });
    return this.#view.points[distances.indexOf(Math.min(...distances))];
  }

  #setAxes(axes) {
    this.#baseAxes = axes;
    this.axes = axes.map((axis) => (this.#query ? axis.extendTo(axis.getPosition(this.#query)) : axis));
    this.plot.drawRegions(null);
    this.#draw({ axesChanged: true });
  }

  #draw({ axesChanged }) {
    const [width, height] = this.plot.size;
    if (width === 0) return;
    if (this.#view.hasTicks) {
      const [xAxis, yAxis] = this.axes;
      const xTickCount = Math.max(xAxis.column.type === "date" ? 2 : 4, width / 90);
      this.plot.drawTicks(xAxis.getTicks(xTickCount), yAxis?.getTicks(Math.max(5, height / 70)) ?? []);
    }
    this.plot.drawQuery(this.queryPosition);
    this.#drawRows();
    this.#drawNeighborhood();
    this.#view.handleDraw({ axesChanged });
  }

  #drawRows() {
    const markers = this.#view.points.map((point) => this.#createMarker(this.axes, point));
    this.markers = markers.filter(({ position }) => isInView(position));
    this.isSpread = this.plot.drawRows(this.markers);
  }

  #drawNeighborhood() {
    this.contour = null;
    if (!this.#neighborhood) return this.plot.drawNeighbors(null, null, null);
    const scene = this.#createScene(this.axes);
    const extentPx = this.#measureNeighborExtent();
    const { size } = this.plot;
    this.#insetAxes = this.axes.map((axis, index) => axis.zoomBy((2.8 * extentPx) / size[index], scene.origin[index]));
    const insetScene = extentPx > 0 && extentPx < INSET_THRESHOLD_PX ? this.#createScene(this.#insetAxes) : null;
    this.contour = scene.contour;
    this.plot.drawNeighbors(scene, insetScene, this.#labelStyles.renderBadge(this.#neighborhood.label));
  }

  #createScene(axes) {
    const { query, neighbors, computeContour } = this.#neighborhood;
    return {
      origin: projectPoint(axes, { values: query }),
      neighbors: neighbors.map((point) => this.#createMarker(axes, point)),
      contour: computeContour?.(axes) ?? null,
    };
  }

  #createMarker(axes, point) {
    return {
      ...this.#labelStyles.getStyle(point.label),
      position: projectPoint(axes, point),
      isImputed: axes.some(({ column }) => point.values[column.name] === null),
      isDimmed: this.selectedClass !== null && String(point.label) !== this.selectedClass,
    };
  }

  /** Return the largest offset of a neighbor from the query along either axis, in pixels. */
  #measureNeighborExtent() {
    const { query, neighbors } = this.#neighborhood;
    const { size } = this.plot;
    const offsets = this.axes.flatMap((axis, index) =>
      neighbors.map(({ values }) => Math.abs(axis.getPosition(values) - axis.getPosition(query)) * size[index]),
    );
    return Math.max(0, ...offsets);
  }
}
