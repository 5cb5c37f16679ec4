// The rows whose neighbors disagree with their label, each with a control to correct it.

import {
  createButton,
  createColumnHeader,
  createHint,
  createPanel,
  createSelect,
  createTable,
  createWriteButton,
} from "../ui/controls.js";
import { html } from "../ui/dom.js";

const MAX_SELECT_CLASSES = 200;

function createLabelInput(card, { id, label, predicted }) {
  const attributes = { "aria-label": `New label for row ${id}`, required: true };
  if (card.task === "regression") return html("input", { ...attributes, type: "number", step: "any", value: label });
  const classNames = Object.keys(card.classes);
  if (classNames.length > MAX_SELECT_CLASSES) return html("input", { ...attributes, value: predicted });
  return createSelect(classNames, String(predicted), attributes);
}

/**
 * Render the panel.
 * @param {import("../model/session.js").Snapshot} snapshot
 * @param {{id: number, label: *, predicted: *}[]} suspects From the evaluation.
 * @param {import("../rows/editor.js").ModelEditor} editor
 * @param {(row: object) => void} onRowSelect Makes a row the query.
 */
export function renderLabelErrors({ card, labelStyles }, suspects, editor, onRowSelect) {
  function renderRow(suspect) {
    const { id, label, predicted } = suspect;
    const input = createLabelInput(card, suspect);
    const selectRow = () =>
      editor.runWithNotification("Fetching the row…", async () => onRowSelect(await editor.fetchRow(id)));

    async function saveLabel() {
      if (!input.reportValidity()) return;
      const newLabel = card.task === "regression" ? input.valueAsNumber : input.value;
      await editor.runWithNotification("Saving…", async () => {
        await editor.updateRow(card, { id, values: { [card.label]: label } }, { [card.label]: newLabel });
        // The row keeps its height until the next evaluation, so that no other Save button moves under the pointer.
        controls.replaceChildren("Saved");
      });
    }

    const saveButton = createWriteButton("Save", saveLabel, { "aria-label": `Save row ${id}` });
    const controls = html("div.actions", input, saveButton);
    if (!input.options) input.addEventListener("keydown", ({ key }) => key === "Enter" && saveButton.click());
    return [
      html(
        "th",
        { scope: "row" },
        createButton(id, selectRow, { class: "link", "aria-label": `Make row ${id} the query` }),
      ),
      html("td", labelStyles.renderBadge(label)),
      html("td", labelStyles.renderBadge(predicted)),
      html("td", controls),
    ];
  }

  const title = "Suspected mislabels";
  if (suspects.length === 0) {
    return createPanel("label-errors", title, createHint("None: no row's neighbours clearly disagree with it."));
  }
  const headerCells = ["Row", "Labelled", "Predicted", "Change to"].map(createColumnHeader);
  const hint = createHint("Their neighbours disagree with them. Press a row's number to see them.");
  return createPanel("label-errors", title, hint, createTable(title, headerCells, suspects.map(renderRow)));
}
