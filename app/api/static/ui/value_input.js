// An input for one cell, of a kind that suits the column's type.

import { createField, createSelect } from "./controls.js";
import { html } from "./dom.js";
import { parseVector } from "./vector_parsing.js";

let datalistCount = 0;

function createDateControl({ lowest, highest }) {
  const hasTime = `${lowest}${highest}`.includes("T");
  if (hasTime) return html("input", { type: "datetime-local", step: 1, max: "9999-12-31T23:59:59" });
  return html("input", { type: "date", max: "9999-12-31" });
}

function createControl(column, allowNewCategory) {
  const { type, values = [], distinct } = column;
  if (type === "number") return html("input", { type, step: "any", placeholder: "missing" });
  if (type === "date") return createDateControl(column);
  if (type === "text" && column.role === "feature") return html("textarea", { rows: 3, placeholder: "missing" });
  if (type === "vector") return html("textarea.vector", { rows: 2, placeholder: "[0.1, 0.2, …]", spellcheck: "false" });
  if (!allowNewCategory && distinct <= values.length) return createSelect([...values, ["", "(missing)"]]);
  return html("input", { placeholder: "missing", list: `categories-${datalistCount++}` });
}

/** A labeled control. An empty control stands for a missing value, which is null. */
export class ValueInput {
  #column;
  #control;
  #value;

  /**
   * @param {object} column An entry of the card's `columns`.
   * @param {{onChange?: (value: *) => void, allowNewCategory?: boolean}} options `onChange` receives valid input only.
   */
  constructor(column, { onChange, allowNewCategory = false }) {
    this.#column = column;
    this.#control = createControl(column, allowNewCategory);
    const listId = this.#control.getAttribute("list");
    const suggestions = (column.values ?? []).map((value) => html("option", { value }));
    const datalist = listId && html("datalist", { id: listId }, suggestions);
    const message = html("small.invalid", { role: "alert", hidden: true });
    this.element = createField(column.name, [this.#control, datalist, message]);
    this.#control.addEventListener("input", () => {
      const error = this.#readControl(onChange);
      this.#control.setCustomValidity(error ?? "");
      message.textContent = error;
      message.hidden = !error;
    });
  }

  /** Show `value`. The control is untouched if it already holds that value, so that typing is not disturbed. */
  setValue(value) {
    if (this.#value === value) return;
    this.#value = value;
    const control = this.#control;
    const text = this.#formatValue(value);
    const isOffered = !control.options || [...control.options].some((option) => option.value === text);
    if (!isOffered) control.add(new Option(text, text));
    control.value = text;
    control.setCustomValidity("");
    this.element.querySelector(".invalid").hidden = true;
  }

  #formatValue(value) {
    if (value == null) return "";
    if (Array.isArray(value)) return `[${value.join(", ")}]`;
    if (this.#column.type !== "date") return String(value);
    // A date control would blank a value with a time of day.
    if (value.includes("T")) this.#control.type = "datetime-local";
    if (this.#control.type === "date") return value;
    return value.includes("T") ? value.slice(0, "YYYY-MM-DDThh:mm:ss".length) : `${value}T00:00`;
  }

  /** Pass the control's value to `onChange`. Return the reason if it is invalid, or else null. */
  #readControl(onChange) {
    if (this.#control.validity.badInput) return null;
    try {
      this.#value = this.#parseText(this.#control.value);
    } catch (error) {
      return error.message;
    }
    onChange?.(this.#value);
    return null;
  }

  #parseText(text) {
    if (text === "") return null;
    if (this.#column.type === "number") return Number(text);
    if (this.#column.type === "vector") return parseVector(text, this.#column.length);
    return text;
  }
}
