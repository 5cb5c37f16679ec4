// Counts the lines of a scored CSV file that have no prediction.

/** Yield the records of RFC 4180 text that arrives as an async iterable of strings. */
async function* parseCsv(chunks) {
  let record = [];
  let field = "";
  let isQuoted = false;
  let previousCharacter = "";
  for await (const chunk of chunks) {
    for (const character of chunk) {
      if (character === '"') {
        if (!isQuoted && previousCharacter === '"') field += '"';
        isQuoted = !isQuoted;
      } else if (isQuoted || !",\r\n".includes(character)) {
        field += character;
      } else if (character !== "\r") {
        record.push(field);
        field = "";
      }
      if (character === "\n" && !isQuoted) {
        yield record;
        record = [];
      }
      previousCharacter = character;
    }
  }
}

/**
 * Summarize a response of POST /predict/file.
 * @param {Blob} csvBlob
 * @returns {Promise<{lineCount: number, errorCount: number, warningCount: number, firstError: ?string}>} The counts
 *   are of data lines.
 */
export async function summarizePredictions(csvBlob) {
  const records = parseCsv(csvBlob.stream().pipeThrough(new TextDecoderStream()));
  const { value: header = [] } = await records.next();
  const errorIndex = header.lastIndexOf("error");
  const warningsIndex = header.lastIndexOf("warnings");
  const summary = { lineCount: 0, errorCount: 0, warningCount: 0, firstError: null };
  for await (const record of records) {
    summary.lineCount++;
    if (record[warningsIndex]) summary.warningCount++;
    if (!record[errorIndex]) continue;
    summary.errorCount++;
    summary.firstError ??= record[errorIndex];
  }
  return summary;
}
