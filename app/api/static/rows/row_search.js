// Finds the rows that contain a text, by scanning pages of GET /models/{name}/rows.

const MAX_VALUES_PER_REQUEST = 100_000;
const MAX_ROWS_PER_REQUEST = 10_000;

/** Return whether `row` has the id `searchText`, or a value other than a vector that contains it in any case. */
function matchesSearch({ id, values }, searchText) {
  const lowercaseText = searchText.toLowerCase();
  const containsText = (value) =>
    value !== null && !Array.isArray(value) && String(value).toLowerCase().includes(lowercaseText);
  return String(id) === searchText || Object.values(values).some(containsText);
}

/**
 * Return the next page of matching rows.
 * @param {(offset: number, limit: number) => Promise<{rows: object[], total: number}>} fetchRows
 * @param {object} options
 * @param {string} options.searchText The empty string matches every row.
 * @param {number} options.offset Where the scan starts.
 * @param {number} options.pageSize
 * @param {number} options.valuesPerRow Limits the size of each request.
 * @param {(scannedCount: number, total: number) => void} [options.onProgress]
 * @returns {Promise<{rows: object[], total: number, nextOffset: ?number}>} `total` counts the rows before the search.
 *   `nextOffset` is null on the last page.
 */
export async function findRows(fetchRows, { searchText, offset, pageSize, valuesPerRow, onProgress }) {
  // One match beyond the page shows that there is a next page, and where it starts.
  const scanLimit = Math.min(MAX_ROWS_PER_REQUEST, Math.ceil(MAX_VALUES_PER_REQUEST / valuesPerRow));
  const limit = searchText === "" ? pageSize + 1 : scanLimit;
  const matches = [];
  for (let batchOffset = offset; ; batchOffset += limit) {
    const { rows, total } = await fetchRows(batchOffset, limit);
    for (const [index, row] of rows.entries()) {
      if (searchText !== "" && !matchesSearch(row, searchText)) continue;
      if (matches.length === pageSize) return { rows: matches, total, nextOffset: batchOffset + index };
      matches.push(row);
    }
    if (batchOffset + limit >= total) return { rows: matches, total, nextOffset: null };
    onProgress?.(batchOffset + limit, total);
  }
}
