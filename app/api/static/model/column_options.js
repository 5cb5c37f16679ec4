// Converts between the card's columns and the column options of PATCH /models/{name}.

/** A column's usage is the option that lists it, or "" if none does, in which case the server infers its type. */
export const USAGE_TITLES = { numbers: "Number", categories: "Category", text: "Text", ignore: "Ignored" };
const USAGE_BY_TYPE = { number: "numbers", category: "categories", text: "text" };

/** Return the usage that keeps `column` as it is. For the label, that is its usage once it is no longer the label. */
export function getColumnUsage({ role, type }) {
  if (role !== "feature" && role !== "label") return "ignore";
  return USAGE_BY_TYPE[type] ?? "";
}

/**
 * Build the body of the request.
 * @param {object} card
 * @param {object} choices
 * @param {string} choices.label
 * @param {string} choices.task "" keeps the task of an unchanged label, and infers that of a new one.
 * @param {Map<string, string>} choices.usageByName
 */
export function buildColumnOptions(card, { label, task, usageByName }) {
  const body = { label, task: task || (label === card.label ? card.task : "auto") };
  for (const usage of Object.keys(USAGE_TITLES)) {
    const names = [...usageByName.keys()].filter((name) => name !== label && usageByName.get(name) === usage);
    body[usage] = names.join(",");
  }
  return body;
}
