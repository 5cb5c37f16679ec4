// How much each column counts.

import { getFeatureColumns } from "../model/card.js";
import { createBar, createHint, createPanel } from "../ui/controls.js";
import { html } from "../ui/dom.js";
import { formatCount, formatProbability } from "../ui/format.js";

const MAX_COLUMN_COUNT = 40;

function describeMeasure({ settings }) {
  if (settings.scale === "none") return "The columns are unscaled, so one of large numbers counts for more.";
  if (settings.scale === "learned" || settings.scale === "embedding") {
    return "Learned from the labels: the longer a column's bar, the more it decides which rows are near.";
  }
  return "Each column is scaled to its spread. These figures are not learned from the labels.";
}

/** Render the panel of the card's importances. */
export function renderImportance(card) {
  const columns = getFeatureColumns(card).sort((a, b) => b.importance - a.importance);
  const maxImportance = columns[0].importance || 1;
  const bars = columns
    .slice(0, MAX_COLUMN_COUNT)
    .map(({ name, importance }) =>
      html(
        "li",
        html("bdi", { title: name }, name),
        createBar(importance / maxImportance),
        html("span", formatProbability(importance)),
      ),
    );
  const truncationText =
    columns.length > MAX_COLUMN_COUNT &&
    ` These are the first ${MAX_COLUMN_COUNT} of ${formatCount(columns.length, "column")}.`;
  const title = "Column importance";
  const list = html("ul.bars.scroll", { tabindex: 0, "aria-label": title }, bars);
  return createPanel("importance", title, createHint(describeMeasure(card), truncationText), list);
}
