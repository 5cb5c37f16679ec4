// Loading, success and error messages.

import { createButton } from "./controls.js";
import { html, setChildren } from "./dom.js";

/** Render a spinner followed by `text`. */
export function renderLoading(text) {
  return html("p.loading", { role: "status" }, text);
}

/** Render the message of `error`, with a retry button if `onRetry` is given. */
export function renderError(error, onRetry) {
  const retryButton = onRetry && createButton("Try again", onRetry);
  return html("div.error", { role: "alert" }, html("span", error.message), retryButton);
}

/** Render a confirmation, followed by optional buttons. */
export function renderSuccess(message, ...buttons) {
  return html("p.success", { role: "status" }, html("span", message), buttons);
}

/**
 * Run an operation and show its state in `container`.
 * @param {Element} container
 * @param {string | Element} loading Shown until `operation` settles.
 * @param {() => Promise<*>} operation Its result, or its error, replaces `loading`.
 */
export async function runWithStatus(container, loading, operation) {
  setChildren(container, typeof loading === "string" ? renderLoading(loading) : loading);
  try {
    setChildren(container, await operation());
  } catch (error) {
    setChildren(container, error.name !== "AbortError" && renderError(error));
  }
}
