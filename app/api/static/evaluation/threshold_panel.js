// The slider for the decision threshold of a two-class model, with the precision and recall at each threshold.

import { getSavedOption } from "../model/card.js";
import { toClassWeights, toThreshold } from "../query/threshold.js";
import { createBar, createHint, createPanel, createWriteButton } from "../ui/controls.js";
import { html, setChildren } from "../ui/dom.js";
import { formatNumber, formatPercent } from "../ui/format.js";

function findNearestIndex(entries, threshold) {
  const differences = entries.map((entry) => Math.abs(entry.threshold - threshold));
  return differences.indexOf(Math.min(...differences));
}

/** Precision is null at a threshold that no row reaches. */
function renderRate(title, rate) {
  return html(
    "li",
    html("span", title),
    createBar(rate ?? 0),
    html("span", rate === null ? "n/a" : formatPercent(rate, 1)),
  );
}

/**
 * Render the panel, or null if the evaluation has no thresholds.
 * @param {import("../model/session.js").Snapshot} snapshot
 * @param {object} evaluation
 * @param {import("../query/query_state.js").QueryState} state Receives the threshold.
 * @param {(settings: object) => Promise<void>} onSettingsChange Saves settings with the model.
 */
export function renderThresholdPanel({ card, labelStyles, signal }, evaluation, state, onSettingsChange) {
  // A class weight must be positive and finite.
  const entries = (evaluation.thresholds ?? []).filter(({ threshold }) => threshold > 0 && threshold < 1);
  if (entries.length === 0) return null;
  entries.sort((a, b) => a.threshold - b.threshold);
  const positiveClass = String(evaluation.positive_class);
  const savedThreshold = toThreshold(positiveClass, getSavedOption(card, "class_weights"), card.classes);
  const output = html("output");
  const rates = html("ul.bars");
  const slider = html("input", {
    type: "range",
    min: 0,
    max: entries.length - 1,
    "aria-label": "Threshold",
    oninput: () =>
      state.updateVoteOptions({ threshold: { positiveClass, value: entries[slider.valueAsNumber].threshold } }),
  });

  async function saveThreshold() {
    await onSettingsChange({ class_weights: toClassWeights(positiveClass, state.threshold.value) });
  }

  const saveButton = createWriteButton("Save this threshold", saveThreshold);

  function renderThreshold() {
    const index = findNearestIndex(entries, state.threshold?.value ?? savedThreshold);
    const { threshold, precision, recall } = entries[index];
    slider.value = index;
    slider.ariaValueText = formatNumber(threshold);
    saveButton.disabled = state.threshold === null || Math.abs(threshold - savedThreshold) < 1e-9;
    setChildren(output, formatNumber(threshold));
    setChildren(rates, renderRate("Precision", precision), renderRate("Recall", recall));
  }

  state.addEventListener("vote-options", renderThreshold, { signal });
  renderThreshold();
  return createPanel(
    "threshold",
    "Threshold",
    html("p", "Predict ", labelStyles.renderBadge(positiveClass), " above a probability of ", output),
    html("div.slider-row", slider),
    rates,
    createHint(
      "Precision is how many of the rows that are given this class really have it. ",
      "Recall is how many of the rows that have it are found. ",
      "The prediction and the shading above follow the slider. Only saving changes the model.",
    ),
    html("div.actions", saveButton),
  );
}
