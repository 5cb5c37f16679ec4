// Decision regions: predictions on a grid over the plot, refined for as long as the server responds quickly.

import { sendJson } from "../api/client.js";
import { waitForDialogsToClose } from "../ui/controls.js";
import { html } from "../ui/dom.js";

const TARGET_LATENCY_MS = 250;
// No further refinement follows one that took longer.
const MAX_REFINEMENT_MS = 700;
const DEBOUNCE_MS = 80;
const MIN_CELL_COUNT = 120;
const MAX_CELL_COUNT = 20_000;
const MAX_STRIP_CELL_COUNT = 600;
const MAX_REQUEST_BYTES = 3_000_000;
const MAX_REQUEST_NEIGHBORS = 500_000;
const GRID_ASPECT_RATIO = 1.4;
// On a slow link, latency is mostly the round trip, so the grid grows by this factor whatever the estimate.
const MIN_GROWTH_FACTOR = 2.5;
// Slightly off center, so that no cell is at the origin, where cosine distance is undefined.
const CELL_CENTER = 0.5001;

function listCellValues(axis, cellCount) {
  return Array.from({ length: cellCount }, (_, index) => {
    const position = (index + CELL_CENTER) / cellCount;
    return axis.column.type === "date" ? axis.getValueAt(position) : axis.getNumberAt(position);
  });
}

/** Return the grid's size, and its points row by row from the top, as lists in the order of `features`. */
function buildGrid([xAxis, yAxis], features, query, cellCount) {
  const width = Math.ceil(yAxis ? Math.sqrt(cellCount * GRID_ASPECT_RATIO) : Math.min(cellCount, MAX_STRIP_CELL_COUNT));
  const height = yAxis ? Math.ceil(cellCount / width) : 1;
  const basePoint = features.map((name) => query[name]);
  let rowPoints = [basePoint];
  if (yAxis) {
    const yIndex = features.indexOf(yAxis.column.name);
    rowPoints = listCellValues(yAxis, height)
      .map((value) => basePoint.with(yIndex, value))
      .reverse();
  }
  const xIndex = features.indexOf(xAxis.column.name);
  const xValues = listCellValues(xAxis, width);
  return { width, height, points: rowPoints.flatMap((point) => xValues.map((value) => point.with(xIndex, value))) };
}

function drawPredictions({ width, height }, predictions, labelStyles) {
  const canvas = html("canvas", { width, height });
  const context = canvas.getContext("2d");
  for (const [index, { label, probabilities }] of predictions.entries()) {
    if (label === null) continue;
    context.globalAlpha = probabilities ? 0.25 + 0.75 * Math.max(...Object.values(probabilities)) : 1;
    context.fillStyle = labelStyles.getStyle(label).color;
    context.fillRect(index % width, Math.floor(index / width), 1, 1);
  }
  return canvas;
}

/** Renders the decision regions of one model version. */
export class DecisionRegions {
  #snapshot;
  #initialCellCount = MIN_CELL_COUNT;
  #controller = new AbortController();

  /** @param {import("../model/session.js").Snapshot} snapshot */
  constructor(snapshot) {
    this.#snapshot = snapshot;
  }

  /** Abort the current rendering. */
  cancel() {
    this.#controller.abort();
  }

  /**
   * Render increasingly fine images, until the grid is at its limit or the rendering is aborted.
   * @param {import("./axis.js").Axis[]} axes
   * @param {object} query Supplies the values of the columns that are not plotted.
   * @param {object} voteOptions Fields of POST /predict.
   * @param {(image: HTMLCanvasElement) => void} onImage Receives each image, which has one pixel per cell.
   */
  async render(axes, query, voteOptions, onImage) {
    this.cancel();
    this.#controller = new AbortController();
    const { card, labelStyles } = this.#snapshot;
    const signal = AbortSignal.any([this.#snapshot.signal, this.#controller.signal]);
    const pointBytes = JSON.stringify(card.features.map((name) => query[name])).length;
    const k = voteOptions.k ?? card.settings.k;
    const maxCellCount = Math.min(MAX_CELL_COUNT, MAX_REQUEST_BYTES / pointBytes, MAX_REQUEST_NEIGHBORS / k);
    let cellCount = Math.min(maxCellCount, this.#initialCellCount);
    await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MS));
    try {
      for (let passIndex = 0; ; passIndex++) {
        // A dialog may be replacing or deleting the model.
        await waitForDialogsToClose();
        const grid = buildGrid(axes, card.features, query, cellCount);
        const startTime = performance.now();
        const body = { ...voteOptions, detail: "label", points: grid.points };
        const { predictions } = await sendJson("POST", "predict", body, { signal, isBackground: true });
        const elapsedMs = performance.now() - startTime;
        onImage(drawPredictions(grid, predictions, labelStyles));
        this.#initialCellCount = Math.max(MIN_CELL_COUNT, (cellCount * TARGET_LATENCY_MS) / elapsedMs);
        if (cellCount === maxCellCount || (passIndex > 0 && elapsedMs > MAX_REFINEMENT_MS)) return;
        cellCount = Math.min(maxCellCount, Math.max(this.#initialCellCount, MIN_GROWTH_FACTOR * cellCount));
      }
    } catch (error) {
      if (!signal.aborted) throw error;
    }
  }
}
