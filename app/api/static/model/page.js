// Assembles the page of one model.

import { EvaluationSection } from "../evaluation/section.js";
import { Explorer } from "../query/explorer.js";
import { QueryState } from "../query/query_state.js";
import { ModelEditor } from "../rows/editor.js";
import { createHistoryPanel } from "../rows/history_panel.js";
import { openRowDialog } from "../rows/row_dialog.js";
import { RowTable } from "../rows/row_table.js";
import { chooseFile } from "../ui/controls.js";
import { html, setChildren } from "../ui/dom.js";
import { openUploadDialog } from "../upload/upload_dialog.js";
import { getSchemaSignature } from "./card.js";
import { openColumnsDialog } from "./columns_dialog.js";
import { openDeleteDialog } from "./delete_dialog.js";
import { createFilePredictionPanel } from "./file_prediction_panel.js";
import { createSettingsPanel } from "./settings_panel.js";
import { ModelSummary } from "./summary.js";

/**
 * Render the page.
 * @param {import("./session.js").ModelSession} session Must have loaded its first snapshot.
 * @param {object} options
 * @param {?import("../upload/upload_dialog.js").Upload} options.upload Set if this tab has just created the model.
 * @param {(upload: import("../upload/upload_dialog.js").Upload) => void} options.onUploaded
 * @param {() => void} options.onDeleted
 * @returns {Element[]}
 */
export function renderModelPage(session, { upload, onUploaded, onDeleted }) {
  const editor = new ModelEditor(session);
  const explorerContainer = html("div");
  let explorerController = new AbortController();
  let explorer;
  let queryState;

  function editRow(rowId) {
    return editor.runWithNotification("Fetching the row…", () => openRowDialog(session, editor, rowId));
  }

  function saveSettings(settings) {
    return editor.runWithNotification("Refitting…", () => editor.updateSettings(session.card, settings));
  }

  function showRow(row) {
    explorer.setQueryFromRow(row, { excludeRow: true });
    explorerContainer.scrollIntoView();
  }

  function handleSettingsSaved() {
    queryState.updateVoteOptions({ k: null });
    explorerContainer.scrollIntoView();
  }

  /** Unless the model is still as this tab uploaded it, the upload dialog asks before replacing it. */
  function readFileAgain() {
    const isUnchanged = upload?.card.version === session.card.version;
    const options = {
      apiOptions: session.apiOptions,
      onUploaded,
      fields: { ...upload?.fields, name: session.name },
      replacedCard: isUnchanged ? session.card : null,
      promptFirst: true,
    };
    if (upload) openUploadDialog(upload.file, options);
    else chooseFile((file) => openUploadDialog(file, options));
  }

  session.subscribe((snapshot) => {
    if (queryState?.schemaSignature !== getSchemaSignature(snapshot.card)) {
      explorerController.abort();
      explorerController = new AbortController();
      const signal = AbortSignal.any([session.signal, explorerController.signal]);
      queryState = new QueryState(snapshot.card);
      explorer = new Explorer(session, queryState, { signal, onRowEdit: editRow, onSettingsChange: saveSettings });
      setChildren(explorerContainer, explorer.element);
    }
    explorer.setSnapshot(snapshot);
  });

  const evaluation = new EvaluationSection(session, {
    editor,
    getQueryState: () => queryState,
    onRowSelect: showRow,
    onSettingsChange: saveSettings,
  });
  const summary = new ModelSummary(evaluation.headline, {
    isExpanded: Boolean(upload),
    onChangeColumns: () => openColumnsDialog(session),
    onReadAgain: readFileAgain,
  });
  session.subscribe(({ card }) => summary.render(card));
  const rowTable = new RowTable(session, editor, { onRowSelect: showRow, onRowEdit: editRow });
  const settingsPanel = createSettingsPanel(session, editor, {
    onSaved: handleSettingsSaved,
    onDelete: () => openDeleteDialog(session, onDeleted),
  });

  return [
    summary.element,
    explorerContainer,
    html("h2.section-title", "How good is it?"),
    evaluation.element,
    html("h2.section-title", "Correct the data"),
    rowTable.element,
    createHistoryPanel(editor),
    html("h2.section-title", "Put it to work"),
    html("div.panel-grid", createFilePredictionPanel(session), settingsPanel),
    editor.notification,
  ];
}
