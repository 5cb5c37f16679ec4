// Describes in words how the neighbors decided a prediction.

import { formatCount } from "../ui/format.js";

/**
 * Return one sentence on who voted, and with what weights.
 * @param {{task: string, settings: {weights: string}}} card
 * @param {{distance: number}[]} neighbors
 */
export function describeVote({ task, settings }, neighbors) {
  if (neighbors.length === 0) return "No row may vote.";
  const exactMatchCount = neighbors.filter(({ distance }) => distance === 0).length;
  if (settings.weights === "distance" && exactMatchCount > 0) {
    if (exactMatchCount === 1) return "1 row matches the query exactly, so it alone decides, whatever k is.";
    // More exact matches may exist than are listed, and all of them vote.
    const quantifier = exactMatchCount === neighbors.length ? "At least " : "";
    return `${quantifier}${exactMatchCount} rows match the query exactly, so they alone decide, whatever k is.`;
  }
  const weighting = settings.weights === "uniform" ? "all count equally" : "nearer counts more";
  const aggregate = task === "regression" ? "mean" : "vote";
  return `The ${aggregate} of ${formatCount(neighbors.length, "neighbour")}; ${weighting}.`;
}
