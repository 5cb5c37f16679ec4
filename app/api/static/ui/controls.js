// Buttons, fields, tables and dialogs.

import { html } from "./dom.js";
import { formatCell } from "./format.js";

/** Create a button that calls `onClick` and does not submit its form. */
export function createButton(text, onClick, attributes = {}) {
  return html("button", { type: "button", onclick: onClick, ...attributes }, text);
}

/**
 * Create a button that changes stored data. It is disabled until the promise of `write` settles, and it ignores the
 * second click of a double-click, which may hit another row's button after the list is re-rendered.
 */
export function createWriteButton(text, write, attributes = {}) {
  async function handleClick({ detail: clickCount }) {
    if (clickCount > 1) return;
    button.disabled = true;
    try {
      await write();
    } finally {
      button.disabled = false;
    }
  }
  const button = createButton(text, handleClick, attributes);
  return button;
}

/** Create the primary button of a form. */
export function createSubmitButton(text) {
  return html("button.primary", text);
}

/** Create a label with the caption `title` around `control`. */
export function createField(title, control) {
  return html("label.field", html("span", { title }, title), control);
}

/** Create a paragraph of secondary text. */
export function createHint(...content) {
  return html("p.hint", content);
}

/** Create a titled section. `className` may list several classes, separated by dots. */
export function createPanel(className, title, ...content) {
  return html(`section.panel.${className}`, html("h2", title), content);
}

/** Create a horizontal bar that is filled to `fraction`, from 0 to 1. `color` defaults to the accent color. */
export function createBar(fraction, color) {
  return html("span.bar", html("span", { style: { width: `${100 * fraction}%`, background: color } }));
}

/** Create a select element. Each of `choices` is a string, or a [value, text] pair. */
export function createSelect(choices, selectedValue, attributes = {}) {
  const options = choices.map((choice) => {
    const [value, text] = Array.isArray(choice) ? choice : [choice, choice];
    return html("option", { value, selected: value === selectedValue }, text);
  });
  return html("select", attributes, options);
}

/**
 * Create a form that calls `onSubmit` with its named values instead of navigating.
 * Further submissions are ignored until the promise of `onSubmit` settles.
 */
export function createForm(selector, onSubmit, ...content) {
  const form = html(selector, content);
  let isSubmitting = false;
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    if (isSubmitting) return;
    isSubmitting = true;
    try {
      await onSubmit(Object.fromEntries(new FormData(form)));
    } finally {
      isSubmitting = false;
    }
  });
  return form;
}

/** Create the header cell of a table column. */
export function createColumnHeader(content) {
  return html("th", { scope: "col", title: typeof content === "string" && content }, content);
}

/** Create a scrollable table with the accessible name `title`. `rows` has one array of cells per row. */
export function createTable(title, headerCells, rows) {
  const bodyRows = rows.map((cells) => html("tr", cells));
  const table = html("table", html("thead", html("tr", headerCells)), html("tbody", bodyRows));
  return html("div.scroll", { role: "region", "aria-label": title, tabindex: 0 }, table);
}

/** Render a stored value, which is null if it is missing. */
export function renderValue(value) {
  if (value == null) return html("i", "missing");
  return html("bdi", { title: typeof value === "string" && value }, formatCell(value));
}

/** Open a modal dialog, which is removed from the document when it closes. */
export function openDialog(title, ...content) {
  const dialog = html("dialog", { "aria-label": title, onclose: () => dialog.remove() }, html("h2", title), content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/** Create a button that closes the dialog that contains it. */
export function createCancelButton(text = "Cancel") {
  return createButton(text, ({ target }) => target.closest("dialog").close());
}

/** Resolve once no dialog is open. */
export async function waitForDialogsToClose() {
  while (document.querySelector("dialog[open]")) {
    await new Promise((resolve) => document.querySelector("dialog[open]").addEventListener("close", resolve));
  }
}

/** Open the browser's file chooser, and call `onFile` with the selected file. */
export function chooseFile(onFile) {
  const input = html("input", { type: "file" });
  input.addEventListener("change", () => {
    if (input.files.length > 0) onFile(input.files[0]);
  });
  input.click();
}
