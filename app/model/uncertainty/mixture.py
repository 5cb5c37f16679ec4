"""A mixture model of the features, which tells whether a combination of values is like those of the rows.

Each component is a Gaussian over the numbers, times an independent distribution for each category column. Unlike a
distance that was fitted to the labels, it sees every column and the correlations between them.
"""

import math
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float32Array, Float64Array, Int64Array
from app.core.jit import jit_inline, jit_single_signature
from app.model.features import FeatureLayout
from app.model.transforms.column_statistics import ColumnStatistics

MAX_NUMBER_COUNT = 64
MAX_CATEGORY_COUNT = 64
LEVEL_COUNT = 32  # per category column; the last stands for all the rarer values and for unknown ones
MAX_COMPONENT_COUNT = 16
MAX_WEIGHT_COUNT = 24_000  # bounds the multiplications per query
MIN_COMPONENT_SIZE = 10  # rows, so that no parameter describes a single row
MIN_MEAN_COMPONENT_SIZE = 30  # rows, plus two for each number
ITERATION_COUNT = 3
VARIANCE_OFFSET = 0.002  # of standardized numbers
LEVEL_PRIOR_ROW_COUNT = 2.0
MIN_IMPUTED_FRACTION = 0.01  # of the rows; a number that is missing less often leaves the cost undefined
LINEAR_RANGE = 2.0  # standard deviations, beyond which a number is compressed logarithmically
_SEED = 0


class Mixture(NamedTuple):
    """The parameters, in the form that the kernel reads. A cost is a negative log density, up to a constant.

    Attributes:
        number_slots, category_slots: The slots of `Features.values` that are modeled.
        standardization: Shape (3, number_count): each center, inverse scale, and input for a missing value.
        whitening: Shape (number_count + 1, component_count * number_count): the affine map from the inputs to each
            component's whitened deviations. The last row is the bias.
        base_costs: Shape (component_count,).
        level_costs: Shape (category_count, LEVEL_COUNT, component_count), relative to each level's overall frequency.
    """

    number_slots: Int64Array
    category_slots: Int64Array
    standardization: Float64Array
    whitening: Float32Array
    base_costs: Float64Array
    level_costs: Float32Array


def fit_mixture(
    values: Float64Array, folds: Int64Array, layout: FeatureLayout, statistics: ColumnStatistics, excluded: str | None
) -> tuple[Mixture, Float64Array]:
    """Fit by hard expectation-maximization. Also return each row's cost under parameters fitted without its fold.

    Args:
        values: C-contiguous, shape (row_count, layout.width).
        excluded: The name of a column to leave out, as dates are, because new rows are expected to have new values.
    """
    mixture = _select_slots(values, layout, statistics, excluded)
    inputs, levels = _encode_rows(mixture, values)
    components = _initialize_components(inputs, levels)
    for _ in range(ITERATION_COUNT):
        components = compute_costs(_estimate_parameters(mixture, inputs, levels, components), values)[1]
    costs = np.zeros(len(values))
    for fold in np.unique(folds):
        is_training = folds != fold
        if is_training.any():
            fold_mixture = _estimate_parameters(
                mixture, inputs[is_training], levels[is_training], components[is_training]
            )
            costs[~is_training] = compute_costs(fold_mixture, values[~is_training])[0]
    return _estimate_parameters(mixture, inputs, levels, components), costs


@jit_inline
def _encode_number(mixture: Mixture, row: Float64Array, index: int) -> float:
    value = row[mixture.number_slots[index]]
    if np.isnan(value):
        return float(mixture.standardization[2, index])
    standardized = (value - mixture.standardization[0, index]) * mixture.standardization[1, index]
    excess = abs(standardized) - LINEAR_RANGE
    if excess <= 0:
        return float(standardized)
    return math.copysign(LINEAR_RANGE + math.log1p(excess), standardized)


@jit_inline
def _encode_level(mixture: Mixture, row: Float64Array, index: int) -> int:
    code = row[mixture.category_slots[index]]
    return int(code) if 0 <= code < LEVEL_COUNT else LEVEL_COUNT - 1


@jit_single_signature
def _encode_rows(mixture: Mixture, values: Float64Array) -> tuple[Float64Array, Int64Array]:
    inputs = np.empty((len(values), len(mixture.number_slots)))
    levels = np.empty((len(values), len(mixture.category_slots)), np.int64)
    for row in range(len(values)):
        for index in range(inputs.shape[1]):
            number = _encode_number(mixture, values[row], index)
            inputs[row, index] = 0 if np.isnan(number) else number
        for index in range(levels.shape[1]):
            levels[row, index] = _encode_level(mixture, values[row], index)
    return inputs, levels


@jit_inline
def find_best_component(mixture: Mixture, row: Float64Array, deviations: Float32Array) -> tuple[float, int]:
    """Return the least cost, or NaN if it is undefined, and its component. `deviations` is scratch space."""
    number_count = len(mixture.number_slots)
    biases = mixture.whitening[number_count]
    for output in range(len(deviations)):
        deviations[output] = biases[output]
    for index in range(number_count):
        number = np.float32(_encode_number(mixture, row, index))
        weights = mixture.whitening[index]
        for output in range(len(deviations)):
            deviations[output] += number * weights[output]
    best_cost = np.nan
    best_component = 0
    for component in range(len(mixture.base_costs)):
        cost = mixture.base_costs[component]
        for deviation in deviations[component * number_count : (component + 1) * number_count]:
            cost += 0.5 * deviation * deviation
        for index in range(len(mixture.category_slots)):
            cost += mixture.level_costs[index, _encode_level(mixture, row, index), component]
        if component == 0 or cost < best_cost:
            best_cost = cost
            best_component = component
    return best_cost, best_component


@jit_single_signature
def compute_costs(mixture: Mixture, values: Float64Array) -> tuple[Float64Array, Int64Array]:
    """Apply `find_best_component` to each row of C-contiguous `values`."""
    costs = np.empty(len(values))
    components = np.empty(len(values), np.int64)
    deviations = np.empty(mixture.whitening.shape[1], np.float32)
    for row in range(len(values)):
        costs[row], components[row] = find_best_component(mixture, values[row], deviations)
    return costs, components


def _select_slots(
    values: Float64Array, layout: FeatureLayout, statistics: ColumnStatistics, excluded: str | None
) -> Mixture:
    """Return a mixture with no components yet. Of too many slots, it takes evenly spaced ones, scalars first."""
    varies = np.fmax.reduce(values) > np.fmin.reduce(values)

    def list_slots(column_type: str, max_count: int) -> Int64Array:
        is_selected = np.array([column.type == column_type and column.name != excluded for column in layout.columns])
        slots = np.flatnonzero(varies & is_selected[layout.column_index_by_slot])
        return slots[np.linspace(0, len(slots) - 1, min(len(slots), max_count)).astype(np.int64)]

    scalar_slots = list_slots("number", MAX_NUMBER_COUNT)
    slots = np.concatenate([scalar_slots, list_slots("vector", MAX_NUMBER_COUNT - len(scalar_slots))])
    widths = np.array([column.width for column in layout.columns])[layout.column_index_by_slot[slots]]
    missing_inputs = np.where(np.isnan(values[:, slots]).mean(axis=0) >= MIN_IMPUTED_FRACTION, 0, np.nan)
    return Mixture(
        number_slots=slots,
        category_slots=list_slots("category", MAX_CATEGORY_COUNT),
        standardization=np.stack([statistics.median[slots], np.sqrt(widths) / statistics.std[slots], missing_inputs]),
        whitening=np.empty((0, 0), np.float32),
        base_costs=np.empty(0),
        level_costs=np.empty((0, 0, 0), np.float32),
    )


def _initialize_components(inputs: Float64Array, levels: Int64Array) -> Int64Array:
    """Assign each row to the nearest of a few random rows."""
    row_count, number_count = inputs.shape
    max_count = min(MAX_COMPONENT_COUNT, MAX_WEIGHT_COUNT // max(number_count**2, 1))
    count = min(max(row_count // (MIN_MEAN_COMPONENT_SIZE + 2 * number_count), 1), max_count)
    seeds = np.random.default_rng(_SEED).choice(row_count, count, replace=False)
    distances = np.square(inputs[seeds]).sum(axis=1) - 2 * inputs @ inputs[seeds].T
    for column in levels.T:
        distances += column[:, None] != column[seeds]
    return np.asarray(distances.argmin(axis=1))


def _estimate_parameters(mixture: Mixture, inputs: Float64Array, levels: Int64Array, components: Int64Array) -> Mixture:
    """Fit each large enough component to its rows, shrinking it toward the distribution of all the rows."""
    row_count, number_count = inputs.shape
    large_components = np.flatnonzero(np.bincount(components) >= MIN_COMPONENT_SIZE)
    members = [np.flatnonzero(components == component) for component in large_components] or [np.arange(row_count)]
    sizes = np.array([len(rows) for rows in members])
    means = np.array([inputs[rows].mean(axis=0) for rows in members])
    scatters = np.array([_compute_scatter(inputs[rows]) for rows in members])
    prior_size = 1 + number_count / 4
    covariances = (scatters + prior_size * _compute_scatter(inputs) / row_count) / (sizes + prior_size)[:, None, None]
    factors = np.linalg.cholesky(covariances + VARIANCE_OFFSET * np.eye(number_count))
    weights = np.linalg.inv(factors).reshape(len(members) * number_count, number_count)
    biases = -np.vecdot(weights, np.repeat(means, number_count, axis=0))

    frequencies = (_count_levels(levels) + 1 / LEVEL_COUNT) / (row_count + 1)
    counts = np.stack([_count_levels(levels[rows]) for rows in members], axis=-1)
    ratios = (counts / frequencies[:, :, None] + LEVEL_PRIOR_ROW_COUNT) / (sizes + LEVEL_PRIOR_ROW_COUNT)
    return mixture._replace(
        whitening=np.ascontiguousarray(np.vstack([weights.T, biases]), np.float32),
        base_costs=np.log(np.diagonal(factors, axis1=1, axis2=2)).sum(axis=1) - np.log(sizes / row_count),
        level_costs=np.ascontiguousarray(-np.log(ratios), np.float32),
    )


def _compute_scatter(inputs: Float64Array) -> Float64Array:
    centered = inputs - inputs.mean(axis=0)
    return np.asarray(centered.T @ centered)


def _count_levels(levels: Int64Array) -> Int64Array:
    """Return shape (category_count, LEVEL_COUNT)."""
    category_count = levels.shape[1]
    cells = levels + LEVEL_COUNT * np.arange(category_count)
    return np.bincount(cells.ravel(), minlength=category_count * LEVEL_COUNT).reshape(category_count, LEVEL_COUNT)
