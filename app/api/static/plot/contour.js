// Computes the contour of the points that are as far from the query as its last neighbor.

import { toNumber } from "./axis.js";
import { clamp } from "./statistics.js";

const EXPONENT_BY_METRIC = { euclidean: 2, manhattan: 1, chebyshev: Infinity };
const SEGMENT_COUNT = 96;

const clampNearView = (position) => clamp(position, -0.05, 1.05);

/** Return the difference in `column` that adds 1 to the distance. It is Infinity for a column of weight 0. */
export function getUnitLength(column) {
  return column.scale / column.weight;
}

/** Return the Minkowski exponent of `card`, or undefined if its distance is not such a norm of `columnNames`. */
export function getMinkowskiExponent({ settings, p, geo }, columnNames) {
  const { metric, scale } = settings;
  if (scale === "embedding" || geo?.some((name) => columnNames.includes(name))) return undefined;
  return metric === "minkowski" ? p : EXPONENT_BY_METRIC[metric];
}

/**
 * Compute the contour in the columns' own units, so that it is also correct on a logarithmic axis.
 * @param {import("./axis.js").Axis[]} axes The horizontal axis, and the vertical one unless the plot is a strip.
 * @param {object} query Values by column name.
 * @param {number} radius The distance from the query.
 * @param {number} [exponent] See `getMinkowskiExponent`.
 * @returns {?number[][]} The [x, y] positions of a polygon, or null if there is no contour.
 */
export function computeDistanceContour(axes, query, radius, exponent) {
  const isDefined = ({ column }) => query[column.name] !== null && !Number.isNaN(getUnitLength(column));
  if (!exponent || !radius || !axes.every(isDefined)) return null;
  const [xAxis, yAxis] = axes;
  const [centerX, centerY] = axes.map(({ column }) => toNumber(column, query[column.name]));
  const halfWidth = radius * getUnitLength(xAxis.column);
  const [left, center, right] = [-halfWidth, 0, halfWidth].map((offset) =>
    clampNearView(xAxis.toPosition(centerX + offset)),
  );
  if (left === right) return null;

  // Sine spacing puts more vertices near the ends, where the curvature of an ellipse is highest.
  const xPositions = Array.from({ length: SEGMENT_COUNT + 1 }, (_, index) => {
    const offset = Math.sin((index / SEGMENT_COUNT - 0.5) * Math.PI);
    return center + offset * (offset < 0 ? center - left : right - center);
  });

  function computeYPosition(xPosition, sign) {
    if (!yAxis) return clampNearView(2 * sign);
    const xFraction = Math.min(1, Math.abs(xAxis.getNumberAt(xPosition) - centerX) / halfWidth);
    const yFraction = exponent === Infinity ? 1 : (1 - xFraction ** exponent) ** (1 / exponent);
    const yOffset = yFraction === 0 ? 0 : yFraction * radius * getUnitLength(yAxis.column);
    return clampNearView(yAxis.toPosition(centerY + sign * yOffset));
  }

  const upperEdge = xPositions.map((xPosition) => [xPosition, computeYPosition(xPosition, 1)]);
  const lowerEdge = xPositions.map((xPosition) => [xPosition, computeYPosition(xPosition, -1)]);
  return [...upperEdge, ...lowerEdge.reverse()];
}
