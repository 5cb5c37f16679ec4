// The form for the settings that are saved with the model.

import { formatOptionValue, parseOptionValue } from "../api/schema.js";
import { createButton, createForm, createHint, createPanel, createSubmitButton } from "../ui/controls.js";
import { html, updateChildren } from "../ui/dom.js";
import { FormDraft } from "../ui/form_draft.js";
import { createOptionField } from "../ui/option_fields.js";
import { ProgressBar } from "../ui/progress.js";
import { runWithStatus } from "../ui/status.js";
import { getSavedOption } from "./card.js";
import { USAGE_TITLES } from "./column_options.js";

const MAIN_SETTING_NAMES = ["k", "metric", "scale", "weights"];
// "Change columns" edits these.
const COLUMN_OPTION_NAMES = ["label", "task", ...Object.keys(USAGE_TITLES)];

function getFieldText(card, name) {
  const value = getSavedOption(card, name);
  return value === "auto" ? "" : formatOptionValue(value);
}

function renderSettingField(card, option) {
  const defaultText = card.chosen.includes(option.name) ? `auto (${card.settings[option.name]})` : "auto";
  return createOptionField(option, getFieldText(card, option.name), option.hasAuto ? defaultText : "Default");
}

/**
 * Create the panel.
 * @param {import("./session.js").ModelSession} session
 * @param {import("../rows/editor.js").ModelEditor} editor
 * @param {{onSaved: () => void, onDelete: () => void}} handlers
 */
export function createSettingsPanel(session, editor, { onSaved, onDelete }) {
  const options = [...session.apiOptions.refit.values()].filter(({ name }) => !COLUMN_OPTION_NAMES.includes(name));
  const mainOptions = options.filter(({ name }) => MAIN_SETTING_NAMES.includes(name));
  const otherOptions = options.filter((option) => !mainOptions.includes(option));
  const mainFields = html("div.fields");
  const otherFields = html("div.fields");
  const fields = html(
    "div.stack",
    mainFields,
    otherOptions.length > 0 && html("details", html("summary", "More settings"), otherFields),
  );
  const draft = new FormDraft(fields);
  const status = html("div");

  function renderFields({ card }) {
    updateChildren(
      mainFields,
      mainOptions.map((option) => renderSettingField(card, option)),
    );
    updateChildren(
      otherFields,
      otherOptions.map((option) => renderSettingField(card, option)),
    );
    draft.restore();
  }

  /** Only edited settings are sent, so that a setting that was saved elsewhere is never reset. */
  function saveSettings(values) {
    const { card } = session;
    const settings = {};
    for (const option of options.filter(({ name }) => draft.has(name))) {
      const text = values[option.name].trim();
      const defaultValue = option.hasAuto ? "auto" : option.defaultValue;
      settings[option.name] = text === "" ? defaultValue : parseOptionValue(option, text);
    }
    // The automatic settings are chosen again, to suit the edited ones.
    const automaticSettings = Object.fromEntries(card.chosen.map((name) => [name, "auto"]));
    const progress = new ProgressBar("Refitting…");
    progress.watchFit(session.name);
    return runWithStatus(status, progress.element, async () => {
      await editor.updateSettings(card, { ...automaticSettings, ...settings });
      draft.clear();
      renderFields(session.snapshot);
      onSaved();
    });
  }

  session.subscribe(renderFields);
  const hint = createHint(
    "These are saved with the model, for everyone who uses it. The slider above only tries a k out.",
  );
  const actions = html(
    "div.actions",
    createSubmitButton("Save and refit"),
    createButton("Delete model", onDelete, { class: "danger" }),
  );
  return createPanel("settings", "Settings", createForm("form.stack", saveSettings, hint, fields, actions, status));
}
