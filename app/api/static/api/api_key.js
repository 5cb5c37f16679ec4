// Stores the API key for this tab, and prompts for one.

import {
  createCancelButton,
  createField,
  createForm,
  createHint,
  createSubmitButton,
  openDialog,
} from "../ui/controls.js";
import { html } from "../ui/dom.js";
import { runWithStatus } from "../ui/status.js";
import { readItem, writeItem } from "../ui/tab_storage.js";
import { sendRequest } from "./transport.js";

const STORAGE_KEY = "api-key";
const DEFAULT_REASON = "Ask whoever runs the server, or look at what it printed when it started.";
let pendingPrompt = null;

/** Return the stored API key, or null. */
export function getApiKey() {
  return readItem(STORAGE_KEY);
}

/**
 * Prompt for an API key. Concurrent calls share one dialog. The stored key is replaced only by one that the server
 * accepts, so a typing error does not discard a working key.
 * @param {string} [reason] Why a key is required.
 * @returns {Promise<boolean>} Whether a valid key was entered.
 */
export function promptForApiKey(reason = DEFAULT_REASON) {
  pendingPrompt ??= openKeyDialog(reason).finally(() => {
    pendingPrompt = null;
  });
  return pendingPrompt;
}

function openKeyDialog(reason) {
  const input = html("input", { type: "password", required: true, autocomplete: "off", pattern: "[ -~]+" });
  const status = html("div");

  async function saveKey() {
    const apiKey = input.value.trim();
    await sendRequest("GET", "models", { apiKey });
    if (!dialog.open) return;
    writeItem(STORAGE_KEY, apiKey);
    dialog.close("accepted");
  }

  const form = createForm(
    "form.stack",
    () => runWithStatus(status, "Checking…", saveKey),
    html("p", reason),
    createField("Key", input),
    createHint("It is forgotten when this tab closes."),
    status,
    html("div.actions", createSubmitButton("Unlock"), createCancelButton()),
  );
  const dialog = openDialog("This server needs a key", form);
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue === "accepted")));
}
