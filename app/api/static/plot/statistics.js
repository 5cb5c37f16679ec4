// Numeric helpers.

/** Limit `number` to the range from `min` to `max`. */
export function clamp(number, min, max) {
  return Math.min(max, Math.max(min, number));
}

/** Return the element of the ascending array `sortedNumbers` that is nearest to the quantile `fraction`. */
export function getQuantile(sortedNumbers, fraction) {
  return sortedNumbers[Math.round(fraction * (sortedNumbers.length - 1))];
}

/** Return at most `maxCount` of `items`, evenly spaced and in order. */
export function sampleEvenly(items, maxCount) {
  const length = Math.min(items.length, maxCount);
  return Array.from({ length }, (_, index) => items[Math.floor((index * items.length) / length)]);
}

/** Return the ranks of `numbers`, standardized to mean 0 and variance 1. Equal numbers have equal ranks. */
export function computeStandardizedRanks(numbers) {
  const rankByNumber = new Map(numbers.toSorted((a, b) => a - b).map((number, rank) => [number, rank]));
  const ranks = numbers.map((number) => rankByNumber.get(number));
  const mean = ranks.reduce((sum, rank) => sum + rank, 0) / ranks.length;
  const centeredRanks = ranks.map((rank) => rank - mean);
  const deviation = Math.hypot(...centeredRanks) / Math.sqrt(ranks.length) || 1;
  return centeredRanks.map((rank) => rank / deviation);
}
