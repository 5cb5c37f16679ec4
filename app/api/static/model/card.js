// Properties that are derived from a model's card.

/** Return the columns that count toward the distance. */
export function getFeatureColumns(card) {
  return card.columns.filter(({ role }) => role === "feature");
}

/** Return the feature columns that can be an axis. */
export function getPlottableColumns(card) {
  return getFeatureColumns(card).filter(({ type }) => type === "number" || type === "date");
}

/** Return whether distances are measured in a learned embedding. */
export function hasEmbedding(card) {
  return card.settings.scale === "embedding";
}

/** Return how many scalars one row holds, counting each element of a vector. */
export function countValuesPerRow(card) {
  return card.columns.reduce((count, column) => count + (column.length ?? 1), 0);
}

/** Return the saved value of the option `name`: "auto" if the service chose it, and null if it is not set. */
export function getSavedOption(card, name) {
  if (card.chosen.includes(name)) return "auto";
  return card.settings[name] ?? card.options[name] ?? null;
}

/** Return a string that changes when a query or a filter for this model may no longer be valid. */
export function getSchemaSignature(card) {
  const features = getFeatureColumns(card).map(({ name, type }) => [name, type]);
  return JSON.stringify([card.label, card.task, features, card.columns.map(({ name }) => name)]);
}

/** Return a string that changes with a refit or a replacement of the model, but not with a row edit. */
export function getFitSignature(card) {
  const parameters = card.columns.map(({ weight, scale, median, importance }) => [weight, scale, median, importance]);
  return JSON.stringify([getSchemaSignature(card), card.settings, card.chosen, card.options, card.geo, parameters]);
}

/**
 * Return the settings that give a table of two numeric columns the textbook picture: a circle around the query, and
 * equal votes. Return null for any other table, and for a model that already has that picture.
 */
export function getTextbookSettings(card) {
  if (card.features.length !== 2 || getPlottableColumns(card).length !== 2 || card.options.geo) return null;
  const { metric, scale, weights } = card.settings;
  const hasFixedScale = !hasEmbedding(card) && scale !== "learned";
  const isPlainVote = weights === "uniform" && !card.calibrated;
  if (hasFixedScale && metric === "euclidean" && !card.geo && isPlainVote) return null;
  return {
    k: Math.min(3, card.rows),
    metric: "euclidean",
    scale: hasFixedScale ? scale : "standard",
    weights: "uniform",
    p: null,
  };
}
