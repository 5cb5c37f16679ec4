// Form fields for API options. Names and choices come from the OpenAPI document; only captions are defined here.

import { createField, createSelect } from "./controls.js";
import { html } from "./dom.js";

const TITLES = {
  name: "Model name",
  label: "Label column",
  ignore: "Columns to ignore",
  numbers: "Columns that are numbers",
  categories: "Columns that are categories",
  text: "Columns that are text",
  task: "The labels are",
  header: "First line",
  decimal: "Decimal mark",
  date_order: "Dates",
  match_case: "Capitals",
  k: "Neighbours (k)",
  weights: "Vote weights",
  p: "Minkowski p",
  group: "Group column",
  time: "Time column",
  key: "Key column",
  geo: "Latitude and longitude columns",
  sample_weight: "Row weight column",
};
const CHOICE_TEXTS = {
  task: { classification: "Classes", regression: "Amounts" },
  header: { true: "Names the columns", false: "Is a row" },
  decimal: { ".": "Point: 1,234.5", ",": "Comma: 1.234,5" },
  date_order: { dmy: "Day first", mdy: "Month first" },
  match_case: { true: "a and A differ", false: "a and A are the same" },
};

/** Return the caption of the option `name`. */
function getOptionTitle(name) {
  return TITLES[name] ?? name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
}

/**
 * Create the field of one option. Its empty value stands for the server's default.
 * @param {import("../api/schema.js").Option} option
 * @param {string} [value] The initial value.
 * @param {string} [defaultText] The caption of the empty value.
 */
export function createOptionField({ name, description, choices }, value = "", defaultText = "Automatic") {
  const attributes = { name, title: description };
  const captionedChoices = choices.map((choice) => [choice, CHOICE_TEXTS[name]?.[choice] ?? choice]);
  const control =
    choices.length > 0
      ? createSelect([["", defaultText], ...captionedChoices], value, attributes)
      : html("input", { ...attributes, value, placeholder: defaultText });
  return createField(getOptionTitle(name), control);
}

/** Render the fields of `options` in a collapsed section, with initial values from the object `values`. */
export function renderCollapsibleOptions(title, options, values = {}) {
  const fields = options.map((option) => createOptionField(option, values[option.name]));
  return html("details", html("summary", title), html("div.fields", fields));
}
