// A form with one input for each column.

import { html } from "./dom.js";
import { ValueInput } from "./value_input.js";

const MIN_COLUMNS_FOR_SEARCH = 16;

/**
 * Create the inputs for a query or a row.
 * @param {object[]} columns Entries of the card's `columns`.
 * @param {object} options
 * @param {(name: string, value: *) => void} options.onChange An empty input gives the value null.
 * @param {boolean} [options.allowNewCategory]
 * @returns {{element: Element, setValues: (values: object) => void}}
 */
export function createValueForm(columns, { onChange, allowNewCategory }) {
  const inputByName = new Map();
  for (const column of columns) {
    inputByName.set(
      column.name,
      new ValueInput(column, { allowNewCategory, onChange: (value) => onChange(column.name, value) }),
    );
  }

  function filterInputs({ target }) {
    for (const [name, input] of inputByName) {
      input.element.hidden = !name.toLowerCase().includes(target.value.toLowerCase());
    }
  }

  function setValues(values) {
    for (const [name, input] of inputByName) input.setValue(values[name]);
  }

  const searchInput =
    columns.length >= MIN_COLUMNS_FOR_SEARCH &&
    html("input", {
      type: "search",
      placeholder: "Find a column",
      "aria-label": "Find a column",
      oninput: filterInputs,
    });
  const fields = [...inputByName.values()].map((input) => input.element);
  return { element: html("div.value-form", searchInput, html("div.fields", fields)), setValues };
}
