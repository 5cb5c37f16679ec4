// Maps the values of a number or date column to positions, where 0 and 1 are the edges of the plot.

import { formatDate, formatTimestamp, MAX_DAYS, MIN_DAYS, parseDays } from "./dates.js";
import { clamp, getQuantile } from "./statistics.js";
import { computeDateTicks, computeLinearTicks, computeLogTicks } from "./ticks.js";

// The smallest difference in position that a pointer can express.
const POINTER_RESOLUTION = 0.003;
// A narrower domain, relative to its center, would exceed float64 precision.
const MIN_RELATIVE_SPAN = 2e-11;
const MAX_MAGNITUDE = 1e100;
const MIN_DATE_SPAN_DAYS = 2;
const MIN_TIMESTAMP_SPAN_DAYS = 1 / 1440;
const MARGIN_FRACTION = 1 / 16;

/** Convert a `value` of `column` to a number: days for a date, and the median for null, as in the model. */
export function toNumber(column, value) {
  const imputedValue = value ?? column.median;
  if (imputedValue == null) return 0;
  return column.type === "date" ? parseDays(imputedValue) : imputedValue;
}

function getSortedNumbers(column, rows) {
  return Float64Array.from(rows, (row) => toNumber(column, row.values[column.name])).sort();
}

/** Return whether most `rows` would occupy a small part of a linear axis for `column`. */
export function isHeavyTailed(column, rows) {
  if (column.type !== "number") return false;
  const numbers = getSortedNumbers(column, rows);
  const [min, low, high, max] = [0.005, 0.2, 0.8, 0.995].map((fraction) => getQuantile(numbers, fraction));
  const isConcentrated = high - low < (max - min) / 8;
  return isConcentrated && new Set(numbers).size > 12 && max > 20 * min;
}

/** An immutable axis. Its domain, `low` to `high`, is in transformed units if the axis is logarithmic. */
export class Axis {
  /**
   * @param {object} column An entry of the card's `columns`.
   * @param {number} linearThreshold 0 for a linear axis. Otherwise the axis is logarithmic beyond this magnitude and
   *   linear within it, so that zero and negative values have a position.
   * @param {number} low
   * @param {number} high
   */
  constructor(column, linearThreshold, low, high) {
    this.column = column;
    this.linearThreshold = linearThreshold;
    this.low = low;
    this.high = high;
    this.span = high - low;
  }

  /** Create an axis that spans `rows`, apart from far outliers. */
  static fromRows(column, rows, { isLogarithmic = false } = {}) {
    const numbers = getSortedNumbers(column, rows);
    const magnitudes = numbers.map(Math.abs).filter(Boolean).sort();
    const axis = new Axis(column, isLogarithmic ? (getQuantile(magnitudes, 0.05) ?? 1) : 0, 0, 1);
    const transformed = numbers.map((number) => axis.#applySymlog(number));
    const low = getQuantile(transformed, 0.01);
    const high = getQuantile(transformed, 0.99);
    const outlierMargin = (high - low) / 2 || Infinity;
    const inliers = transformed.filter((number) => number >= low - outlierMargin && number <= high + outlierMargin);
    const range = inliers.at(-1) - inliers[0];
    const marginFraction = Math.max(MARGIN_FRACTION, 0.5 / new Set(inliers).size);
    const margin = range * marginFraction || Math.abs(inliers[0]) * MARGIN_FRACTION || 1;
    return axis.withDomain(inliers[0] - margin, inliers.at(-1) + margin);
  }

  /** Whether this is a date axis whose column has no times of day. */
  get hasWholeDays() {
    const { type, lowest, highest } = this.column;
    return type === "date" && !`${lowest}${highest}`.includes("T");
  }

  /** Return a copy with the domain `low` to `high`, limited to the values that the API accepts. */
  withDomain(low, high) {
    const maxMagnitude = this.#applySymlog(MAX_MAGNITUDE);
    const [min, max] = this.column.type === "date" ? [MIN_DAYS, MAX_DAYS] : [-maxMagnitude, maxMagnitude];
    const isDisjoint = low >= max || high <= min;
    if (isDisjoint) return new Axis(this.column, this.linearThreshold, low, high);
    return new Axis(this.column, this.linearThreshold, Math.max(low, min), Math.min(high, max));
  }

  /** Return a copy whose span is multiplied by `factor`, centered on `centerPosition`. */
  zoomBy(factor, centerPosition = 0.5) {
    const center = this.low + centerPosition * this.span;
    let minSpan = Math.max(Math.abs(center) * MIN_RELATIVE_SPAN, 1 / MAX_MAGNITUDE);
    if (this.column.type === "date") minSpan = this.hasWholeDays ? MIN_DATE_SPAN_DAYS : MIN_TIMESTAMP_SPAN_DAYS;
    const halfSpan = Math.max(minSpan, this.span * factor) / 2;
    return this.withDomain(center - halfSpan, center + halfSpan);
  }

  /** Return an axis that includes `position`. It is this axis if `position` is already in view. */
  extendTo(position) {
    if (position >= 0 && position <= 1) return this;
    const start = position < 0 ? position - (1 - position) * MARGIN_FRACTION : 0;
    const end = position > 1 ? position * (1 + MARGIN_FRACTION) : 1;
    return this.withDomain(this.low + start * this.span, this.low + end * this.span);
  }

  /** Return the position of `number`, which is in the units of `toNumber`. */
  toPosition(number) {
    return (this.#applySymlog(number) - this.low) / this.span;
  }

  /** Return the position of a row or query, given its `values` by column name. */
  getPosition(values) {
    return this.toPosition(toNumber(this.column, values[this.column.name]));
  }

  /** Return the number at `position`. This is the inverse of `toPosition`. */
  getNumberAt(position) {
    const transformed = this.low + position * this.span;
    return this.linearThreshold ? Math.sinh(transformed) * this.linearThreshold : transformed;
  }

  /** Return the API value at `position`, with no more digits than a pointer can express. */
  getValueAt(position) {
    const number = this.getNumberAt(position);
    const resolution = this.getNumberAt(position + POINTER_RESOLUTION) - number;
    if (this.column.type === "date") {
      const days = clamp(number, MIN_DAYS, MAX_DAYS);
      return this.hasWholeDays || resolution > 0.5 ? formatDate(days) : formatTimestamp(days);
    }
    const exponent = Math.floor(Math.log10(resolution));
    return Number(`${Math.round(number / 10 ** exponent)}e${exponent}`) + 0;
  }

  /** Return about `count` ticks as {position, text}, in view and not overlapping. */
  getTicks(count) {
    const minSpacing = 0.55 / count;
    const ticks = [];
    for (const { value, text } of this.#computeTickValues(count)) {
      const position = this.toPosition(value);
      const isInView = position >= 0 && position <= 1;
      if (isInView && position - (ticks.at(-1)?.position ?? -1) > minSpacing) ticks.push({ position, text });
    }
    return ticks;
  }

  #computeTickValues(count) {
    const min = this.getNumberAt(0);
    const max = this.getNumberAt(1);
    if (this.column.type === "date") return computeDateTicks(min, max, count, this.hasWholeDays ? 1 : 0);
    if (this.linearThreshold && this.span > 4) return computeLogTicks(min, max, this.linearThreshold);
    return computeLinearTicks(min, max, count);
  }

  #applySymlog(number) {
    return this.linearThreshold ? Math.asinh(number / this.linearThreshold) : number;
  }
}
