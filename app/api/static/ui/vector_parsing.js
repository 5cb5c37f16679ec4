// Parses a vector as a user types or pastes it.

/**
 * Parse numbers that are separated by commas or whitespace, with optional brackets.
 * @param {string} text
 * @param {number} [expectedLength] The required number of elements.
 * @returns {number[]}
 * @throws {Error} If an element is not a finite number, or the length differs from `expectedLength`.
 */
export function parseVector(text, expectedLength) {
  const tokens = text.split(/[\s,[\]]+/).filter(Boolean);
  const invalidToken = tokens.find((token) => !Number.isFinite(Number(token)));
  if (invalidToken) throw new Error(`“${invalidToken}” is not a number.`);
  if (expectedLength !== undefined && tokens.length !== expectedLength) {
    throw new Error(`Expected ${expectedLength} numbers, but found ${tokens.length}.`);
  }
  return tokens.map(Number);
}
