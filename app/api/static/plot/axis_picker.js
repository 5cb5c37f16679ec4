// The controls that choose the column and the scale of one axis.

import { createSelect } from "../ui/controls.js";
import { html } from "../ui/dom.js";

/**
 * Render the controls of an axis.
 * @param {number} axisIndex 0 is horizontal, and 1 is vertical.
 * @param {object[]} columns The columns on offer.
 * @param {{name: string, isLogarithmic: boolean}} choice The current choice.
 * @param {{onColumnChange: (name: string) => void, onScaleChange: (isLogarithmic: boolean) => void}} handlers
 */
export function renderAxisPicker(axisIndex, columns, choice, { onColumnChange, onScaleChange }) {
  const direction = axisIndex === 0 ? "Horizontal" : "Vertical";
  const columnNames = columns.map(({ name }) => name);
  const columnSelect = createSelect(columnNames, choice.name, {
    "aria-label": `${direction} axis`,
    onchange: ({ target }) => onColumnChange(target.value),
  });
  const logCheckbox = html("input", {
    type: "checkbox",
    checked: choice.isLogarithmic,
    disabled: columns[columnNames.indexOf(choice.name)].type === "date",
    "aria-label": `${direction} log scale`,
    onchange: ({ target }) => onScaleChange(target.checked),
  });
  const arrow = html("span", { "aria-hidden": "true" }, axisIndex === 0 ? "→" : "↑");
  return html("div.axis-picker", arrow, columnSelect, html("label.checkbox", logCheckbox, "log"));
}
