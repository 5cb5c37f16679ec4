"""The neighbor search and the gradient of one training step."""

import math
from typing import NamedTuple

import numpy as np

from app.core.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from app.core.jit import jit_inline, jit_kernel

NEIGHBOR_COUNT = 24
QUERY_BLOCK_SIZE = 8  # queries that share one pass over the table
LOSS_EPSILON = 0.02  # bounds the influence of a row that no weights would predict correctly


class Terms(NamedTuple):
    """Standardized rows. A term's difference is min(|a - b|, cap), and a category's cap is 1.

    Attributes:
        by_row: Shape (row_count, term_count).
        by_term: Its transpose.
        caps: Shape (term_count,).
    """

    by_row: Float32Array
    by_term: Float32Array
    caps: Float32Array


@jit_inline
def _compute_term(left: float, right: float, cap: float, is_squared: bool) -> float:
    difference = min(abs(left - right), cap)
    return difference * difference if is_squared else difference


@jit_kernel
def find_neighbors(
    terms: Terms, factors: Float32Array, is_squared: bool, query_rows: Int64Array, can_vote: BoolArray
) -> tuple[Int64Array, Float32Array]:
    """Return each query's neighbors and the weighted sums of their terms, both of shape (query_count, NEIGHBOR_COUNT).

    The sum is infinite where there is no neighbor. Duplicates of a query are excluded, as are the rows that
    `can_vote`, of shape (query_count, row_count), rejects. The weights change at every step, so an index would not
    repay its construction.
    """
    row_count = len(terms.by_row)
    neighbors = np.empty((len(query_rows), NEIGHBOR_COUNT), np.int64)
    neighbor_sums = np.empty((len(query_rows), NEIGHBOR_COUNT), np.float32)
    block_sums = np.empty((QUERY_BLOCK_SIZE, row_count), np.float32)
    for block_start in range(0, len(query_rows), QUERY_BLOCK_SIZE):
        block_size = min(QUERY_BLOCK_SIZE, len(query_rows) - block_start)
        block_sums.fill(0)
        for term in range(len(factors)):
            values = terms.by_term[term]
            cap = terms.caps[term]
            factor = factors[term]
            for offset in range(block_size):
                query_value = values[query_rows[block_start + offset]]
                sums = block_sums[offset]
                for row in range(row_count):
                    sums[row] += factor * _compute_term(values[row], query_value, cap, is_squared)

        for offset in range(block_size):
            sums = block_sums[offset]
            nearest_rows = neighbors[block_start + offset]
            nearest_sums = neighbor_sums[block_start + offset]
            nearest_sums.fill(np.inf)
            for row in range(row_count):
                if (
                    sums[row] < nearest_sums[NEIGHBOR_COUNT - 1]
                    and sums[row] > 0
                    and can_vote[block_start + offset, row]
                ):
                    rank = NEIGHBOR_COUNT - 1
                    while rank > 0 and nearest_sums[rank - 1] > sums[row]:
                        nearest_rows[rank] = nearest_rows[rank - 1]
                        nearest_sums[rank] = nearest_sums[rank - 1]
                        rank -= 1
                    nearest_rows[rank] = row
                    nearest_sums[rank] = sums[row]
    return neighbors, neighbor_sums


@jit_kernel
def compute_gradient(
    terms: Terms,
    is_squared: bool,
    query_rows: Int64Array,
    neighbors: Int64Array,
    neighbor_sums: Float32Array,
    exponent: float,
    labels: Float64Array,
    is_regression: bool,
) -> tuple[Float64Array, float]:
    """Return the gradient of the total loss with respect to each term's factor, and to the log of the exponent.

    A neighbor's vote is proportional to sum ** -exponent. The loss is -log(vote fraction of the true class) or, in
    regression, a smoothed absolute error, for which the labels must be standardized.
    """
    factor_gradient = np.zeros(len(terms.caps))
    exponent_gradient = 0.0
    log_ratios = np.empty(NEIGHBOR_COUNT)
    vote_weights = np.empty(NEIGHBOR_COUNT)
    outcomes = np.empty(NEIGHBOR_COUNT)
    for query in range(len(query_rows)):
        row = query_rows[query]
        neighbor_count = 0
        total_weight = 0.0
        mean_outcome = 0.0
        while neighbor_count < NEIGHBOR_COUNT and neighbor_sums[query, neighbor_count] < np.inf:
            rank = neighbor_count
            label = labels[neighbors[query, rank]]
            outcomes[rank] = label - labels[row] if is_regression else 1.0 * (label == labels[row])
            log_ratios[rank] = math.log(float(neighbor_sums[query, rank]) / neighbor_sums[query, 0])
            vote_weights[rank] = math.exp(-exponent * log_ratios[rank])
            total_weight += vote_weights[rank]
            mean_outcome += vote_weights[rank] * outcomes[rank]
            neighbor_count += 1
        if neighbor_count == 0:
            continue
        mean_outcome /= total_weight
        if is_regression:
            loss_gradient = 2 * mean_outcome / math.sqrt(mean_outcome * mean_outcome + LOSS_EPSILON)
        else:
            loss_gradient = -1 / (mean_outcome + LOSS_EPSILON)

        query_values = terms.by_row[row]
        for rank in range(neighbor_count):
            deviation = outcomes[rank] - mean_outcome
            ratio_gradient = -exponent * loss_gradient * vote_weights[rank] / total_weight * deviation
            exponent_gradient += ratio_gradient * log_ratios[rank]
            sum_gradient = ratio_gradient / neighbor_sums[query, rank]
            values = terms.by_row[neighbors[query, rank]]
            for term in range(len(factor_gradient)):
                value = _compute_term(query_values[term], values[term], terms.caps[term], is_squared)
                factor_gradient[term] += sum_gradient * value
    return factor_gradient, exponent_gradient
