// Confirms the deletion of a model.

import { callApi } from "../api/client.js";
import { createCancelButton, createWriteButton, openDialog } from "../ui/controls.js";
import { html, setChildren } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { runWithStatus } from "../ui/status.js";
import { ConflictError } from "./session.js";

/**
 * Open the dialog. The model is deleted only if it is still the version that the dialog describes.
 * @param {import("./session.js").ModelSession} session
 * @param {() => void} onDeleted
 */
export function openDeleteDialog(session, onDeleted) {
  const description = html("p");
  const status = html("div");
  let card;

  function renderDescription() {
    card = session.card;
    setChildren(description, `Its ${formatCount(card.rows, "row")} cannot be brought back.`);
  }

  async function deleteModel() {
    try {
      await callApi("DELETE", session.path, { version: card.version });
    } catch (error) {
      if (!error.isVersionMismatch) throw error;
      await session.refresh();
      renderDescription();
      throw new ConflictError();
    }
    dialog.close();
    onDeleted();
  }

  renderDescription();
  const deleteButton = createWriteButton("Delete", () => runWithStatus(status, "Deleting…", deleteModel), {
    class: "danger",
  });
  const actions = html("div.actions", createCancelButton("Keep it"), deleteButton);
  const dialog = openDialog(`Delete ${card.name}?`, html("div.stack", description, status, actions));
}
