// Converts the conditions of the filter editor to the API's `filter` object.

/**
 * @typedef {object} Condition
 * @property {string} column
 * @property {string} operator A key of `OPERATORS`.
 * @property {string} text The operand as typed.
 */

/** The editor's operators. `operand` is "value", "list", "query" or "missing". */
export const OPERATORS = {
  eq: { title: "is", apiName: "eq", operand: "value" },
  ne: { title: "is not", apiName: "ne", operand: "value" },
  lt: { title: "<", apiName: "lt", operand: "value", needsOrder: true },
  lte: { title: "≤", apiName: "lte", operand: "value", needsOrder: true },
  gt: { title: ">", apiName: "gt", operand: "value", needsOrder: true },
  gte: { title: "≥", apiName: "gte", operand: "value", needsOrder: true },
  in: { title: "is one of", apiName: "in", operand: "list" },
  not_in: { title: "is none of", apiName: "not_in", operand: "list" },
  is_missing: { title: "is missing", apiName: "eq", operand: "missing" },
  is_present: { title: "is not missing", apiName: "ne", operand: "missing" },
  eq_query: { title: "= query", apiName: "eq", operand: "query" },
  lt_query: { title: "< query", apiName: "lt", operand: "query", needsOrder: true },
  gt_query: { title: "> query", apiName: "gt", operand: "query", needsOrder: true },
};

/** Return whether the user types the operand of `operator`. */
export function hasTypedOperand(operator) {
  return ["value", "list"].includes(OPERATORS[operator].operand);
}

/** Return the keys of the operators that apply to `column`. Only a feature has a value in the query. */
export function listOperators(column, { hasQuery }) {
  const isOrdered = column.type === "number" || column.type === "date" || column.role === "ignored";
  const isInQuery = hasQuery && column.role === "feature";
  return Object.keys(OPERATORS).filter((key) => {
    const { needsOrder, operand } = OPERATORS[key];
    return (isOrdered || !needsOrder) && (isInQuery || operand !== "query");
  });
}

function parseValue(column, text) {
  const isNumber = column.type === "number" && Number.isFinite(Number(text));
  return isNumber ? Number(text) : text;
}

function parseOperand(column, { operator, text }) {
  const { operand } = OPERATORS[operator];
  if (operand === "missing") return null;
  if (operand === "query") return { query: column.name };
  if (operand === "value") return parseValue(column, text.trim());
  const items = text.split(",").map((item) => item.trim());
  return items.filter(Boolean).map((item) => parseValue(column, item));
}

/** Add a comparison to those of one column. The API takes each operator once per column, and all must hold. */
function addComparison(comparisons, apiName, operand) {
  if (apiName === "ne" && "ne" in comparisons) addComparison(comparisons, "not_in", [operand]);
  else if (apiName === "not_in") comparisons.not_in = [...(comparisons.not_in ?? []), ...operand];
  else if (apiName in comparisons) return false;
  else comparisons[apiName] = operand;
  return true;
}

/**
 * Build the filter. A condition whose operand is still empty is skipped.
 * @param {Condition[]} conditions
 * @param {object[]} columns The card's `columns`.
 * @returns {{filter: object | undefined, duplicates: Condition[]}} `filter` is undefined if no condition applies.
 *   `duplicates` are left out of it, because an earlier condition has the same column and operator.
 */
export function buildFilter(conditions, columns) {
  const comparisonsByColumn = new Map();
  const duplicates = [];
  for (const condition of conditions) {
    const column = columns.find(({ name }) => name === condition.column);
    if (!column || (hasTypedOperand(condition.operator) && condition.text.trim() === "")) continue;
    const comparisons = comparisonsByColumn.get(column.name) ?? {};
    comparisonsByColumn.set(column.name, comparisons);
    const isAdded = addComparison(comparisons, OPERATORS[condition.operator].apiName, parseOperand(column, condition));
    if (!isAdded) duplicates.push(condition);
  }
  return { filter: comparisonsByColumn.size > 0 ? Object.fromEntries(comparisonsByColumn) : undefined, duplicates };
}
