// The heading of a model's page: its size and headline metric, and what was read and chosen.

import { formatOptionValue } from "../api/schema.js";
import { createButton } from "../ui/controls.js";
import { html, setChildren, updateChildren } from "../ui/dom.js";
import { formatCount } from "../ui/format.js";

// These qualify the headline metric, so they are always visible.
const VALIDATION_NOTE_CODES = [
  "label_leakage",
  "group_dependence",
  "time_dependence",
  "class_never_predicted",
  "no_better_than_baseline",
];
const COLUMN_NOTE_CODES = [
  "label_chosen",

  "column_ignored",
  "mixed_column",
  "zero_padded",
  "mixed_units",
  "label_leakage",
];
const READ_NOTE_CODES = ["sheet_chosen", "encoding_guessed", "case_matters", "date_order"];
const VALUE_NAMES = new Map([
  [true, "yes"],
  [false, "no"],
  ["\t", "tab"],
  [" ", "space"],
  [",", "comma"],
  [";", "semicolon"],
]);

/** Shows the card of the current model version. */
export class ModelSummary {
  #headline;
  #handlers;
  #title = html("div.title");
  #validationNotes = html("div.validation-notes");
  #details;

  /**
   * @param {Element} headline Holds the main metric.
   * @param {object} options
   * @param {boolean} options.isExpanded Whether the details start open.
   * @param {() => void} options.onChangeColumns
   * @param {() => void} options.onReadAgain Uploads the file again with other options.
   */
  constructor(headline, { isExpanded, ...handlers }) {
    this.#headline = headline;
    this.#handlers = handlers;
    this.#details = html("details", { open: isExpanded });
    this.element = html("div.model-summary", this.#title, this.#validationNotes, this.#details);
  }

  /** Show `card`. */
  render(card) {
    const isValidationNote = ({ code }) => VALIDATION_NOTE_CODES.includes(code);
    const otherNotes = card.notes.filter((note) => !isValidationNote(note));
    const description = html(
      "p",
      html(
        "span",
        formatCount(card.rows, "row"),
        card.unlabeled_rows > 0 && ` (and ${card.unlabeled_rows.toLocaleString("en")} with no label)`,
      ),
      html("span", "predicts ", html("b", card.label), ` from ${formatCount(card.features.length, "column")}`),
      this.#headline,
    );
    updateChildren(
      this.#title,
      html("h1", card.name),
      description,
      createButton("Change columns", this.#handlers.onChangeColumns, { name: "columns" }),
    );
    setChildren(
      this.#validationNotes,
      card.notes.filter(isValidationNote).map((note) => html("p.warning", this.#renderNote(card, note))),
    );
    setChildren(
      this.#details,
      html(
        "summary",
        "What was read and chosen",
        otherNotes.length > 0 && ` (${formatCount(otherNotes.length, "note")})`,
      ),
      html("ul.properties", renderProperties(card), html("li.action", this.#createReadAgainButton())),
      otherNotes.length > 0 &&
        html(
          "ul.notes",
          otherNotes.map((note) => html("li", this.#renderNote(card, note))),
        ),
    );
  }

  /** A note's message names API options, so a link to the matching control follows it. */
  #renderNote(card, { code, message }) {
    const text =
      code === "label_chosen" ? `The label was not named, so the column “${card.label}” was chosen.` : message;
    const columnsButton =
      COLUMN_NOTE_CODES.includes(code) &&
      createButton("Change columns", this.#handlers.onChangeColumns, { class: "link" });
    return [text, " ", columnsButton, READ_NOTE_CODES.includes(code) && this.#createReadAgainButton()];
  }

  #createReadAgainButton() {
    return createButton("Read the file again", this.#handlers.onReadAgain, { class: "link" });
  }
}

function renderProperties(card) {
  const ignoredNames = card.columns.filter(({ role }) => role === "ignored").map(({ name }) => name);
  const properties = { ...card.source, ignored: ignoredNames.join(", ") || null, ...card.options, ...card.settings };
  return Object.entries(properties)
    .filter(([, value]) => value !== null)
    .map(([name, value]) =>
      html(
        "li",
        `${name} `,
        html("b", VALUE_NAMES.get(value) ?? formatOptionValue(value)),
        card.chosen.includes(name) && " (chosen)",
      ),
    );
}
