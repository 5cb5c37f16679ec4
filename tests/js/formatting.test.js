import assert from "node:assert/strict";
import { test } from "node:test";

import { summarizePredictions } from "../../app/api/static/model/prediction_summary.js";
import { describeVote } from "../../app/api/static/query/vote_description.js";
import { formatCell, formatNumber, formatProbability } from "../../app/api/static/ui/format.js";

function describeDistances(weights, distances) {
  return describeVote(
    { task: "classification", settings: { weights } },
    distances.map((distance) => ({ distance })),
  );
}

test("formatNumber keeps four significant digits or the whole integer part", () => {
  assert.deepEqual([1.23456, 123456.7, 1e-7].map(formatNumber), ["1.235", "123,457", "1.00e-7"]);
});

test("formatProbability never rounds to certainty", () => {
  assert.deepEqual([0, 0.001, 0.5, 0.999, 1].map(formatProbability), ["0%", "<1%", "50%", ">99%", "100%"]);
});

test("formatCell removes float32 noise", () => {
  assert.equal(formatCell(Math.fround(0.1)), "0.1");
});

test("formatCell abbreviates a vector", () => {
  assert.equal(formatCell([1, 2, 3, 4]), "[1, 2, 3, …]");
});

test("describeVote counts only exact matches under distance weights", () => {
  assert.match(describeDistances("distance", [0, 0, 1]), /^2 rows match the query exactly/);
});

test("describeVote gives a lower bound if every listed neighbor matches", () => {
  assert.match(describeDistances("distance", [0, 0]), /^At least 2 rows/);
});

test("describeVote counts all neighbors under uniform weights", () => {
  assert.equal(describeDistances("uniform", [0, 0, 1]), "The vote of 3 neighbours; all count equally.");
});

test("summarizePredictions parses quoted fields with separators and line breaks", async () => {
  const text = '\ufeffnote,warnings,error\r\n"a,\n""b""",tied_vote,\r\nc,,"Line 3: ""x"", not a number"\r\n';
  assert.deepEqual(await summarizePredictions(new Blob([text])), {
    lineCount: 2,
    errorCount: 1,
    warningCount: 1,
    firstError: 'Line 3: "x", not a number',
  });
});
