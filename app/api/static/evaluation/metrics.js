// The headline metric, the result of each validation split, and the panel of further metrics.

import { createHint, createPanel } from "../ui/controls.js";
import { html } from "../ui/dom.js";
import { formatCount, formatNumber, formatPercent } from "../ui/format.js";
import { renderKCurve } from "./k_curve.js";

const MAIN_METRICS = {
  classification: {
    name: "accuracy",
    title: "Accuracy",
    baseline: "largest class",
    format: (accuracy) => formatPercent(accuracy, 1),
    describe: (accuracy) => `${formatPercent(accuracy, 1)} accurate`,
  },
  regression: {
    name: "rmse",
    title: "Typical error (RMSE)",
    baseline: "mean",
    format: formatNumber,
    describe: (rmse) => `typical error ${formatNumber(rmse)}`,
  },
};
const SECONDARY_METRIC_TITLES = {
  mae: "Mean absolute error",
  r2: "R²",
  auc: "AUC",
  average_precision: "Average precision",
  log_loss: "Log loss",
  brier: "Brier score",
};

function describeSplit({ kind, column }) {
  if (kind === "time") return `on later rows, by ${column}`;
  if (kind === "group") return `on new values of ${column}`;
  return "on random rows";
}

/** Return the headline figure as text. It names its split, unless that is the only one and random. */
export function describeHeadline(card, evaluation) {
  const { name, describe } = MAIN_METRICS[card.task];
  const { split, splits = [] } = evaluation;
  const namesSplit = split && (split.kind !== "random" || splits.length > 1);
  return namesSplit ? `${describe(evaluation[name])} ${describeSplit(split)}` : describe(evaluation[name]);
}

/** Return the results of the splits other than the headline's, as texts. */
export function describeOtherSplits(card, { split, splits = [] }) {
  const { name, format } = MAIN_METRICS[card.task];
  const otherSplits = splits.filter(({ kind, column }) => kind !== split?.kind || column !== split?.column);
  return otherSplits.map((entry) => `${format(entry[name])} ${describeSplit(entry)}`);
}

/** Render the panel with the main metric, its interval, its baseline and its curve over k. */
export function renderMetrics(card, evaluation) {
  const { name, title, baseline, format } = MAIN_METRICS[card.task];
  const isPercentage = name === "accuracy";
  const valueWithoutDuplicates = evaluation[`${name}_without_twins`];
  const secondaryMetrics = Object.entries(SECONDARY_METRIC_TITLES)
    .filter(([key]) => evaluation[key] != null)
    .map(([key, metricTitle]) => html("li", `${metricTitle} `, html("b", formatNumber(evaluation[key]))));
  const splitResults = (evaluation.splits ?? []).map((split) =>
    html("li", html("b", format(split[name])), ` ${describeSplit(split)}`),
  );
  const points = evaluation.by_k.map((entry) => ({ k: entry.k, value: entry[name] * (isPercentage ? 100 : 1) }));
  return createPanel(
    "metrics",
    title,
    html(
      "p.main-metric",
      html("b", format(evaluation[name])),
      ` 95% interval ${evaluation.interval.map(format).join(" to ")}`,
    ),
    splitResults.length > 1 && html("ul.properties.splits", splitResults),
    createHint(
      `Always answering the ${baseline} gets ${format(evaluation.baseline)}. `,
      valueWithoutDuplicates != null &&
        `With ${formatCount(evaluation.duplicates, "repeated row")} held out beside their copies: ` +
          `${format(valueWithoutDuplicates)}.`,
    ),
    secondaryMetrics.length > 0 && html("ul.properties", secondaryMetrics),
    points.length > 0 && renderKCurve(points, card.settings.k, { isPercentage }),
    createHint(points.length > 0 && "The ring marks the model's k. ", `Method: ${evaluation.method}.`),
  );
}
