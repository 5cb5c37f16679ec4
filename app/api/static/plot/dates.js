// Converts between ISO dates and days since 1970, the unit of a date column's scale.

export const MS_PER_DAY = 86_400_000;

/** Parse an ISO date or timestamp without an offset, as UTC, to days. */
export function parseDays(isoText) {
  return Date.parse(isoText.includes("T") ? `${isoText}Z` : isoText) / MS_PER_DAY;
}

/** The range of the dates that the API accepts, in days. */
export const MIN_DAYS = parseDays("0001-01-01");
export const MAX_DAYS = parseDays("9999-12-31");

/** Format `days` as YYYY-MM-DDThh:mm:ss. */
export function formatTimestamp(days) {
  const seconds = Math.round((days * MS_PER_DAY) / 1000);
  return new Date(seconds * 1000).toISOString().slice(0, "YYYY-MM-DDThh:mm:ss".length);
}

/** Format the day that is nearest to `days` as YYYY-MM-DD. */
export function formatDate(days) {
  return formatTimestamp(Math.round(days)).slice(0, "YYYY-MM-DD".length);
}
