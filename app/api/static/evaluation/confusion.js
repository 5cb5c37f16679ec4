// The confusion matrix, or the most frequent errors if there are many classes.

import { createColumnHeader, createHint, createPanel, createTable } from "../ui/controls.js";
import { html } from "../ui/dom.js";
import { formatPercent } from "../ui/format.js";

const MAX_MATRIX_CLASSES = 30;
const MAX_NARROW_MATRIX_CLASSES = 6;
const MAX_LISTED_ERRORS = 30;

/**
 * Render the panel.
 * @param {import("../ui/label_styles.js").LabelStyles} labelStyles
 * @param {object} evaluation Of a classifier.
 */
export function renderConfusion(labelStyles, evaluation) {
  const classCount = Object.keys(evaluation.per_class).length;
  if (classCount > MAX_MATRIX_CLASSES) {
    const hint = createHint(`With ${classCount} classes, only the commonest mistakes are listed.`);
    return createPanel("confusion", "Confusion", hint, renderFrequentErrors(labelStyles, evaluation));
  }
  const className = classCount > MAX_NARROW_MATRIX_CLASSES ? "confusion.matrix.dense" : "confusion.matrix";
  const hint = createHint("A line for each true label, a column for each prediction.");
  return createPanel(className, "Confusion", hint, renderMatrix(labelStyles, evaluation));
}

function renderFrequentErrors({ renderBadge }, { confusion }) {
  const cells = Object.entries(confusion).flatMap(([actual, counts]) =>
    Object.entries(counts).map(([predicted, count]) => ({ actual, predicted, count })),
  );
  const rows = cells
    .filter(({ actual, predicted }) => actual !== predicted)
    .sort((a, b) => b.count - a.count)
    .slice(0, MAX_LISTED_ERRORS)
    .map(({ actual, predicted, count }) => [
      html("td", renderBadge(actual)),
      html("td", renderBadge(predicted)),
      html("td", count),
    ]);
  return createTable("Commonest mistakes", ["Labelled", "Predicted", "Rows"].map(createColumnHeader), rows);
}

function renderMatrixCell(count, classRowCount, { isCorrect }) {
  if (count === 0) return html("td", html("i", "·"));
  const opacity = formatPercent(0.1 + 0.35 * Math.sqrt(count / classRowCount));
  const background = `color-mix(in srgb, var(${isCorrect ? "--accent" : "--error"}) ${opacity}, transparent)`;
  return html("td", { style: { background } }, count.toLocaleString("en"));
}

function renderMatrix({ renderBadge }, { confusion, per_class: metricsByClass }) {
  const classNames = Object.keys(metricsByClass);
  const rows = Object.entries(confusion).map(([actual, counts]) => {
    const countByClass = new Map(Object.entries(counts));
    const { rows: rowCount, recall } = metricsByClass[actual];
    return [
      html("th", { scope: "row" }, renderBadge(actual)),
      classNames.map((predicted) =>
        renderMatrixCell(countByClass.get(predicted) ?? 0, rowCount, { isCorrect: predicted === actual }),
      ),
      html("td", formatPercent(recall)),
    ];
  });
  const headerCells = [
    html("td"),
    classNames.map((name) => createColumnHeader(renderBadge(name))),
    createColumnHeader("Right"),
  ];
  return createTable("Confusion matrix", headerCells, rows);
}
