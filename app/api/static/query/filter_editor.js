// A list of conditions on columns, for a query or for the table of rows.

import { createButton, createSelect } from "../ui/controls.js";
import { html, setChildren, updateChildren } from "../ui/dom.js";
import { buildFilter, hasTypedOperand, listOperators, OPERATORS } from "./filter.js";

let datalistCount = 0;

function listSuggestions(card, column) {
  return column.role === "label" ? Object.keys(card.classes) : (column.values ?? []);
}

/**
 * Create the editor.
 * @param {object} card
 * @param {import("./filter.js").Condition[]} initialConditions
 * @param {object} options
 * @param {boolean} options.hasQuery Whether a condition may refer to the query.
 * @param {(conditions: import("./filter.js").Condition[]) => void} options.onChange
 * @returns {Element}
 */
export function createFilterEditor(card, initialConditions, { hasQuery, onChange }) {
  const columns = card.columns.filter(({ type }) => type !== "vector");
  const columnNames = columns.map(({ name }) => name);
  const list = html("div.conditions");
  const message = html("div.invalid", { role: "alert" });
  let conditions = initialConditions;

  function setConditions(newConditions, { rerender }) {
    conditions = newConditions;
    if (rerender) renderConditions();
    renderDuplicates();
    onChange(conditions);
  }

  function renderDuplicates() {
    const { duplicates } = buildFilter(conditions, columns);
    const describeDuplicate = ({ column }) => html("p", `Only the first condition of this kind on ${column} applies.`);
    setChildren(message, duplicates.map(describeDuplicate));
  }

  function renderOperandInput(column, index) {
    const { operator, text } = conditions[index];
    const isList = OPERATORS[operator].operand === "list";
    const listId = `filter-values-${datalistCount++}`;
    const input = html("input", {
      type: !isList && ["number", "date"].includes(column.type) ? column.type : "text",
      step: "any",
      value: text,
      list: listId,
      placeholder: isList ? "a, b, c" : "value",
      "aria-label": `Value of condition ${index + 1}`,
      oninput: () =>
        setConditions(conditions.with(index, { ...conditions[index], text: input.value }), { rerender: false }),
    });
    const suggestions = listSuggestions(card, column).map((value) => html("option", { value }));
    return [input, html("datalist", { id: listId }, suggestions)];
  }

  function renderCondition(condition, index) {
    const column = columns[columnNames.indexOf(condition.column)];
    const replaceCondition = (changes) =>
      setConditions(conditions.with(index, { ...conditions[index], ...changes }), { rerender: true });
    const columnSelect = createSelect(columnNames, column.name, {
      "aria-label": `Column of condition ${index + 1}`,
      onchange: ({ target }) => replaceCondition({ column: target.value, operator: "eq", text: "" }),
    });
    const operatorChoices = listOperators(column, { hasQuery }).map((key) => [key, OPERATORS[key].title]);
    const operatorSelect = createSelect(operatorChoices, condition.operator, {
      "aria-label": `Operator of condition ${index + 1}`,
      onchange: ({ target }) => replaceCondition({ operator: target.value }),
    });
    const removeButton = createButton("×", () => setConditions(conditions.toSpliced(index, 1), { rerender: true }), {
      "aria-label": `Remove condition ${index + 1}`,
    });
    const operandInput = hasTypedOperand(condition.operator) && renderOperandInput(column, index);
    return html("div.condition", columnSelect, operatorSelect, operandInput, removeButton);
  }

  function renderConditions() {
    updateChildren(list, conditions.map(renderCondition));
  }

  function addCondition() {
    setConditions([...conditions, { column: columnNames[0], operator: "eq", text: "" }], { rerender: true });
    list.lastElementChild.querySelector("select").focus();
  }

  renderConditions();
  renderDuplicates();
  return html("div.filter-editor", list, message, createButton("Add a condition", addCondition));
}
