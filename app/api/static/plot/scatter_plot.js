// Draws the plot and reports input on it. Rows are on a canvas; neighbors and the contour are SVG above it.
// A position is [x, y], with [0, 0] at the bottom left and [1, 1] at the top right.

import { html, setChildren, svg } from "../ui/dom.js";
import { clamp } from "./statistics.js";

const STEP_BY_KEY = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowDown: [1, -1], ArrowUp: [1, 1] };
const SHIFT_STEP_FACTOR = 5;
// Spaces the markers of a spiral evenly.
const GOLDEN_ANGLE_RADIANS = 2.39996;
const INSET_SIZE_PX = 170;

/**
 * @typedef {{position: number[], color: string, shape: string, isImputed: boolean, isDimmed: boolean}} Marker
 * @typedef {{origin: number[], neighbors: Marker[], contour: ?number[][]}} Scene
 */

const toPixels = ([x, y], [width, height]) => [x * width, (1 - y) * height];
const toCssPercent = (fraction) => `${100 * fraction}%`;

function getPointerPosition({ clientX, clientY }, element) {
  const { left, bottom, width, height } = element.getBoundingClientRect();
  return [clamp((clientX - left) / width, 0, 1), clamp((bottom - clientY) / height, 0, 1)];
}

function renderScene({ origin, neighbors, contour }, size, markerRadius) {
  const formatPoint = (position) => toPixels(position, size).join(" ");
  const markers = neighbors.map(({ position, color, shape, isImputed }) =>
    svg("path.neighbor", {
      d: shape,
      transform: `translate(${formatPoint(position)}) scale(${markerRadius})`,
      fill: isImputed ? "none" : color,
      style: isImputed ? { stroke: color } : {},
    }),
  );
  const links = svg("path.neighbor-links", {
    d: neighbors.map(({ position }) => `M${formatPoint(origin)}L${formatPoint(position)}`).join(""),
    opacity: clamp(2 / Math.sqrt(neighbors.length), 0.12, 0.6),
  });
  // Reversed, so that nearer neighbors are drawn on top.
  return [contour && svg("path.contour", { d: `M${contour.map(formatPoint).join("L")}z` }), links, markers.reverse()];
}

function renderInset(scene) {
  const center = INSET_SIZE_PX / 2;
  const image = svg(
    "svg",
    { viewBox: `0 0 ${INSET_SIZE_PX} ${INSET_SIZE_PX}` },
    renderScene(scene, [INSET_SIZE_PX, INSET_SIZE_PX], scene.neighbors.length > 30 ? 3 : 4.5),
    svg("circle", { cx: center, cy: center, r: 8 }),
    svg("text", { x: center, y: center + 4 }, "?"),
  );
  return [image, html("span", "Close-up")];
}

/** The drawing surface. It knows positions only, not columns or values. */
export class ScatterPlot {
  #regions = html("div.regions");
  #grid = html("div.grid", { "aria-hidden": "true" });
  #canvas = html("canvas");
  #overlay = svg("svg.overlay", { "aria-hidden": "true" });
  #inset = html("div.inset", { "aria-hidden": "true" });
  #labelChip = html("div.label-chip", { "aria-hidden": "true" });
  #queryMarker = html("div.query-marker", { hidden: true }, "?");
  #markerRadius = 4;

  /**
   * @param {object} handlers
   * @param {(position: number[], options: {isInInset: boolean}) => void} handlers.onPointer A click, tap or drag.
   * @param {(axisIndex: number, stepCount: number) => void} handlers.onStep An arrow key.
   */
  constructor({ onPointer, onStep }) {
    const description = "Scatter plot. The arrow keys move the query; hold Shift for larger steps.";
    const layers = [
      this.#regions,
      this.#grid,
      this.#canvas,
      this.#overlay,
      this.#inset,
      this.#labelChip,
      this.#queryMarker,
    ];
    this.element = html("div.plot-area", { tabindex: 0, role: "application", "aria-label": description }, layers);
    this.#addPointerListeners(onPointer);
    this.element.addEventListener("keydown", (event) => {
      if (!STEP_BY_KEY[event.key] || event.altKey || event.metaKey) return;
      event.preventDefault();
      const [axisIndex, direction] = STEP_BY_KEY[event.key];
      onStep(axisIndex, direction * (event.shiftKey ? SHIFT_STEP_FACTOR : 1));
    });
  }

  /** [width, height] in CSS pixels. */
  get size() {
    return [this.element.clientWidth, this.element.clientHeight];
  }

  /** Draw the grid lines. Each tick is {position, text}. */
  drawTicks(xTicks, yTicks) {
    setChildren(
      this.#grid,
      xTicks.map(({ position, text }) =>
        html("div.x", { style: { left: toCssPercent(position) } }, html("span", text)),
      ),
      yTicks.map(({ position, text }) =>
        html("div.y", { style: { bottom: toCssPercent(position) } }, html("span", text)),
      ),
    );
    const maxTextLength = Math.max(0, ...yTicks.map(({ text }) => text.length + 1));
    this.element.style.left = `${maxTextLength}ch`;
  }

  /** Show the canvas `image` behind the rows, or nothing if it is null. */
  drawRegions(image) {
    setChildren(this.#regions, image);
    this.#regions.ariaBusy = "false";
  }

  /** Fade the regions out until the next `drawRegions`. */
  markRegionsStale() {
    this.#regions.ariaBusy = "true";
  }

  /**
   * Draw the rows.
   * @param {Marker[]} markers
   * @returns {boolean} Whether coincident markers were spread out, which happens if they are the majority.
   */
  drawRows(markers) {
    const [width, height] = this.size;
    const canvas = this.#canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    this.#markerRadius = clamp(Math.sqrt((width * height) / (markers.length + 1)) / 8, 2, 6);
    const scale = this.#markerRadius * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.lineWidth = 1.2 / this.#markerRadius;
    const pathByShape = new Map(
      [...new Set(markers.map(({ shape }) => shape))].map((shape) => [shape, new Path2D(shape)]),
    );
    const markersByPosition = Map.groupBy(markers, ({ position }) => String(position));
    const isSpread = markersByPosition.size < markers.length / 2;
    for (const coincidentMarkers of markersByPosition.values()) {
      for (const [index, { position, color, shape, isImputed, isDimmed }] of coincidentMarkers.entries()) {
        const offset = isSpread ? 0.9 * scale * Math.sqrt(index) : 0;
        const angle = GOLDEN_ANGLE_RADIANS * index;
        const [x, y] = toPixels(position, [canvas.width, canvas.height]);
        context.setTransform(scale, 0, 0, scale, x + offset * Math.cos(angle), y + offset * Math.sin(angle));
        context.globalAlpha = isDimmed ? 0.1 : 0.75;
        context.fillStyle = color;
        context.strokeStyle = color;
        if (isImputed) context.stroke(pathByShape.get(shape));
        else context.fill(pathByShape.get(shape));
      }
    }
    return isSpread;
  }

  /** Draw the query at `position`, or hide it if that is null. */
  drawQuery(position) {
    this.#queryMarker.hidden = !position;
    if (!position) return;
    this.#queryMarker.style.left = toCssPercent(position[0]);
    this.#queryMarker.style.bottom = toCssPercent(position[1]);
  }

  /**
   * Draw a prediction.
   * @param {?Scene} scene
   * @param {?Scene} insetScene The same scene, magnified.
   * @param {?Element} labelBadge The predicted label.
   */
  drawNeighbors(scene, insetScene, labelBadge) {
    const isDense = insetScene || scene?.neighbors.length > 60;
    const markerRadius = isDense ? this.#markerRadius : Math.max(5, this.#markerRadius + 1.5);
    setChildren(this.#overlay, scene && renderScene(scene, this.size, markerRadius));
    setChildren(this.#labelChip, labelBadge);
    setChildren(this.#inset, insetScene && renderInset(insetScene));
    if (scene) this.#inset.classList.toggle("bottom-left", scene.origin[0] > 0.55 && scene.origin[1] > 0.45);
  }

  #addPointerListeners(onPointer) {
    const { element } = this;
    const reportPointer = (event) => onPointer(getPointerPosition(event, this.#canvas), { isInInset: false });
    // The inset is centered on the query and so moves with it: it takes clicks, but not drags.
    this.#inset.addEventListener("click", (event) =>
      onPointer(getPointerPosition(event, this.#inset), { isInInset: true }),
    );
    element.addEventListener("pointerdown", (event) => {
      // A touch beside the query marker may start a scroll, so it counts only when it ends as a tap.
      const mayScroll = event.pointerType === "touch" && event.target !== this.#queryMarker;
      if (event.button !== 0 || mayScroll || event.target === this.#inset) return;
      element.setPointerCapture(event.pointerId);
      reportPointer(event);
    });
    element.addEventListener("pointermove", (event) => {
      if (element.hasPointerCapture(event.pointerId)) reportPointer(event);
    });
    element.addEventListener("pointerup", (event) => {
      if (event.pointerType === "touch" && event.target !== this.#inset) reportPointer(event);
    });
  }
}
