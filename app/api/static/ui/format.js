// Formats numbers and cell values for display.

const NUMBER_FORMAT = new Intl.NumberFormat("en", {
  maximumSignificantDigits: 4,
  maximumFractionDigits: 0,
  roundingPriority: "morePrecision",
});
const VECTOR_PREVIEW_LENGTH = 3;

/** Format `number` with four significant digits, or with all digits of a longer integer part. */
export function formatNumber(number) {
  const magnitude = Math.abs(number);
  const needsExponent = magnitude >= 1e15 || (magnitude > 0 && magnitude < 1e-5);
  return needsExponent ? number.toExponential(2) : NUMBER_FORMAT.format(number);
}

/** Format `fraction` (1 is 100%) with `decimalCount` decimals. */
export function formatPercent(fraction, decimalCount = 0) {
  return `${(100 * fraction).toFixed(decimalCount)}%`;
}

/** Format a probability as a percentage that is "0%" or "100%" only if it is exactly 0 or 1. */
export function formatProbability(probability) {
  if (probability > 0 && probability < 0.005) return "<1%";
  if (probability < 1 && probability >= 0.995) return ">99%";
  return formatPercent(probability);
}

/** Format `count` followed by the singular or the regular plural of `noun`. */
export function formatCount(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** Format a stored value for a table cell. A vector is abbreviated, and float32 rounding noise is removed. */
export function formatCell(value) {
  if (Array.isArray(value)) {
    const preview = value.slice(0, VECTOR_PREVIEW_LENGTH).map(formatNumber);
    return `[${preview.join(", ")}${value.length > VECTOR_PREVIEW_LENGTH ? ", …" : ""}]`;
  }
  if (typeof value !== "number") return String(value);
  const digitCount = Math.abs(value) < 1e5 ? 7 : 16;
  return String(Number(value.toPrecision(digitCount)));
}
