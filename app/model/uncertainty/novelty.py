"""How unusual a query is among the rows.

A query is far from the data if any of three tests says so: its nearest row is unusually distant, the mixture model
finds its combination of values improbable, or a value that is always positive is implausibly small.
"""

import math
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Float64Array, FloatMatrix, Int64Array
from app.core.jit import jit_inline, jit_single_signature
from app.core.parallel import limit_blas_threads, parallel_map_slices
from app.model.features import FeatureLayout
from app.model.text.serialization import decode_array, encode_array
from app.model.transforms.scaling import ColumnScaling
from app.model.uncertainty.mixture import LEVEL_COUNT, Mixture, find_best_component, fit_mixture

MIN_NOVELTY_ROW_COUNT = 100
QUANTILE_COUNT = 500
DISTANCE_ALARM_RATE = 0.005
COST_ALARM_RATE = 0.0125
DRIFTING_COST_ALARM_RATE = 0.001  # later rows drift further than the held-out periods do
STANDARD_ERROR_COUNT = 1.5  # by which an alarm rate is lowered, since a small sample locates a quantile poorly
TAIL_QUANTILE = 0.9
DISTANCE_TAIL_MARGIN = 0.5  # of the distance from TAIL_QUANTILE to the threshold
MIN_DISTANCE_RATIO = 1.05  # of the threshold to the median, which matters for rows on a grid
LOWER_QUANTILE = 0.25
MAX_LOWER_BOUND_FRACTION = 0.5  # of the minimum
QUERIES_PER_SLICE = 1000
DISTANCES, COSTS, COMBINED = range(3)


class NoveltyState(msgspec.Struct, frozen=True):
    number_slots: list[int]
    category_slots: list[int]
    centers: bytes
    inverse_scales: bytes
    is_imputed: list[bool]
    whitening: bytes
    base_costs: list[float]
    level_costs: bytes
    quantiles: bytes
    bounded_slots: list[int]
    lower_bounds: bytes
    max_distance: float
    max_cost: float
    last_row_id: int
    uses_mixture: bool


class NoveltyDetector(NamedTuple):
    """The parameters, in the form that the kernel reads.

    Attributes:
        quantiles: Shape (3, QUANTILE_COUNT), of held-out rows: their nearest distances, their costs under the
            mixture, and the larger of their ranks in those two.
        bounded_slots, lower_bounds: The numbers that were always positive, and the least plausible value of each.
        last_row_id: The largest id at the fit. The mixture and the bounds know nothing of later rows.
        uses_mixture: Whether the novelty includes the cost, because a learned distance ignores some columns.
    """

    mixture: Mixture
    quantiles: Float64Array
    bounded_slots: Int64Array
    lower_bounds: Float64Array
    max_distance: float
    max_cost: float
    last_row_id: int
    uses_mixture: bool

    def score_queries(
        self,
        values: FloatMatrix,
        ids: Int64Array,
        distances: Float64Array,
        flags: NDArray[np.uint16],
        far_flag: int,
        *,
        is_filtered: bool,
    ) -> Float64Array:
        """Return each query's novelty, or NaN if it has no neighbor, and add `far_flag` to `flags` where it is far.

        Args:
            values: The queries' `Features.values`.
            ids, distances: Those of the neighbors, shape (query_count, k).
            is_filtered: Whether a nearer row may have been excluded, so that the distance proves nothing.
        """
        values = np.ascontiguousarray(values, np.float64)
        ids = np.ascontiguousarray(ids, np.int64)
        distances = np.ascontiguousarray(distances, np.float64)
        if len(values) <= QUERIES_PER_SLICE:
            return _score_queries(self, values, ids, distances, flags, far_flag, is_filtered)

        def score_slice(rows: slice) -> Float64Array:
            return _score_queries(self, values[rows], ids[rows], distances[rows], flags[rows], far_flag, is_filtered)

        return np.concatenate(parallel_map_slices(score_slice, len(values), QUERIES_PER_SLICE))

    def to_state(self) -> NoveltyState:
        mixture = self.mixture
        centers, inverse_scales, missing_inputs = mixture.standardization
        return NoveltyState(
            number_slots=mixture.number_slots.tolist(),
            category_slots=mixture.category_slots.tolist(),
            centers=encode_array(centers),
            inverse_scales=encode_array(inverse_scales),
            is_imputed=(missing_inputs == 0).tolist(),
            whitening=encode_array(mixture.whitening),
            base_costs=mixture.base_costs.tolist(),
            level_costs=encode_array(mixture.level_costs),
            quantiles=encode_array(self.quantiles),
            bounded_slots=self.bounded_slots.tolist(),
            lower_bounds=encode_array(self.lower_bounds),
            max_distance=self.max_distance,
            max_cost=self.max_cost,
            last_row_id=self.last_row_id,
            uses_mixture=self.uses_mixture,
        )

    @classmethod
    def from_state(cls, state: NoveltyState, layout: FeatureLayout) -> NoveltyDetector:
        """Restore a detector, or raise ValueError if `state` is invalid for `layout`."""
        if not all(
            0 <= slot < layout.width for slot in state.number_slots + state.category_slots + state.bounded_slots
        ):
            raise ValueError(f"Every slot must be below the width, {layout.width}.")
        if not state.base_costs or not 0 <= state.last_row_id < 2**63:
            raise ValueError("base_costs must not be empty, and last_row_id must be a valid id.")
        number_count = len(state.number_slots)
        component_count = len(state.base_costs)
        standardization = [
            decode_array(state.centers, np.float64, (number_count,), name="centers"),
            decode_array(state.inverse_scales, np.float64, (number_count,), name="inverse_scales"),
            np.where(state.is_imputed, 0, np.nan),
        ]
        whitening_shape = (number_count + 1, component_count * number_count)
        level_shape = (len(state.category_slots), LEVEL_COUNT, component_count)
        mixture = Mixture(
            number_slots=np.array(state.number_slots, np.int64),
            category_slots=np.array(state.category_slots, np.int64),
            standardization=np.stack(standardization),
            whitening=decode_array(state.whitening, np.float32, whitening_shape, name="whitening"),
            base_costs=np.array(state.base_costs, np.float64),
            level_costs=decode_array(state.level_costs, np.float32, level_shape, name="level_costs"),
        )
        return cls(
            mixture=mixture,
            quantiles=decode_array(state.quantiles, np.float64, (3, QUANTILE_COUNT), name="quantiles"),
            bounded_slots=np.array(state.bounded_slots, np.int64),
            lower_bounds=decode_array(state.lower_bounds, np.float64, (len(state.bounded_slots),), name="lower_bounds"),
            max_distance=state.max_distance,
            max_cost=state.max_cost,
            last_row_id=state.last_row_id,
            uses_mixture=state.uses_mixture,
        )


def fit_novelty_detector(
    values: Float64Array,
    folds: Int64Array,
    nearest_distances: Float64Array,
    scaling: ColumnScaling,
    *,
    time_column: str | None,
    last_row_id: int,
    uses_mixture: bool,
) -> NoveltyDetector:
    """Fit to a sample of the rows.

    Args:
        values: C-contiguous, shape (row_count, width).
        folds: Shape (row_count,).
        nearest_distances: Shape (row_count,): to the nearest row that may vote, or NaN if that was not searched for.
    """
    limit_blas_threads()
    if scaling.metric == "cosine":  # only the direction counts
        values = np.zeros(values.shape)
    mixture, costs = fit_mixture(values, folds, scaling.layout, scaling.statistics, time_column)
    costs[np.isnan(costs)] = np.fmin.reduce(costs, initial=0)
    is_searched = ~np.isnan(nearest_distances)
    distances = nearest_distances[is_searched]
    distance_quantiles = _compute_quantiles(distances)
    cost_quantiles = _compute_quantiles(costs)
    ranks = np.maximum(distance_quantiles.searchsorted(distances), cost_quantiles.searchsorted(costs[is_searched]))
    bounded_slots, lower_bounds = _fit_lower_bounds(values, scaling.layout)
    return NoveltyDetector(
        mixture=mixture,
        quantiles=np.stack([distance_quantiles, cost_quantiles, _compute_quantiles(ranks.astype(np.float64))]),
        bounded_slots=bounded_slots,
        lower_bounds=lower_bounds,
        max_distance=_fit_max_distance(distances),
        max_cost=_compute_alarm_threshold(costs, COST_ALARM_RATE if time_column is None else DRIFTING_COST_ALARM_RATE),
        last_row_id=last_row_id,
        uses_mixture=uses_mixture,
    )


def _compute_quantiles(scores: Float64Array) -> Float64Array:
    return np.sort(scores)[(2 * np.arange(QUANTILE_COUNT) + 1) * len(scores) // (2 * QUANTILE_COUNT)]


def _compute_alarm_threshold(scores: Float64Array, alarm_rate: float) -> float:
    safe_rate = max(alarm_rate - STANDARD_ERROR_COUNT * math.sqrt(alarm_rate / len(scores)), 0)
    return float(np.quantile(scores, 1 - safe_rate, method="higher"))


def _fit_max_distance(distances: Float64Array) -> float:
    distances = distances[distances > 0]  # duplicates do not show how far apart distinct rows are
    if not len(distances):
        return np.inf
    threshold = _compute_alarm_threshold(distances, DISTANCE_ALARM_RATE)
    threshold += DISTANCE_TAIL_MARGIN * (threshold - float(np.quantile(distances, TAIL_QUANTILE)))
    return max(threshold, MIN_DISTANCE_RATIO * float(np.median(distances)))


def _fit_lower_bounds(values: Float64Array, layout: FeatureLayout) -> tuple[Int64Array, Float64Array]:
    """Extend each positive column's lower tail on a logarithmic scale, on which a wrong unit is a large step."""
    slots = np.array([column.start for column in layout.get_columns("number")], np.int64)
    slots = slots[np.fmin.reduce(values)[slots] > 0]
    columns = np.sort(values[:, slots], axis=0)
    counts = np.count_nonzero(columns > 0, axis=0)
    minima = columns[0]
    tail_ratios = minima / columns[(LOWER_QUANTILE * counts).astype(np.int64), np.arange(len(slots))]
    exponents = 0.5 + 5 * len(slots) / counts  # more columns and fewer rows make a new minimum likelier
    return slots, minima * np.minimum(tail_ratios**exponents, MAX_LOWER_BOUND_FRACTION)


@jit_inline
def _count_below(quantiles: Float64Array, score: float) -> int:
    """A binary search without branches, which would be mispredicted."""
    start = 0
    size = len(quantiles)
    while size > 1:
        half = size >> 1
        start += half * (quantiles[start + half - 1] < score)
        size -= half
    return int(start + (quantiles[start] < score))


@jit_single_signature
def _score_queries(
    detector: NoveltyDetector,
    values: Float64Array,
    ids: Int64Array,
    distances: Float64Array,
    flags: NDArray[np.uint16],
    far_flag: int,
    is_filtered: bool,
) -> Float64Array:
    novelty = np.empty(len(values))
    deviations = np.empty(detector.mixture.whitening.shape[1], np.float32)
    for query in range(len(values)):
        distance = distances[query, 0]
        is_far = distance > detector.max_distance and not is_filtered
        cost = np.nan
        if distance > 0 and (distance == np.inf or ids[query, 0] <= detector.last_row_id):
            cost = find_best_component(detector.mixture, values[query], deviations)[0]
            is_far |= cost > detector.max_cost
            for index in range(len(detector.bounded_slots)):
                is_far |= values[query, detector.bounded_slots[index]] < detector.lower_bounds[index]
        rank = _count_below(detector.quantiles[DISTANCES], distance)
        if detector.uses_mixture and not np.isnan(cost):
            rank = max(rank, _count_below(detector.quantiles[COSTS], cost))
            rank = _count_below(detector.quantiles[COMBINED], rank + (rank == QUANTILE_COUNT))
        novelty[query] = rank / QUANTILE_COUNT if distance < np.inf else np.nan
        flags[query] |= far_flag * is_far
    return novelty
