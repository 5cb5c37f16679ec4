// Approximates the space of a model that has no embedding, for the map only. Predictions never use these vectors.

import { toNumber } from "./axis.js";

const MAX_CATEGORY_COUNT = 32;
const MAX_TERM_COUNT = 300;
const KM_PER_DEGREE = 111.2;
const WORD_SEGMENTER = new Intl.Segmenter(undefined, { granularity: "word" });

function normalizeVector(vector) {
  const norm = Math.hypot(...vector) || 1;
  return vector.map((value) => value / norm);
}

function extractTerms(text) {
  const segments = [...WORD_SEGMENTER.segment((text ?? "").toLowerCase())];
  return new Set(segments.filter(({ isWordLike }) => isWordLike).map(({ segment }) => segment));
}

/** Return up to `maxCount` pairs of [item, occurrence count], most frequent first. */
function listMostFrequent(items, maxCount) {
  const counts = [...Map.groupBy(items, (item) => item)].map(([item, occurrences]) => [item, occurrences.length]);
  return counts.sort((a, b) => b[1] - a[1]).slice(0, maxCount);
}

function createTextEncoder(texts) {
  const occurrences = texts.flatMap((text) => [...extractTerms(text)]);
  const vocabulary = listMostFrequent(occurrences, MAX_TERM_COUNT);
  return (text) => {
    const terms = extractTerms(text);
    const tfIdf = vocabulary.map(([term, count]) => (terms.has(term) ? Math.log((1 + texts.length) / count) : 0));
    return normalizeVector(tfIdf);
  };
}

/** Return a function from a value of `column` to its unweighted coordinates. */
function createColumnEncoder(column, values) {
  const scale = column.scale || 1;
  if (column.type === "text") return createTextEncoder(values);
  if (column.type === "vector") {
    const zeros = values.find(Array.isArray)?.map(() => 0) ?? [];
    return (vector) => zeros.map((_, index) => (vector?.[index] ?? 0) / scale);
  }
  if (column.type === "category") {
    // Two different categories are then 1 apart, as in the model.
    const categories = listMostFrequent(values, MAX_CATEGORY_COUNT);
    return (value) => categories.map(([category]) => (category === value ? Math.SQRT1_2 : 0));
  }
  return (value) => [toNumber(column, value) / scale];
}

/**
 * Create a function that converts the values of a row or query to a vector.
 * @param {object[]} columns The feature columns of the card, whose weights and scales are applied.
 * @param {{values: object}[]} rows The source of the category and term vocabularies.
 * @param {{metric?: string, geo?: ?string[]}} [options] As on the card. For "cosine", vectors have unit length.
 * @returns {(values: object) => number[]}
 */
export function createVectorizer(columns, rows, { metric, geo } = {}) {
  const encoders = columns.map((column) => {
    const encodeValue = createColumnEncoder(
      column,
      rows.map((row) => row.values[column.name]),
    );
    // The scale of a geographic column is in km.
    const factor = (column.weight ?? 1) * (geo?.includes(column.name) ? KM_PER_DEGREE : 1);
    return (values) => encodeValue(values[column.name]).map((coordinate) => coordinate * factor);
  });
  return (values) => {
    const vector = encoders.flatMap((encodeColumn) => encodeColumn(values));
    return metric === "cosine" ? normalizeVector(vector) : vector;
  };
}
