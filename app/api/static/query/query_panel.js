// The panel in which the query is entered: its values, its filter and coverage, and its curl command.

import { getApiKey } from "../api/api_key.js";
import { formatCurlCommand } from "../api/curl.js";
import { getFeatureColumns } from "../model/card.js";
import { createButton, createField, createHint, createPanel, createSelect } from "../ui/controls.js";
import { html, setChildren, updateChildren } from "../ui/dom.js";
import { formatPercent } from "../ui/format.js";
import { createValueForm } from "../ui/value_form.js";
import { createFilterEditor } from "./filter_editor.js";

const COVERAGE_LEVELS = [0.5, 0.8, 0.9, 0.95, 0.99];

/** Browsers provide the clipboard only over HTTPS or on localhost. Return whether `text` was copied. */
async function copyToClipboard(text) {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    return false;
  }
}

/** Shows and edits a `QueryState`. */
export class QueryPanel {
  #session;
  #state;
  #onQueryChange;
  #origin = createHint();
  #formContainer = html("div");
  #form = null;
  #categoriesKey = null;
  #command = html("div");

  /**
   * @param {import("../model/session.js").ModelSession} session
   * @param {import("./query_state.js").QueryState} state
   * @param {{onQueryChange: (values: object) => void, onNearestRow: () => void, onRandomRow: () => void}} handlers
   */
  constructor(session, state, { onQueryChange, onNearestRow, onRandomRow }) {
    this.#session = session;
    this.#state = state;
    this.#onQueryChange = onQueryChange;
    const actions = html(
      "div.actions",
      createButton("Nearest dot", onNearestRow, { title: "Copy every value of the row drawn nearest" }),
      createButton("Random row", onRandomRow),
      createButton("Copy as curl", () => this.#copyCommand()),
    );
    this.element = createPanel(
      "query",
      "Query",
      this.#origin,
      this.#formContainer,
      this.#renderOptions(),
      actions,
      this.#command,
    );
  }

  /** Show the state. The inputs are rebuilt only if their choices have changed, so that typing is not disturbed. */
  update() {
    const columns = getFeatureColumns(this.#session.card);
    const categoriesKey = JSON.stringify(columns.map(({ values }) => values?.toSorted()));
    if (categoriesKey !== this.#categoriesKey) {
      this.#categoriesKey = categoriesKey;
      this.#form = createValueForm(columns, { onChange: (name, value) => this.#onQueryChange({ [name]: value }) });
      setChildren(this.#formContainer, this.#form.element);
    }
    this.#form.setValues(this.#state.query);
    updateChildren(this.#origin, this.#renderOrigin());
    setChildren(this.#command);
  }

  #renderOrigin() {
    const state = this.#state;
    const { sourceRowId, excludedRowId } = state;
    if (sourceRowId === null) return "An empty value counts as missing.";

    const checkbox = html("input", {
      type: "checkbox",
      name: "exclude-source-row",
      checked: excludedRowId !== null,
      onchange: ({ target }) => state.updateVoteOptions({ excludedRowId: target.checked ? sourceRowId : null }),
    });
    return [`A copy of row ${sourceRowId}. `, html("label.checkbox", checkbox, "Leave that row out")];
  }

  #renderOptions() {
    const { card } = this.#session;
    const state = this.#state;
    const coverageChoices = COVERAGE_LEVELS.map((level) => [String(level), `${formatPercent(level)} coverage`]);
    const coverageSelect = createSelect([["", "None"], ...coverageChoices], String(state.coverage), {
      onchange: ({ target }) => state.updateVoteOptions({ coverage: Number(target.value) || null }),
    });
    const filterEditor = createFilterEditor(card, state.conditions, {
      hasQuery: true,
      onChange: (conditions) => state.updateVoteOptions({ conditions }),
    });
    const content = html(
      "div.stack",
      createField(card.task === "regression" ? "Prediction interval" : "Set of likely classes", coverageSelect),
      createHint("Only rows that meet every condition may vote."),
      filterEditor,
    );
    const open = state.conditions.length > 0 || state.coverage !== null;
    return html("details", { open }, html("summary", "Uncertainty and filter"), content);
  }

  async #copyCommand() {
    const url = new URL("predict", location.href).href;
    const command = formatCurlCommand(url, this.#state.getRequestBody(this.#session.card), {
      needsApiKey: getApiKey() !== null,
    });
    const isCopied = await copyToClipboard(command);
    const status = html("p.hint", { role: "status" }, isCopied ? "Copied." : "Select this and copy it.");
    setChildren(this.#command, status, html("pre", { tabindex: 0 }, command));
  }
}
