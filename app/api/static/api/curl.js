// Formats a request as a curl command.

const quoteForShell = (text) => `'${text.replaceAll("'", "'\\''")}'`;

/**
 * Format a JSON POST for a POSIX shell.
 * @param {string} url
 * @param {object} body
 * @param {{needsApiKey: boolean}} options The command reads the key from a variable, and never contains it.
 */
export function formatCurlCommand(url, body, { needsApiKey }) {
  const lines = [`curl --globoff ${quoteForShell(url)}`];
  if (needsApiKey) lines.push('-H "Authorization: Bearer $KNN_API_KEY"');
  lines.push("-H 'Content-Type: application/json'");
  lines.push(`-d ${quoteForShell(JSON.stringify(body))}`);
  return lines.join(" \\\n  ");
}
