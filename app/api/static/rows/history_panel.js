// Lists the changes that can be undone.

import { createButton, createHint, createPanel } from "../ui/controls.js";
import { html, updateChildren } from "../ui/dom.js";

/**
 * Create the panel, which is hidden while the history is empty.
 * @param {import("./editor.js").ModelEditor} editor
 */
export function createHistoryPanel(editor) {
  const { history } = editor;
  const list = html("ul.scroll");
  const clearButton = createButton("Clear the list", () => history.clear(), { class: "link" });
  const hint = createHint("Newest first. The list is kept until this tab closes. ", clearButton);
  const panel = createPanel("history", "Your changes", hint, list);

  function renderChange(change) {
    return html(
      "li",
      html("span", change.description),
      editor.createUndoButton(change, { "aria-label": `Undo: ${change.description}` }),
    );
  }

  function renderHistory() {
    panel.hidden = history.changes.length === 0;
    updateChildren(list, history.changes.map(renderChange));
  }

  history.addEventListener("change", renderHistory);
  renderHistory();
  return panel;
}
