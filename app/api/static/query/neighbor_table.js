// The table of a prediction's neighbors, with each one's vote weight and the reasons for its distance.

import { hasEmbedding } from "../model/card.js";
import { createBar, createButton, createColumnHeader, createHint, createTable, renderValue } from "../ui/controls.js";
import { html } from "../ui/dom.js";
import { formatCount, formatNumber, formatPercent, formatProbability } from "../ui/format.js";

const MAX_ROW_COUNT = 50;
const MAX_COLUMN_COUNT = 12;
const MIN_LABELED_CONTRIBUTION = 0.005;

function selectTopContributors(features, neighbors) {
  if (features.length <= 2 * MAX_COLUMN_COUNT) return features;
  const sumContributions = (name) => neighbors.reduce((sum, { contributions }) => sum + contributions[name], 0);
  const totalByName = new Map(features.map((name) => [name, sumContributions(name)]));
  return features.toSorted((a, b) => totalByName.get(b) - totalByName.get(a)).slice(0, MAX_COLUMN_COUNT);
}

/** A contribution can be negative in a learned space. */
function renderFeatureCell(value, contribution, sharedTerms = []) {
  const percentage = Math.abs(contribution) > MIN_LABELED_CONTRIBUTION && html("small", formatPercent(contribution));
  return html(
    "td",
    html("div.value", renderValue(value), percentage),
    sharedTerms.length > 0 &&
      html(
        "div.shared-terms",
        { title: "Terms shared with the query" },
        sharedTerms.map((term) => html("mark", term)),
      ),
    contribution !== undefined && createBar(Math.max(0, contribution)),
  );
}

/**
 * Render the table, with the query as its first row.
 * @param {import("../model/session.js").Snapshot} snapshot
 * @param {object} query
 * @param {object[]} neighbors From a request with `detail=columns`.
 * @param {(id: number) => void} onEdit Opens a row for correction.
 */
export function renderNeighborTable({ card, labelStyles }, query, neighbors, onEdit) {
  const listedNeighbors = neighbors.slice(0, MAX_ROW_COUNT);
  const features = selectTopContributors(card.features, listedNeighbors);
  const ignoredColumns = card.columns.filter(({ role }) => role !== "feature" && role !== "label");
  const ignoredNames = ignoredColumns.slice(0, MAX_COLUMN_COUNT).map(({ name }) => name);
  const hasWeights = neighbors.some(({ weight }) => weight !== undefined);
  const titles = [
    "Row",
    card.label,
    "Distance",
    ...(hasWeights ? ["Vote"] : []),
    ...features,
    ...ignoredNames.map((name) => `${name} (ignored)`),
  ];

  const queryCells = [
    html("th.query-header", { scope: "row" }, "Query"),
    html("td", "?"),
    html("td"),
    hasWeights && html("td"),
    features.map((name) => renderFeatureCell(query[name])),
    ignoredNames.map(() => html("td")),
  ];
  const neighborRows = listedNeighbors.map(
    ({ id, label, distance, weight, row, contributions, shared_terms: sharedTerms }) => {
      const termsByColumn = new Map(Object.entries(sharedTerms ?? {}));
      return [
        html(
          "th",
          { scope: "row" },
          createButton(id, () => onEdit(id), { class: "link", "aria-label": `Edit neighbour ${id}` }),
        ),
        html("td", labelStyles.renderBadge(label)),
        html("td", formatNumber(distance)),
        hasWeights &&
          html("td.vote-weight", formatProbability(weight), createBar(weight, labelStyles.getStyle(label).color)),
        features.map((name) => renderFeatureCell(row[name], contributions[name], termsByColumn.get(name))),
        ignoredNames.map((name) => html("td", renderValue(row[name]))),
      ];
    },
  );
  const hint = createHint(
    "Beside each value is its column's share of the distance to that row.",
    hasEmbedding(card) && " A negative share means that the difference brings the rows nearer.",
    neighbors.some((neighbor) => neighbor.shared_terms) && " Highlighted terms are shared with the query.",
    listedNeighbors.length < neighbors.length && ` These are the nearest ${MAX_ROW_COUNT}.`,
    features.length < card.features.length &&
      ` Of ${formatCount(card.features.length, "column")}, these ${MAX_COLUMN_COUNT} add most.`,
  );
  return [hint, createTable("Neighbours", titles.map(createColumnHeader), [queryCells, ...neighborRows])];
}
