// A decision threshold for the positive class of a two-class model.

/** Return the `class_weights` under which `positiveClass` is predicted if its probability exceeds `threshold`. */
export function toClassWeights(positiveClass, threshold) {
  return { [positiveClass]: (1 - threshold) / threshold };
}

/**
 * Return the threshold that saved class weights amount to. This is the inverse of `toClassWeights`.
 * @param {string} positiveClass
 * @param {object | "balanced" | null | undefined} classWeights
 * @param {object} rowCountByClass The card's `classes`, of which there are two.
 */
export function toThreshold(positiveClass, classWeights, rowCountByClass) {
  const weightByClass = new Map(Object.entries(classWeights ?? {}));
  const getWeight = (name) =>
    classWeights === "balanced" ? 1 / rowCountByClass[name] : (weightByClass.get(name) ?? 1);
  const negativeWeight = getWeight(Object.keys(rowCountByClass).find((name) => name !== positiveClass));
  return negativeWeight / (negativeWeight + getWeight(positiveClass));
}
