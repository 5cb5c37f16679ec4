// Sends one HTTP request. Every URL is relative, so the page also works under a path prefix.

/** An error response. `code`, `field` and the other location fields are those of its first `errors` entry. */
export class ApiError extends Error {
  /**
   * @param {number} status The HTTP status.
   * @param {object} [detail] Absent if the response is not a problem document, such as a proxy's error page.
   */
  constructor(status, detail) {
    super(`The server answered with status ${status}.`);
    Object.assign(this, detail, { status });
  }

  /** Whether the If-Match version was not the current one. */
  get isVersionMismatch() {
    return this.status === 412;
  }
}

/** Uses XMLHttpRequest, because fetch cannot report the progress of an upload. */
function sendXhr(method, path, headers, { body, signal, progress }) {
  signal?.throwIfAborted();
  const { promise, resolve, reject } = Promise.withResolvers();
  const xhr = new XMLHttpRequest();
  const abortRequest = () => xhr.abort();
  xhr.open(method, path);
  xhr.responseType = "blob";
  for (const [name, value] of Object.entries(headers)) xhr.setRequestHeader(name, value);
  if (progress) xhr.upload.onprogress = ({ loaded, total }) => progress.setUploadFraction(loaded / total);
  xhr.onload = () => resolve(xhr);
  xhr.onerror = () => reject(new Error("The server did not answer. Check that it is still running."));
  xhr.onabort = () => reject(signal?.reason ?? new DOMException("The request was aborted.", "AbortError"));
  xhr.onloadend = () => signal?.removeEventListener("abort", abortRequest);
  signal?.addEventListener("abort", abortRequest);
  xhr.send(body);
  return promise;
}

/**
 * @typedef {object} RequestOptions
 * @property {string | FormData} [body] A string is sent as JSON.
 * @property {string} [accept] The media type of the response.
 * @property {number} [version] The expected model version, which is sent as If-Match.
 * @property {?string} [apiKey]
 * @property {AbortSignal} [signal]
 * @property {import("../ui/progress.js").ProgressBar} [progress]
 */

/**
 * Send a request.
 * @param {string} method
 * @param {string} path Relative to the page.
 * @param {RequestOptions} options
 * @returns {Promise<object | Blob>} The parsed body of a JSON response, or else the raw body.
 * @throws {ApiError} If the status is 300 or above.
 */
export async function sendRequest(method, path, options) {
  const headers = { Accept: options.accept ?? "application/json" };
  if (options.apiKey) headers.Authorization = `Bearer ${options.apiKey}`;
  if (options.version !== undefined) headers["If-Match"] = `"${options.version}"`;
  if (typeof options.body === "string") headers["Content-Type"] = "application/json";
  const { status, response } = await sendXhr(method, path, headers, options);
  const isJson = response?.type.includes("json") && response.size > 0;
  const content = isJson ? JSON.parse(await response.text()) : response;
  options.signal?.throwIfAborted();
  if (status >= 300) throw new ApiError(status, content?.errors?.[0]);
  return content;
}
