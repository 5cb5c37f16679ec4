// The searchable table of all stored rows.

import { getJson } from "../api/client.js";
import { countValuesPerRow, getSchemaSignature } from "../model/card.js";
import { buildFilter } from "../query/filter.js";
import { createFilterEditor } from "../query/filter_editor.js";
import {
  createButton,
  createColumnHeader,
  createHint,
  createPanel,
  createTable,
  createWriteButton,
  renderValue,
} from "../ui/controls.js";
import { html, setChildren, updateChildren } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";
import { renderError, renderLoading } from "../ui/status.js";
import { findRows } from "./row_search.js";

const PAGE_SIZE = 10;
const MAX_COLUMN_COUNT = 30;

/** Pages through the rows that match a search text and a filter. */
export class RowTable {
  #session;
  #editor;
  #handlers;
  #searchInput = html("input", {
    type: "search",
    placeholder: "Search any value, or a row number",
    "aria-label": "Search the rows",
  });
  #filterContainer = html("div");
  #results = html("div.row-results");
  #footer = html("div.actions");
  #schemaSignature = null;
  #conditions = [];
  // The scan offset of each page up to the current one.
  #pageOffsets = [0];
  #requestController = new AbortController();

  /**
   * @param {import("../model/session.js").ModelSession} session
   * @param {import("./editor.js").ModelEditor} editor
   * @param {{onRowSelect: (row: object) => void, onRowEdit: (id: number) => void}} handlers
   */
  constructor(session, editor, handlers) {
    this.#session = session;
    this.#editor = editor;
    this.#handlers = handlers;
    this.#searchInput.addEventListener("input", () => this.#loadPage([0]));
    this.element = createPanel(
      "rows",
      "All rows",
      this.#searchInput,
      this.#filterContainer,
      this.#results,
      this.#footer,
    );
    session.subscribe(({ card }) => {
      if (getSchemaSignature(card) !== this.#schemaSignature) this.#resetFilter(card);
      this.#loadPage(this.#pageOffsets);
    });
  }

  #resetFilter(card) {
    this.#schemaSignature = getSchemaSignature(card);
    this.#conditions = [];
    this.#pageOffsets = [0];

    const onChange = (conditions) => {
      this.#conditions = conditions;
      this.#loadPage([0]);
    };
    setChildren(this.#filterContainer, createFilterEditor(card, [], { hasQuery: false, onChange }));
  }

  async #loadPage(pageOffsets) {
    this.#pageOffsets = pageOffsets;
    this.#requestController.abort();
    this.#requestController = new AbortController();
    const { snapshot, path } = this.#session;
    const signal = AbortSignal.any([snapshot.signal, this.#requestController.signal]);
    const { filter } = buildFilter(this.#conditions, snapshot.card.columns);
    const searchText = this.#searchInput.value.trim();

    function fetchRows(offset, limit) {
      const parameters = new URLSearchParams({ offset, limit });
      if (filter) parameters.set("filter", JSON.stringify(filter));
      return getJson(`${path}/rows?${parameters}`, { signal, isBackground: true });
    }

    this.#results.ariaBusy = "true";
    try {
      const page = await findRows(fetchRows, {
        searchText,
        offset: pageOffsets.at(-1),
        pageSize: PAGE_SIZE,
        valuesPerRow: countValuesPerRow(snapshot.card),
        onProgress: (count, total) =>
          setChildren(
            this.#footer,
            renderLoading(`Searched ${count.toLocaleString("en")} of ${formatCount(total, "row")}…`),
          ),
      });
      // The last row of the last page has been removed.
      if (page.rows.length === 0 && pageOffsets.length > 1) return this.#loadPage(pageOffsets.slice(0, -1));
      updateChildren(
        this.#results,
        page.rows.length > 0 ? this.#renderTable(snapshot, page.rows) : createHint("No row matches."),
      );
      this.#renderFooter(snapshot.card, page, searchText);
    } catch (error) {
      if (signal.aborted) return;
      setChildren(
        this.#results,
        renderError(error, () => this.#loadPage(pageOffsets)),
      );
      setChildren(this.#footer);
    }
    this.#results.ariaBusy = "false";
  }

  #renderTable({ card, labelStyles }, rows) {
    const { onRowSelect, onRowEdit } = this.#handlers;
    const editor = this.#editor;
    const names = card.columns
      .map(({ name }) => name)
      .filter((name) => name !== card.label)
      .slice(0, MAX_COLUMN_COUNT);
    const bodyRows = rows.map((row) => {
      const removeRow = () => editor.runWithNotification("Removing…", () => editor.deleteRow(card, row));
      const actions = [
        createButton("Edit", () => onRowEdit(row.id), { class: "link", "aria-label": `Edit row ${row.id}` }),
        createWriteButton("Remove", removeRow, { class: "link danger", "aria-label": `Remove row ${row.id}` }),
      ];
      return [
        html(
          "th",
          { scope: "row" },
          createButton(row.id, () => onRowSelect(row), { class: "link", "aria-label": `Query row ${row.id}` }),
        ),
        html("td.row-actions", actions),
        html("td", labelStyles.renderBadge(row.values[card.label])),
        names.map((name) => html("td", renderValue(row.values[name]))),
      ];
    });
    return createTable("Rows", ["Row", "Change", card.label, ...names].map(createColumnHeader), bodyRows);
  }

  #renderFooter(card, { rows, total, nextOffset }, searchText) {
    const pageOffsets = this.#pageOffsets;
    const skippedCount = (pageOffsets.length - 1) * PAGE_SIZE;
    const range = `${(skippedCount + 1).toLocaleString("en")} to ${(skippedCount + rows.length).toLocaleString("en")}`;
    const summary = createHint(
      rows.length > 0 && (searchText === "" ? `${range} of ${formatCount(total, "row")}.` : `Matches ${range}.`),
      card.columns.length > MAX_COLUMN_COUNT + 1 && " Edit shows every column.",
    );
    updateChildren(
      this.#footer,
      createButton("Previous", () => this.#loadPage(pageOffsets.slice(0, -1)), {
        name: "previous",
        disabled: pageOffsets.length === 1,
      }),
      createButton("Next", () => this.#loadPage([...pageOffsets, nextOffset]), {
        name: "next",
        disabled: nextOffset === null,
      }),
      summary,
    );
  }
}
