import assert from "node:assert/strict";

/** Assert that `actual` is within `tolerance` of `expected`. */
export function assertClose(actual, expected, tolerance = 1e-9) {
  assert.ok(Math.abs(actual - expected) <= tolerance, `${actual} is not within ${tolerance} of ${expected}`);
}

/** Return rows as the API sends them, from one array of values per column name. */
export function makeRows(valuesByName) {
  const entries = Object.entries(valuesByName);
  return entries[0][1].map((_, id) => ({
    id,
    values: Object.fromEntries(entries.map(([name, values]) => [name, values[id]])),
  }));
}

/** Return the integers from 0 up to `length`, exclusive. */
export function makeRange(length) {
  return Array.from({ length }, (_, index) => index);
}
