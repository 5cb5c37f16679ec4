"""The optimizer of the column weights."""

import math
from collections.abc import Callable

import numpy as np

from app.core.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from app.model.embedding import VoterMask
from app.model.features import Examples
from app.model.nca.kernels import Terms, compute_gradient, find_neighbors
from app.model.sampling import get_strata, sample_stratified
from app.model.transforms.scaling import KM_PER_DEGREE, ColumnScaling

STEP_COUNT = 50
LEARNING_RATE = 0.18
FIRST_MOMENT_RATE = 0.2
SECOND_MOMENT_RATE = 0.05
MIN_SAMPLE_SIZE = 300
MAX_SAMPLE_SIZE = 8000
MAX_SAMPLE_CELL_COUNT = 1_500_000
MIN_BATCH_SIZE = 64
BATCHES_PER_EPOCH = 40
INITIAL_EXPONENT = 6.0
REGULARIZATION_STRENGTH = 3.0  # toward the initial weights
REGULARIZATION_SATURATION = 0.5  # the penalty's gradient stops growing here, so a weight can move far
INITIALIZATION_ROW_COUNT = 2000
TYPICAL_DIFFERENCE = 0.6  # between two standardized values
MAX_INITIAL_WEIGHT = 100


def learn_log_weights(
    examples: Examples, scaling: ColumnScaling, *, is_regression: bool, can_vote: VoterMask | None = None, seed: int = 0
) -> Float64Array:
    """Return the logarithm of each column's weight, shape (column_count,).

    Args:
        examples: In regression, with standardized labels.
        scaling: A standard scaling. Every metric but Manhattan gets the weights that suit Euclidean distance.
            Columns whose weight is 0 get a logarithm of minus infinity.
        can_vote: Takes indices into `examples`. By default, only a row's duplicates may not vote for it.
    """
    dimension = scaling.distance_spec.width
    sample_size = min(max(MAX_SAMPLE_CELL_COUNT // dimension, MIN_SAMPLE_SIZE), MAX_SAMPLE_SIZE)
    sample = sample_stratified(get_strata(examples.labels, is_regression=is_regression), sample_size)
    sample = np.random.default_rng(seed).permutation(sample)
    examples = examples.take(sample)

    def get_voter_mask(query_rows: Int64Array) -> BoolArray:
        return can_vote(sample[query_rows], sample) if can_vote else np.ones((len(query_rows), len(sample)), bool)

    terms, column_by_term = _build_terms(examples, scaling)
    columns, first_terms, parameter_by_term = np.unique(column_by_term, return_index=True, return_inverse=True)
    initial_logs = _compute_initial_logs(terms.by_term[first_terms, :INITIALIZATION_ROW_COUNT])
    initial_logs[[scaling.layout.columns[column].width != 1 for column in columns]] = 0

    log_weights = np.full(len(scaling.column_weights), -np.inf)
    is_squared = scaling.metric != "manhattan"
    log_weights[columns] = _optimize(
        terms, parameter_by_term, initial_logs, examples.labels, get_voter_mask, is_squared, is_regression
    )
    if scaling.geo:
        latitude_column, longitude_column = scaling.layout.column_index_by_slot[list(scaling.geo.slots)]
        log_weights[longitude_column] = log_weights[latitude_column]
    return log_weights


def round_weights(log_weights: Float64Array) -> Float64Array:
    """Return weights with a mean near 1 and three significant digits, so that distances can be checked by hand."""
    weights = np.exp(log_weights)
    return np.array([float(f"{weight:.3g}") for weight in weights / weights[weights > 0].mean()])


def _optimize(
    terms: Terms,
    parameter_by_term: Int64Array,
    initial_logs: Float64Array,
    labels: Float64Array,
    get_voter_mask: Callable[[Int64Array], BoolArray],
    is_squared: bool,
    is_regression: bool,
) -> Float64Array:
    row_count = len(labels)
    batch_size = min(row_count, max(MIN_BATCH_SIZE, row_count // BATCHES_PER_EPOCH))
    power = 2 if is_squared else 1
    parameters = np.append(initial_logs, math.log(INITIAL_EXPONENT))
    first_moment = np.zeros(len(parameters))
    second_moment = np.zeros(len(parameters))
    iterates = []
    for step in range(1, STEP_COUNT + 1):
        query_rows = np.arange(step * batch_size, (step + 1) * batch_size) % row_count
        factors = np.exp(power * parameters[parameter_by_term]).astype(np.float32)
        neighbors, sums = find_neighbors(terms, factors, is_squared, query_rows, get_voter_mask(query_rows))
        exponent = math.exp(parameters[-1]) / power
        factor_gradient, exponent_gradient = compute_gradient(
            terms, is_squared, query_rows, neighbors, sums, exponent, labels, is_regression
        )
        gradient = np.bincount(parameter_by_term, factor_gradient * factors) * power / batch_size
        displacement = parameters[:-1] - initial_logs
        penalty_gradient = np.tanh((displacement - displacement.mean()) / REGULARIZATION_SATURATION)
        gradient += REGULARIZATION_STRENGTH / row_count * REGULARIZATION_SATURATION * penalty_gradient

        # Half of each second moment is shared, so a column whose gradient is faint noise takes small steps.
        squares = np.append((gradient**2 + np.mean(gradient**2)) / 2, (exponent_gradient / batch_size) ** 2)
        first_moment += FIRST_MOMENT_RATE * (np.append(gradient, exponent_gradient / batch_size) - first_moment)
        second_moment += SECOND_MOMENT_RATE * (squares - second_moment)
        direction = first_moment / (1 - (1 - FIRST_MOMENT_RATE) ** step)
        magnitude = np.sqrt(second_moment / (1 - (1 - SECOND_MOMENT_RATE) ** step)) + 1e-9
        parameters = parameters - LEARNING_RATE * direction / magnitude
        iterates.append(parameters[:-1] - parameters[:-1].mean())
    return np.asarray(np.mean(iterates[STEP_COUNT // 2 :], axis=0))


def _build_terms(examples: Examples, scaling: ColumnScaling) -> tuple[Terms, Int64Array]:
    """Return the standardized dimensions and a 0/1 term per column with missing values, and each term's column."""
    vectors = scaling.transform(examples.features).astype(np.float64)
    column_by_dimension = scaling.column_index_by_dimension.copy()
    numbers = vectors[:, : scaling.layout.numeric_width]
    is_missing = np.isnan(numbers)
    numbers -= scaling.statistics.median
    numbers /= scaling.divisors
    numbers[is_missing] = 0
    if scaling.geo:  # a flat projection is accurate enough to learn one weight from
        latitude_slot, longitude_slot = scaling.geo.slots
        numbers[:, latitude_slot] *= KM_PER_DEGREE
        numbers[:, longitude_slot] *= KM_PER_DEGREE * math.cos(math.radians(scaling.statistics.median[latitude_slot]))
        column_by_dimension[longitude_slot] = column_by_dimension[latitude_slot]

    missing_slots = np.flatnonzero(is_missing.any(axis=0))
    missing_slots = missing_slots[np.unique(column_by_dimension[missing_slots], return_index=True)[1]]
    column_by_term = np.concatenate([column_by_dimension, column_by_dimension[missing_slots]])
    category_count = scaling.layout.width - scaling.layout.numeric_width
    caps = np.where(np.arange(len(column_by_term)) < vectors.shape[1] - category_count, np.inf, 1).astype(np.float32)
    is_used = scaling.column_weights[column_by_term] > 0
    by_row = np.ascontiguousarray(np.hstack([vectors, is_missing[:, missing_slots]])[:, is_used], np.float32)
    return Terms(by_row, by_row.T.copy(), caps[is_used]), column_by_term[is_used]


def _compute_initial_logs(columns: Float32Array) -> Float64Array:
    """Return 0, except for a column whose outliers make its typical differences small, which is stretched."""
    differences = np.abs(np.diff(columns))
    typical = [np.median(column[column > 0]) if column.any() else 1.0 for column in differences]
    return np.log(np.clip(TYPICAL_DIFFERENCE / np.array(typical, np.float64), 1, MAX_INITIAL_WEIGHT))
