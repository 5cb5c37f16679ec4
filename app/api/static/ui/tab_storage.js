// State that survives a reload. sessionStorage ends with the tab, so no key or row outlives it in the browser.

// The path separates servers that share an origin behind a proxy.
const getItemName = (key) => `knn:${location.pathname}:${key}`;

/** Return the JSON value stored under `key`, or null. */
export function readItem(key) {
  return JSON.parse(sessionStorage.getItem(getItemName(key)));
}

/** Store the JSON-serializable `value` under `key`. If it exceeds the quota, the key is left unset. */
export function writeItem(key, value) {
  try {
    sessionStorage.setItem(getItemName(key), JSON.stringify(value));
  } catch (error) {
    if (error.name !== "QuotaExceededError") throw error;
    removeItem(key);
  }
}

/** Remove the value stored under `key`. */
export function removeItem(key) {
  sessionStorage.removeItem(getItemName(key));
}
