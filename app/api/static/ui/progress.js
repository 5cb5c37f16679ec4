// Progress of an upload or a fit.

import { getJson, getModelPath } from "../api/client.js";
import { html, setChildren } from "./dom.js";
import { renderLoading } from "./status.js";

const POLL_INTERVAL_MS = 1000;

/** A progress bar with a caption. */
export class ProgressBar {
  #bar = html("progress", { "aria-label": "Progress" });
  #caption = renderLoading("");
  #processingText;

  /** @param {string} processingText The caption while the server processes the request. */
  constructor(processingText) {
    this.#processingText = processingText;
    this.element = html("div.stack", this.#bar, this.#caption);
    this.#update(processingText);
  }

  /** Show the `fraction` of the request body that has been sent. */
  setUploadFraction(fraction) {
    if (fraction < 1) this.#update("Sending…", fraction);
    else this.#update(this.#processingText);
  }

  /** Show the current step of the fit of the model `modelName`, for as long as this bar is in the document. */
  async watchFit(modelName) {
    const waitForNextPoll = () => new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
    await waitForNextPoll();
    while (this.element.isConnected) {
      // The request that started the fit reports any failure.
      const progress = await getJson(`${getModelPath(modelName)}/progress`, { isBackground: true }).catch(() => null);
      if (progress?.running) this.#update(`${progress.step}… (${Math.round(progress.elapsed_seconds)} s)`);
      await waitForNextPoll();
    }
  }

  #update(caption, fraction) {
    setChildren(this.#caption, caption);
    if (fraction == null) this.#bar.removeAttribute("value");
    else this.#bar.value = fraction;
  }
}
