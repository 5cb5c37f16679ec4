// Renders one prediction: the probabilities or the spread, the set or the interval, and the warnings.

import { createBar, createHint } from "../ui/controls.js";
import { html } from "../ui/dom.js";
import { formatNumber, formatPercent, formatProbability } from "../ui/format.js";
import { describeVote } from "./vote_description.js";

const MAX_BAR_COUNT = 5;

/**
 * Render the evidence for a prediction.
 * @param {import("../model/session.js").Snapshot} snapshot
 * @param {object} prediction An entry of the response's `predictions`.
 * @param {number} [coverage] The `coverage` of the request.
 */
export function renderVotes({ card, labelStyles }, prediction, coverage) {
  const description = describeVote(card, prediction.neighbors);
  if (prediction.label === null) return createHint(description);
  const uncertainty = coverage && renderUncertainty(labelStyles, prediction, coverage);
  if (card.task === "regression") {
    const spreadText = ` Spread ± ${formatNumber(prediction.spread)}.`;
    return [renderLabelStrip(labelStyles, prediction), uncertainty, createHint(description, spreadText)];
  }
  const calibrationText = prediction.votes && " The percentages are calibrated.";
  return [renderProbabilities(card, labelStyles, prediction), uncertainty, createHint(description, calibrationText)];
}

/** Render the warnings of `prediction`. */
export function renderWarnings({ warnings }) {
  return warnings.map(({ code, message }) =>
    html("p.warning", { "data-code": code }, code === "far_from_data" && html("b", "Far from the data. "), message),
  );
}

function renderProbabilities(card, labelStyles, { label, probabilities, votes }) {
  const probabilityByClass = new Map(Object.entries(probabilities));
  const voteByClass = new Map(Object.entries(votes ?? {}));
  const getProbability = (name) => probabilityByClass.get(name) ?? 0;
  const allNames = Object.keys(card.classes);
  const isTruncated = allNames.length > MAX_BAR_COUNT;
  // A few classes keep a fixed order, so that the bars do not swap during a drag.
  let names = [...allNames, ...probabilityByClass.keys()];
  if (isTruncated) {
    names = [String(label), ...[...probabilityByClass.keys()].sort((a, b) => getProbability(b) - getProbability(a))];
  }
  names = [...new Set(names)];

  const bars = names
    .slice(0, MAX_BAR_COUNT)
    .map((name) =>
      html(
        "li",
        { title: votes && `${formatPercent(voteByClass.get(name) ?? 0)} of the vote` },
        labelStyles.renderBadge(name),
        createBar(getProbability(name), labelStyles.getStyle(name).color),
        html("span", formatProbability(getProbability(name))),
      ),
    );
  const otherNames = names.slice(MAX_BAR_COUNT);
  const otherProbability = otherNames.reduce((sum, name) => sum + getProbability(name), 0);
  return [
    html(isTruncated ? "ul.bars.truncated" : "ul.bars", bars),
    otherNames.length > 0 &&
      createHint(`Not shown: ${otherNames.length} more, with ${formatProbability(otherProbability)} in all.`),
  ];
}

function renderUncertainty(labelStyles, { prediction_set: predictionSet, interval }, coverage) {
  const level = `${formatNumber(100 * coverage)}%`;
  if (interval) return html("p.uncertainty", `${level} interval: `, html("b", interval.map(formatNumber).join(" to ")));
  return predictionSet && html("p.uncertainty", `${level} set: `, predictionSet.map(labelStyles.renderBadge));
}

/** Render the neighbors' labels, their mean and the interval along a line. */
function renderLabelStrip(labelStyles, prediction) {
  const { label: mean, neighbors } = prediction;
  const interval = prediction.interval ?? [];
  const labels = neighbors.map(({ label }) => label);
  const low = Math.min(mean, ...labels, ...interval);
  const high = Math.max(mean, ...labels, ...interval);
  const getOffset = (label) => formatPercent(high > low ? (label - low) / (high - low) : 0.5, 1);
  const markers = labels.map((label) =>
    html("i", { style: { left: getOffset(label), background: labelStyles.getStyle(label).color } }),
  );
  const intervalBand =
    interval.length > 0 &&
    html("span.interval-band", {
      style: { left: getOffset(interval[0]), right: `calc(100% - ${getOffset(interval[1])})` },
    });
  const line = html("div", intervalBand, markers, html("b", { style: { left: getOffset(mean) } }));
  return html("div.label-strip", html("span", formatNumber(low)), line, html("span", formatNumber(high)));
}
