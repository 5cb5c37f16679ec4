// Authenticated requests to the public API.

import { getApiKey, promptForApiKey } from "./api_key.js";
import { sendRequest } from "./transport.js";

/** Return the URL path of the model `name`. */
export function getModelPath(name) {
  return `models/${encodeURIComponent(name)}`;
}

/**
 * Send a request with the stored API key. If the key is missing or insufficient, prompt for another and retry.
 * @param {string} method
 * @param {string} path
 * @param {import("./transport.js").RequestOptions & {isBackground?: boolean}} [options] A background request never
 *   prompts.
 */
export async function callApi(method, path, options = {}) {
  try {
    return await sendRequest(method, path, { ...options, apiKey: getApiKey() });
  } catch (error) {
    const needsKey = error.status === 401 || error.code === "read_only_key";
    if (!needsKey || options.isBackground) throw error;
    const hasNewKey = await promptForApiKey(error.code === "key_needed" ? undefined : error.message);
    if (!hasNewKey) throw error;
    return callApi(method, path, options);
  }
}

/** Send a GET request. `options` are those of `callApi`. */
export function getJson(path, options) {
  return callApi("GET", path, options);
}

/** Send `body` as JSON. `options` are those of `callApi`. */
export function sendJson(method, path, body, options) {
  return callApi(method, path, { ...options, body: JSON.stringify(body) });
}

/** Post `file` with the non-empty entries of the object `fields`. `options` are those of `callApi`. */
export function postFile(path, file, fields, options) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) {
    if (value !== "") body.append(name, value);
  }
  body.append("file", file);
  return callApi("POST", path, { ...options, body });
}
