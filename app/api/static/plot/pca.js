// Principal component analysis to two dimensions, by power iteration.

const ITERATION_COUNT = 30;
// A component with a smaller fraction of the total variance is rounding noise.
const MIN_VARIANCE_FRACTION = 1e-12;

function computeDotProduct(a, b) {
  let sum = 0;
  for (let index = 0; index < a.length; index++) sum += a[index] * b[index];
  return sum;
}

function addScaled(target, source, factor) {
  for (let index = 0; index < target.length; index++) target[index] += factor * source[index];
}

/** Return the unit direction of the highest variance in `rows`, and the sum of squares along it. */
function findLeadingComponent(rows) {
  // A fixed start keeps the orientation of the map when a few rows change.
  let direction = rows[0].map((_, index) => Math.sin(index + 1));
  let sumOfSquares = 0;
  for (let iteration = 0; iteration < ITERATION_COUNT; iteration++) {
    const product = new Float64Array(direction.length);
    for (const row of rows) addScaled(product, row, computeDotProduct(row, direction));
    sumOfSquares = Math.sqrt(computeDotProduct(product, product));
    direction = product.map((value) => value / (sumOfSquares || 1));
  }
  return { direction, sumOfSquares };
}

/**
 * Fit the plane that retains the most variance.
 * @param {ArrayLike<number>[]} vectors At least one, all of one length.
 * @returns {{project: (vector: ArrayLike<number>) => number[], explainedFraction: number}} `project` returns [x, y],
 *   and never increases the distance between two vectors.
 */
export function fitPca(vectors) {
  const mean = new Float64Array(vectors[0].length);
  for (const vector of vectors) addScaled(mean, vector, 1 / vectors.length);
  const subtractMean = (vector) => mean.map((value, index) => vector[index] - value);
  const residuals = vectors.map(subtractMean);
  const totalSumOfSquares = residuals.reduce((sum, row) => sum + computeDotProduct(row, row), 0);

  const directions = [];
  let explainedSumOfSquares = 0;
  while (directions.length < 2) {
    const { direction, sumOfSquares } = findLeadingComponent(residuals);
    if (sumOfSquares <= MIN_VARIANCE_FRACTION * totalSumOfSquares) direction.fill(0);
    for (const row of residuals) addScaled(row, direction, -computeDotProduct(row, direction));
    directions.push(direction);
    explainedSumOfSquares += sumOfSquares;
  }

  function project(vector) {
    const centered = subtractMean(vector);
    return directions.map((direction) => computeDotProduct(centered, direction));
  }

  return { project, explainedFraction: totalSumOfSquares > 0 ? explainedSumOfSquares / totalSumOfSquares : 1 };
}
