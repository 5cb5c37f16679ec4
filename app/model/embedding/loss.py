"""The neighborhood components analysis (NCA) loss: each query is predicted by a softmax(-distance) vote."""

import numpy as np

from app.core.arrays import BoolArray, Float32Array
from app.core.jit import jit_fastmath_kernel

PROBABILITY_OFFSET = 0.02  # bounds the gradient of a mislabeled row
HUBER_THRESHOLD = 2.0  # in standard deviations of the residuals
_SQUARED_DISTANCE_OFFSET = np.float32(1e-3)  # keeps the gradient finite at distance 0
_EXCLUDED_DISTANCE = np.float32(1e9)
_MAX_EXPONENT = np.float32(30)


def compute_gradients(
    outputs: Float32Array, labels: Float32Array, can_vote: BoolArray, residual_scale: float | None
) -> tuple[Float32Array, Float32Array]:
    """Differentiate the mean loss of a batch, whose first rows are the queries and whose rows are all voters.

    The loss is a negative log-likelihood in both tasks, so that one set of penalties suits both.

    Args:
        outputs: Shape (row_count, dimension).
        can_vote: Shape (query_count, row_count).
        residual_scale: The standard deviation of the residuals in regression, and None in classification.

    Returns:
        The gradient with respect to `outputs`, and each query's predicted target or probability of its own class.
    """
    query_count = len(can_vote)
    queries = outputs[:query_count]
    pairs = _compute_distances(queries, outputs, can_vote)
    predictions, row_sums = _convert_to_coefficients(pairs, labels, residual_scale is not None, residual_scale or 1.0)
    gradients = pairs.T @ queries
    gradients[:query_count] += pairs @ outputs
    gradients -= row_sums[:, None] * outputs
    return gradients, predictions


def predict_queries(
    queries: Float32Array,
    query_labels: Float32Array,
    voters: Float32Array,
    voter_labels: Float32Array,
    can_vote: BoolArray,
    sharpnesses: Float32Array,
    *,
    is_regression: bool,
) -> Float32Array:
    """Return each query's predicted target or probability of its own class, shape (sharpness_count, query_count).

    A sharpness is a factor of the distances: the inverse of the softmax temperature.
    """
    distances = _compute_distances(queries, voters, can_vote)
    return _predict_queries(distances, query_labels, voter_labels, sharpnesses, is_regression)


def _compute_distances(queries: Float32Array, voters: Float32Array, can_vote: BoolArray) -> Float32Array:
    pairs = queries @ np.ascontiguousarray(voters.T)
    _convert_to_distances(pairs, np.vecdot(queries, queries), np.vecdot(voters, voters), can_vote)
    return pairs


@jit_fastmath_kernel
def _convert_to_distances(
    pairs: Float32Array, query_norms: Float32Array, voter_norms: Float32Array, can_vote: BoolArray
) -> None:
    """Replace dot products with distances, given squared norms."""
    for query in range(pairs.shape[0]):
        query_norm = query_norms[query]
        for voter in range(pairs.shape[1]):
            squared = max(query_norm + voter_norms[voter] - np.float32(2) * pairs[query, voter], np.float32(0))
            distance = np.sqrt(squared + _SQUARED_DISTANCE_OFFSET)
            pairs[query, voter] = distance if can_vote[query, voter] else _EXCLUDED_DISTANCE


@jit_fastmath_kernel
def _vote(
    distances: Float32Array,
    sharpness: np.float32,
    query_label: np.float32,
    labels: Float32Array,
    is_regression: bool,
    weights: Float32Array,
) -> tuple[np.float32, np.float32]:
    """Fill `weights`, and return the prediction and the sum of the weights."""
    # Positive floats are ordered as their bits are, and an integer minimum is vectorized.
    bits = distances.view(np.int32)
    min_bits = bits[0]
    for voter in range(len(bits)):
        min_bits = min(min_bits, bits[voter])
    min_distance = np.int32(min_bits).view(np.float32)
    weight_sum = np.float32(0)
    value_sum = np.float32(0)
    for voter in range(len(distances)):
        # exp(x) = exp(x / 64) ** 64, with a cubic Taylor polynomial. Unlike np.exp, this is vectorized.
        x = min((distances[voter] - min_distance) * sharpness, _MAX_EXPONENT) * np.float32(-1 / 64)
        weight = np.float32(1) + x * (np.float32(1) + x * (np.float32(1 / 2) + x * np.float32(1 / 6)))
        for _ in range(6):
            weight *= weight
        weights[voter] = weight
        weight_sum += weight
        value_sum += weight * (labels[voter] if is_regression else np.float32(labels[voter] == query_label))
    return value_sum / weight_sum, weight_sum


@jit_fastmath_kernel
def _predict_queries(
    distances: Float32Array,
    query_labels: Float32Array,
    voter_labels: Float32Array,
    sharpnesses: Float32Array,
    is_regression: bool,
) -> Float32Array:
    predictions = np.empty((len(sharpnesses), len(distances)), np.float32)
    weights = np.empty(len(voter_labels), np.float32)
    for query in range(len(distances)):
        for index, sharpness in enumerate(sharpnesses):
            prediction, _ = _vote(
                distances[query], sharpness, query_labels[query], voter_labels, is_regression, weights
            )
            predictions[index, query] = prediction
    return predictions


@jit_fastmath_kernel
def _convert_to_coefficients(
    pairs: Float32Array, labels: Float32Array, is_regression: bool, residual_scale: float
) -> tuple[Float32Array, Float32Array]:
    """Replace each distance d with -(dloss / dd) / d. Return the predictions, and each row's sum over its pairs."""
    query_count, voter_count = pairs.shape
    predictions = np.empty(query_count, np.float32)
    row_sums = np.zeros(voter_count, np.float32)
    weights = np.empty(voter_count, np.float32)
    for query in range(query_count):
        row = pairs[query]
        label = labels[query]
        prediction, weight_sum = _vote(row, np.float32(1), label, labels, is_regression, weights)
        predictions[query] = prediction
        if is_regression:
            residual = (prediction - label) / residual_scale
            slope = residual / residual_scale / np.sqrt(1 + (residual / HUBER_THRESHOLD) ** 2)
        else:
            slope = -1 / (prediction + PROBABILITY_OFFSET)
        factor = np.float32(slope / weight_sum / query_count)
        query_sum = np.float32(0)
        for voter in range(voter_count):
            value = labels[voter] if is_regression else np.float32(labels[voter] == label)
            coefficient = factor * weights[voter] * (value - prediction) / row[voter]
            row[voter] = coefficient
            query_sum += coefficient
            row_sums[voter] += coefficient
        row_sums[query] += query_sum
    return predictions, row_sums
