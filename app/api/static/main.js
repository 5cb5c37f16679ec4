// The entry point: opens the model that the URL names, watches for new versions, and receives files.

import { getApiKey, promptForApiKey } from "./api/api_key.js";
import { getJson } from "./api/client.js";
import { coalesceCalls } from "./api/coalescing.js";
import { parseApiOptions } from "./api/schema.js";
import { renderModelPage } from "./model/page.js";
import { ModelSession } from "./model/session.js";
import { clearHistory } from "./rows/history.js";
import { chooseFile, createButton, createHint } from "./ui/controls.js";
import { html, setChildren } from "./ui/dom.js";
import { renderError, renderLoading } from "./ui/status.js";
import { openUploadDialog } from "./upload/upload_dialog.js";

const VERSION_POLL_INTERVAL_MS = 3000;
const VERSION_POLL_TIMEOUT_MS = 30_000;

const main = document.querySelector("main");
const modelSelect = document.querySelector("#models");
let routeController = new AbortController();
let apiOptions = null;
let session = null;

async function loadApiOptions() {
  apiOptions ??= parseApiOptions(await getJson("openapi.json"));
}

function closeModel() {
  routeController.abort();
  routeController = new AbortController();
  session = null;
}

/** Open the model that the URL names, or else the first. `upload` is set if this tab has just created it. */
async function renderRoute(upload = null) {
  closeModel();
  const { signal } = routeController;
  setChildren(main, html("div.empty-state", renderLoading("Loading…")));
  try {
    const [{ models }] = await Promise.all([getJson("models", { signal }), loadApiOptions()]);
    signal.throwIfAborted();
    const name = new URLSearchParams(location.search).get("model") ?? models[0]?.name;
    renderModelSelect(models, name);
    document.title = name ? `${name} · kNN explorer` : "kNN explorer";
    if (models.some((model) => model.name === name)) await openModel(name, upload, signal);
    else renderEmptyState(name !== undefined && `There is no model named “${name}”.`);
  } catch (error) {
    if (!signal.aborted) {
      setChildren(
        main,
        html(
          "div.empty-state",
          renderError(error, () => renderRoute()),
        ),
      );
    }
  }
}

async function openModel(name, upload, signal) {
  function handleDeletionElsewhere() {
    closeModel();
    clearHistory(name);
    renderEmptyState(`The model “${name}” has been deleted.`);
  }

  function handleDeletion() {
    clearHistory(name);
    navigateToModel(null);
  }

  const newSession = new ModelSession(name, { apiOptions, signal, onDeleted: handleDeletionElsewhere });
  await newSession.refresh();
  session = newSession;
  setChildren(main, renderModelPage(session, { upload, onUploaded: handleUpload, onDeleted: handleDeletion }));
}

function renderModelSelect(models, selectedName) {
  const names = models.map(({ name }) => name);
  const options = names.map((name) => html("option", { value: name, selected: name === selectedName }, name));
  if (!names.includes(selectedName)) {
    options.unshift(html("option", { value: "", selected: true, disabled: true }, "Choose a model"));
  }
  // Replacing the options would close the open list.
  const isUnchanged =
    options.length === modelSelect.length && options.every((option, index) => option.isEqualNode(modelSelect[index]));
  if (!isUnchanged) setChildren(modelSelect, options);
  modelSelect.hidden = names.length === 0;
}

function renderEmptyState(errorMessage) {
  const dropZone = html(
    "div.drop-zone",
    html("img", { src: "static/icon.svg", alt: "", width: 72, height: 72 }),
    html("h1", "Drop a table here"),
    html(
      "p",
      "One row for each example, and a column that holds its label. ",
      "New points are then labelled by their nearest rows.",
    ),
    createButton("Choose a file", () => chooseFile(handleFile), { class: "primary" }),
    createHint("CSV or other delimited text, Excel, OpenDocument, JSON or Parquet"),
  );
  setChildren(main, html("div.empty-state", errorMessage && renderError({ message: errorMessage }), dropZone));
}

function navigateToModel(name, upload) {
  history.pushState(null, "", name === null ? "./" : `?${new URLSearchParams({ model: name })}`);
  renderRoute(upload);
}

function handleUpload(upload) {
  navigateToModel(upload.card.name, upload);
}

async function handleFile(file) {
  await loadApiOptions();
  openUploadDialog(file, { apiOptions, onUploaded: handleUpload });
}

/** Update the list of models, and reload the open one if its version has changed. */
const pollVersions = coalesceCalls(async () => {
  const polledSession = session;
  if (document.hidden || !polledSession) return;
  const signal = AbortSignal.any([polledSession.signal, AbortSignal.timeout(VERSION_POLL_TIMEOUT_MS)]);
  // The next poll repeats a failed one, and the user's own requests report an outage.
  const response = await getJson("models", { signal, isBackground: true }).catch(() => null);
  if (!response) return;
  renderModelSelect(response.models, polledSession.name);
  const version = response.models.find(({ name }) => name === polledSession.name)?.version;
  if (version !== polledSession.card.version) await polledSession.tryRefresh();
});

function addDropListeners() {
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    document.body.classList.add("dragging-file");
  });
  addEventListener("dragleave", () => document.body.classList.remove("dragging-file"));
  addEventListener("drop", (event) => {
    document.body.classList.remove("dragging-file");
    const [file] = event.dataTransfer.files;
    if (!file || event.defaultPrevented) return;
    event.preventDefault();
    if (!document.querySelector("dialog")) handleFile(file);
  });
}

addDropListeners();
modelSelect.addEventListener("change", () => navigateToModel(modelSelect.value));
document.querySelector("#upload").addEventListener("click", () => chooseFile(handleFile));
addEventListener("popstate", () => renderRoute());
addEventListener("focus", pollVersions);
document.addEventListener("visibilitychange", pollVersions);
setInterval(pollVersions, VERSION_POLL_INTERVAL_MS);

const needsApiKey = "locked" in document.body.dataset && getApiKey() === null;
if (!needsApiKey || (await promptForApiKey())) renderRoute();
else {
  setChildren(
    main,
    html(
      "div.empty-state",
      renderError({ message: "This server needs a key." }, () => location.reload()),
    ),
  );
}
