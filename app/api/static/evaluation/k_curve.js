// The chart of a metric over k.

import { computeLinearTicks } from "../plot/ticks.js";
import { svg } from "../ui/dom.js";
import { formatNumber } from "../ui/format.js";

// In the units of the viewBox.
const BOUNDS = { left: 52, right: 428, top: 10, bottom: 150 };
const X_PADDING = 8;
const MIN_TICK_SPACING = 16;

/**
 * Render the chart, with a logarithmic axis for k.
 * @param {{k: number, value: number}[]} points In ascending order of k.
 * @param {number} modelK The k to mark.
 * @param {{isPercentage: boolean}} options Percentages are from 0 to 100.
 */
export function renderKCurve(points, modelK, { isPercentage }) {
  const { left, right, top, bottom } = BOUNDS;
  const unit = isPercentage ? "%" : "";
  const values = points.map(({ value }) => value);
  const margin = (Math.max(...values) - Math.min(...values)) / 8 || Math.abs(values[0]) / 100 || 1;
  const low = Math.max(0, Math.min(...values) - margin);
  const high = Math.min(isPercentage ? 100 : Infinity, Math.max(...values) + margin);
  const getX = (k) => left + X_PADDING + ((right - left - X_PADDING) * Math.log(k)) / (Math.log(points.at(-1).k) || 1);
  const getY = (value) => bottom - ((bottom - top) * (value - low)) / (high - low);
  const describePoint = ({ k, value }) => `k = ${k}: ${formatNumber(value)}${unit}`;

  const yTicks = computeLinearTicks(low, high, 4).map(({ value, text }) => [
    svg("path.grid-line", { d: `M${left} ${getY(value)}H${right}` }),
    svg("text.y", { x: left - 6, y: getY(value) + 4 }, text + unit),
  ]);
  const xTicks = points
    .filter(({ k }, index) => index === 0 || getX(k) - getX(points[index - 1].k) > MIN_TICK_SPACING)
    .map(({ k }) => svg("text", { x: getX(k), y: bottom + 17 }, k));
  const line = svg("path.line", { d: `M${points.map(({ k, value }) => `${getX(k)} ${getY(value)}`).join("L")}` });
  const markers = points.map((point) => {
    const isModelK = point.k === modelK;
    const attributes = { cx: getX(point.k), cy: getY(point.value), r: isModelK ? 5.5 : 3 };
    return svg(isModelK ? "circle.model-k" : "circle", attributes, svg("title", describePoint(point)));
  });
  const xTitle = svg("text.y", { x: left - 6, y: bottom + 17 }, "k");
  const attributes = { viewBox: "0 0 440 172", role: "img", "aria-label": points.map(describePoint).join("; ") };
  return svg("svg.k-curve", attributes, yTicks, xTitle, xTicks, line, markers);
}
