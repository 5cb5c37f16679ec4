// Selects the two columns that the plot starts with.

import { toNumber } from "./axis.js";
import { computeStandardizedRanks, sampleEvenly } from "./statistics.js";

const SAMPLE_SIZE = 350;
const CANDIDATE_COLUMN_COUNT = 6;
// A column with fewer distinct values plots as stripes.
const MIN_DISTINCT_VALUES = 12;
const ZERO_WEIGHT_PENALTY = 0.1;

/**
 * Of the columns that best predict the label alone, select the pair in whose plot the most rows have a nearest
 * neighbor with a similar label.
 * @param {object[]} columns The number and date columns.
 * @param {{values: object}[]} rows
 * @param {{label: string, task: string}} card
 * @returns {object[]} At most two of `columns`, in their original order.
 */
export function selectDefaultAxes(columns, rows, card) {
  if (columns.length <= 2) return columns;
  const sample = sampleEvenly(rows, SAMPLE_SIZE);
  const labels = sample.map((row) => row.values[card.label]);
  const groups = card.task === "regression" ? computeStandardizedRanks(labels).map(Math.round) : labels;
  const candidates = columns
    .map((column) => scoreColumn(column, sample, groups))
    .sort((a, b) => b.score - a.score)
    .slice(0, CANDIDATE_COLUMN_COUNT);

  let best = { score: -1 };
  for (const [index, first] of candidates.entries()) {
    for (const second of candidates.slice(index + 1)) {
      const matchCount = countSameGroupNeighbors(first.ranks, second.ranks, groups);
      const score = first.suitability * second.suitability * matchCount;
      if (score > best.score) best = { score, columns: [first.column, second.column] };
    }
  }
  return columns.filter((column) => best.columns.includes(column));
}

function scoreColumn(column, rows, groups) {
  const ranks = computeStandardizedRanks(rows.map((row) => toNumber(column, row.values[column.name])));
  const weightFactor = column.weight === 0 ? ZERO_WEIGHT_PENALTY : 1;
  const suitability = weightFactor * Math.min(1, new Set(ranks).size / MIN_DISTINCT_VALUES);
  return { column, ranks, suitability, score: suitability * (0.01 + computeExplainedVariance(ranks, groups)) };
}

/** Count the points whose nearest other point is in the same group. */
function countSameGroupNeighbors(xs, ys, groups) {
  const matches = groups.filter((group, i) => {
    const squaredDistances = xs.map((x, j) => (i === j ? Infinity : (x - xs[i]) ** 2 + (ys[j] - ys[i]) ** 2));
    return groups[squaredDistances.indexOf(Math.min(...squaredDistances))] === group;
  });
  return matches.length;
}

/** Return the fraction of the variance of `standardizedValues` that lies between groups. */
function computeExplainedVariance(standardizedValues, groups) {
  let betweenGroupSum = 0;
  for (const members of Map.groupBy(standardizedValues, (_, index) => groups[index]).values()) {
    betweenGroupSum += members.reduce((sum, value) => sum + value) ** 2 / members.length;
  }
  return betweenGroupSum / standardizedValues.length;
}
