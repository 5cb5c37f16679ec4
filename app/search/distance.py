"""The specification of a distance, and its terms in float64 from direct differences."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Float64Array
from app.core.jit import jit_inline, jit_kernel
from app.core.model_options import Metric
from app.search import simd
from app.search.geo import NO_GEO_PAIR, GeoPair, compute_great_circle_km

EUCLIDEAN, COSINE, MANHATTAN, CHEBYSHEV = range(4)  # the first two use the 2-norm
_METRIC_CODES = {"euclidean": EUCLIDEAN, "cosine": COSINE, "manhattan": MANHATTAN, "chebyshev": CHEBYSHEV}
_METRIC_NAMES = (*_METRIC_CODES, "minkowski")
NORM_ORDERS = {EUCLIDEAN: 2.0, COSINE: 2.0, MANHATTAN: 1.0, CHEBYSHEV: math.inf}

TIE_RELATIVE_TOLERANCE = 1e-9  # distances with a smaller relative difference are tied
MIN_COSINE_DISTANCE = 1e-15  # a smaller one is rounding error, and is reported as 0
LANE_COUNT = 8
SCALE_FACTOR, IMPUTED_VALUE, WEIGHT = range(3)  # rows of `DistanceSpec.parameters`
_MAX_P_FOR_MANHATTAN_BOUND = 1.25
_MAX_P_FOR_EUCLIDEAN_BOUND = 6.0
_MAX_TERM_EXPONENT = 960  # base 2; leaves a margin for summing the terms in float64


class DistanceSpec(NamedTuple):
    """How rows are compared. A row holds its numeric values first, NaN where missing, and then its category codes.

    Two numbers differ by |a - b| * scale factor. A missing number is replaced by the imputed value, and adds a
    second difference of `weight` if the other row's number is present. Unequal categories differ by `weight`.
    """

    metric: int  # for Minkowski, the metric whose norm bounds it
    numeric_count: int
    width: int
    parameters: Float64Array  # (3, width + LANE_COUNT), padded for vector loads; 0 for the slots of `geo`
    minkowski_p: float  # 0 unless the distance is a p-norm other than that of `metric`
    geo: GeoPair

    @classmethod
    def build(
        cls,
        metric: Metric,
        scale_factors: Float64Array,
        imputed_values: Float64Array,
        weights: Float64Array,
        *,
        p: float = 2.0,
        geo_slots: tuple[int, int] | None = None,
    ) -> DistanceSpec:
        """Build a specification.

        Args:
            metric: How the differences are combined.
            scale_factors: Shape (numeric_count,), non-negative.
            imputed_values: Shape (numeric_count,).
            weights: Shape (width,), non-negative.
            p: The order of the Minkowski distance, at least 1. Other metrics ignore it.
            geo_slots: The numeric slots of a latitude and a longitude in degrees. They have one difference: their
                great-circle distance in km, with the scale factor and the weight of the latitude slot.

        Raises:
            ValueError: If `metric`, `p` or `geo_slots` is invalid.
        """
        metric_code, minkowski_p = _resolve_metric(metric, p)
        parameters = np.zeros((3, len(weights) + LANE_COUNT))
        parameters[SCALE_FACTOR, : len(scale_factors)] = scale_factors
        parameters[IMPUTED_VALUE, : len(imputed_values)] = imputed_values
        parameters[WEIGHT, : len(weights)] = weights
        geo = NO_GEO_PAIR
        if geo_slots is not None:
            if metric == "cosine":
                raise ValueError(f"geo_slots={geo_slots} cannot be combined with metric='cosine'.")
            geo = _extract_geo_pair(parameters, len(scale_factors), geo_slots)
        return cls(metric_code, len(scale_factors), len(weights), parameters, minkowski_p, geo)

    @classmethod
    def build_unscaled(cls, metric: Metric, width: int) -> DistanceSpec:
        """Build the specification of `width` numeric columns with scale factors of 1."""
        return cls.build(metric, np.ones(width), np.zeros(width), np.ones(width))

    @property
    def has_geo_pair(self) -> bool:
        return self.geo.latitude_slot >= 0

    @property
    def has_finite_parameters(self) -> bool:
        return bool(np.isfinite(self.parameters).all()) and all(map(math.isfinite, self.geo))

    def compute_column_terms(self, left: Float64Array, right: Float64Array) -> Float64Array:
        """Return each column's term in the distance between paired rows. All shapes are (pair_count, width).

        The terms are squares under the 2-norm, and p-th powers under Minkowski. If the p-th powers of a pair are
        out of the range of float64, they are divided by the largest, which keeps their proportions. The term of a
        geographic pair is in its latitude slot.
        """
        if not self.minkowski_p and not self.has_geo_pair:
            return _compute_column_terms(self, left, right)[:, : self.width]
        differences = self._compute_differences(left, right)
        order = self.minkowski_p or NORM_ORDERS[self.metric]
        if order == math.inf:
            return np.max(differences, axis=0)
        if self.minkowski_p:
            largest = differences.max(axis=(0, 2), keepdims=True)
            largest[largest == 0] = 1
            differences /= np.where(np.abs(np.log2(largest)) > _MAX_TERM_EXPONENT / order, largest, 1)
        return np.sum(differences**order, axis=0)

    def find_zero_vectors(self, rows: Float64Array) -> NDArray[np.intp]:
        """Return the indices of the `rows`, shape (row_count, width), whose cosine distance is undefined."""
        return np.flatnonzero(np.isinf(compute_inverse_norms(self, rows)))

    def _compute_differences(self, left: Float64Array, right: Float64Array) -> Float64Array:
        """Return shape (2, pair_count, width): the differences of numbers, and those that the weights give."""
        differences = np.empty((2, len(left), self.width))
        for output, omitted_parameter in zip(differences, (WEIGHT, SCALE_FACTOR), strict=True):
            parameters = self.parameters.copy()
            parameters[omitted_parameter] = 0
            partial_spec = self._replace(metric=MANHATTAN, parameters=parameters)
            output[:] = _compute_column_terms(partial_spec, left, right)[:, : self.width]
        if self.has_geo_pair:
            geo = self.geo
            degrees = np.stack([rows[:, [geo.latitude_slot, geo.longitude_slot]] for rows in (left, right)])
            is_missing = np.isnan(degrees).any(axis=2)
            degrees[is_missing] = geo.imputed_latitude, geo.imputed_longitude
            distances_km = compute_great_circle_km(*degrees[0].T, *degrees[1].T)
            differences[0, :, geo.latitude_slot] = distances_km * geo.scale_factor
            differences[1, :, geo.latitude_slot] = (is_missing[0] != is_missing[1]) * geo.weight
        return differences


def _resolve_metric(metric: Metric, p: float) -> tuple[int, float]:
    """Return the `metric` and `minkowski_p` fields of a DistanceSpec."""
    if metric not in _METRIC_NAMES:
        raise ValueError(f"metric must be one of {_METRIC_NAMES}, but is {metric!r}.")
    if metric != "minkowski":
        return _METRIC_CODES[metric], 0.0
    if not p >= 1:
        raise ValueError(f"p must be at least 1, but is {p}.")
    metric_code = CHEBYSHEV
    if p <= _MAX_P_FOR_EUCLIDEAN_BOUND:
        metric_code = MANHATTAN if p <= _MAX_P_FOR_MANHATTAN_BOUND else EUCLIDEAN
    return metric_code, 0.0 if p == NORM_ORDERS[metric_code] else float(p)


def _extract_geo_pair(parameters: Float64Array, numeric_count: int, geo_slots: tuple[int, int]) -> GeoPair:
    """Move the parameters of `geo_slots` into a GeoPair, so that the vectorized terms of those slots are 0."""
    latitude_slot, longitude_slot = map(int, geo_slots)
    if latitude_slot == longitude_slot or min(geo_slots) < 0 or max(geo_slots) >= numeric_count:
        raise ValueError(f"geo_slots must be two different slots below {numeric_count}, but is {geo_slots}.")
    geo = GeoPair(
        latitude_slot,
        longitude_slot,
        scale_factor=float(parameters[SCALE_FACTOR, latitude_slot]),
        weight=float(parameters[WEIGHT, latitude_slot]),
        imputed_latitude=float(parameters[IMPUTED_VALUE, latitude_slot]),
        imputed_longitude=float(parameters[IMPUTED_VALUE, longitude_slot]),
    )
    parameters[:, [latitude_slot, longitude_slot]] = 0
    return geo


@jit_inline
def accumulate_norm(metric: int, terms: simd.Vector, differences: simd.Vector) -> simd.Vector:
    """Add `differences` to the partial norms in `terms`. The 2-norm stays squared."""
    if metric <= COSINE:
        return terms + differences * differences
    if metric == MANHATTAN:
        return terms + simd.absolute(differences)
    return simd.maximum(terms, simd.absolute(differences))


@jit_inline
def compute_inverse_norm(spec: DistanceSpec, rows: Float64Array, row: int) -> float:
    """Return the factor that makes `rows[row]` a unit vector under cosine, and 1 under other metrics.

    A category is a one-hot vector of length weight / sqrt(2), so that two categories differ by the weight.
    """
    if spec.metric != COSINE:
        return 1.0
    squared_norm = 0.0
    for column in range(spec.width):
        value = rows[row, column]
        weight = spec.parameters[WEIGHT, column]
        if column >= spec.numeric_count:
            squared_norm += weight * weight / 2
            continue
        if math.isnan(value):
            value = spec.parameters[IMPUTED_VALUE, column]
            squared_norm += weight * weight
        value *= spec.parameters[SCALE_FACTOR, column]
        squared_norm += value * value
    return 1 / math.sqrt(squared_norm)


@jit_kernel
def compute_inverse_norms(spec: DistanceSpec, rows: Float64Array) -> Float64Array:
    """Return the inverse norm of each of `rows`, shape (row_count, width). It is infinite for a zero vector."""
    inverse_norms = np.empty(len(rows))
    for row in range(len(rows)):
        inverse_norms[row] = compute_inverse_norm(spec, rows, row)
    return inverse_norms


@jit_inline
def add_numeric_terms(
    metric: int,
    spec: DistanceSpec,
    column: int,
    left: simd.Vector,
    right: simd.Vector,
    left_inverse_norm: float,
    right_inverse_norm: float,
    terms: simd.Vector,
) -> simd.Vector:
    """Like `add_terms`, for LANE_COUNT numeric columns with no missing value. `metric` equals `spec.metric`."""
    if metric == COSINE:
        left = left * left_inverse_norm
        right = right * right_inverse_norm
    scale_factors = simd.load(spec.parameters, SCALE_FACTOR * spec.parameters.shape[1] + column, LANE_COUNT)
    return accumulate_norm(metric, terms, (left - right) * scale_factors)


@jit_inline
def add_terms(
    spec: DistanceSpec,
    column: int,
    left: simd.Vector,
    right: simd.Vector,
    left_inverse_norm: float,
    right_inverse_norm: float,
    has_missing: bool,
    terms: simd.Vector,
) -> simd.Vector:
    """Add to `terms` those of the LANE_COUNT columns from `column` on, whose values are `left` and `right`."""
    stride = spec.parameters.shape[1]
    if column + LANE_COUNT > spec.numeric_count and spec.numeric_count < spec.width:
        # Category codes are integers, so this is 1 where they differ. Their scale factor is 0.
        mismatches = simd.minimum(simd.absolute(simd.where_nan(left - right, 0.0, left - right)), 1.0)
        if spec.metric == COSINE:
            mean_square = (left_inverse_norm * left_inverse_norm + right_inverse_norm * right_inverse_norm) / 2
            match_difference = abs(left_inverse_norm - right_inverse_norm) * math.sqrt(0.5)
            mismatches = simd.maximum(mismatches * math.sqrt(mean_square), match_difference)
        weights = simd.load(spec.parameters, WEIGHT * stride + column, LANE_COUNT)
        category_weights = weights - simd.keep_prefix(weights, spec.numeric_count - column, 0.0)
        terms = accumulate_norm(spec.metric, terms, mismatches * category_weights)
    if has_missing:
        indicators = simd.where_nan(left, left_inverse_norm, 0.0) - simd.where_nan(right, right_inverse_norm, 0.0)
        weights = simd.load(spec.parameters, WEIGHT * stride + column, LANE_COUNT)
        terms = accumulate_norm(spec.metric, terms, indicators * weights)
        imputed_values = simd.load(spec.parameters, IMPUTED_VALUE * stride + column, LANE_COUNT)
        left = simd.where_nan(left, imputed_values, left)
        right = simd.where_nan(right, imputed_values, right)
    return add_numeric_terms(spec.metric, spec, column, left, right, left_inverse_norm, right_inverse_norm, terms)


@jit_kernel
def _compute_column_terms(spec: DistanceSpec, left_rows: Float64Array, right_rows: Float64Array) -> Float64Array:
    terms = np.empty((len(left_rows), spec.width + LANE_COUNT))
    zeros = simd.broadcast(0.0, LANE_COUNT)
    for row in range(len(left_rows)):
        left_inverse_norm = compute_inverse_norm(spec, left_rows, row)
        right_inverse_norm = compute_inverse_norm(spec, right_rows, row)
        for column in range(0, spec.width, LANE_COUNT):
            left = simd.masked_load(left_rows, row * spec.width + column, spec.width - column, LANE_COUNT)
            right = simd.masked_load(right_rows, row * spec.width + column, spec.width - column, LANE_COUNT)
            column_terms = add_terms(spec, column, left, right, left_inverse_norm, right_inverse_norm, True, zeros)
            simd.store(terms, row * terms.shape[1] + column, column_terms)
    return terms
