"""Exact distances from stored rows to a query. Every distance that a search reports is computed here.

`compute_distance` is vectorized, and is complete for most specifications. A geographic pair or a Minkowski order
needs `complete_distances` afterwards, which is a separate pass so that other searches do not pay for it.
"""

import math

import numpy as np

from app.core.arrays import Float64Array
from app.core.jit import jit_helper, jit_inline
from app.search import simd
from app.search.distance import (
    CHEBYSHEV,
    COSINE,
    EUCLIDEAN,
    IMPUTED_VALUE,
    LANE_COUNT,
    MANHATTAN,
    MIN_COSINE_DISTANCE,
    SCALE_FACTOR,
    WEIGHT,
    DistanceSpec,
    add_numeric_terms,
    add_terms,
)
from app.search.geo import compute_haversine_km, impute_coordinates
from app.search.unique_rows import UNIQUE_INDEX_MASK, RowStorage


@jit_inline
def get_prefetch_distance(spec: DistanceSpec) -> int:
    """Return how many rows ahead to prefetch: fewer for wide rows, which take longer to process."""
    return 2 + 512 // (spec.width + 32)


@jit_inline
def _load_values(is_float32: bool, storage: RowStorage, offset: int, count: int, prefetch_offset: int) -> simd.Vector:
    if is_float32:
        simd.prefetch(storage.values_float32, prefetch_offset)
        return simd.convert_to_float64(simd.masked_load(storage.values_float32, offset, count, LANE_COUNT))
    simd.prefetch(storage.values_float64, prefetch_offset)
    return simd.masked_load(storage.values_float64, offset, count, LANE_COUNT)


@jit_inline
def _sum_numeric_terms(
    metric: int,
    is_float32: bool,
    spec: DistanceSpec,
    storage: RowStorage,
    queries: Float64Array,
    pair: tuple[int, int, int, float, float],
    end: int,
) -> simd.Vector:
    """Sum the terms of the columns before `end`, which are numeric with no missing value."""
    row_offset, prefetch_offset, query_offset, row_inverse_norm, query_inverse_norm = pair
    terms = simd.broadcast(0.0, LANE_COUNT)
    for column in range(0, end, LANE_COUNT):
        left = _load_values(is_float32, storage, row_offset + column, LANE_COUNT, prefetch_offset + column)
        right = simd.load(queries, query_offset + column, LANE_COUNT)
        terms = add_numeric_terms(metric, spec, column, left, right, row_inverse_norm, query_inverse_norm, terms)
    return terms


@jit_inline
def compute_distance(
    spec: DistanceSpec,
    storage: RowStorage,
    row: int,
    prefetch_row: int,
    queries: Float64Array,
    query: int,
    query_inverse_norm: float,
    has_missing: bool,
) -> float:
    """Return the distance from stored row `row` to `queries[query]`, while `prefetch_row` is loaded into the cache.

    `has_missing` may be false only if neither row has a missing value.
    """
    row_inverse_norm = storage.inverse_norms[row] if spec.metric == COSINE else 1.0
    width = spec.width
    is_float32 = len(storage.values_float32) > 0
    numeric_end = 0 if has_missing else spec.numeric_count & -LANE_COUNT
    pair = (row * width, prefetch_row * width, query * width, row_inverse_norm, query_inverse_norm)
    # Constant arguments remove the branches from the inlined loop, in the cases that are common on wide tables.
    if numeric_end == 0:
        terms = simd.broadcast(0.0, LANE_COUNT)
    elif spec.metric == EUCLIDEAN and is_float32:
        terms = _sum_numeric_terms(EUCLIDEAN, True, spec, storage, queries, pair, numeric_end)
    elif spec.metric == EUCLIDEAN:
        terms = _sum_numeric_terms(EUCLIDEAN, False, spec, storage, queries, pair, numeric_end)
    elif spec.metric == COSINE and is_float32:
        terms = _sum_numeric_terms(COSINE, True, spec, storage, queries, pair, numeric_end)
    else:
        terms = _sum_numeric_terms(spec.metric, is_float32, spec, storage, queries, pair, numeric_end)
    for column in range(numeric_end, width, LANE_COUNT):
        left = _load_values(is_float32, storage, row * width + column, width - column, prefetch_row * width + column)
        right = simd.masked_load(queries, query * width + column, width - column, LANE_COUNT)
        terms = add_terms(spec, column, left, right, row_inverse_norm, query_inverse_norm, has_missing, terms)

    distance: float = simd.reduce_max(terms) if spec.metric == CHEBYSHEV else simd.reduce_sum(terms)
    if spec.metric == COSINE:
        return distance / 2 if distance / 2 >= MIN_COSINE_DISTANCE else 0.0
    return math.sqrt(distance) if spec.metric == EUCLIDEAN else distance


@jit_inline
def needs_completion(spec: DistanceSpec) -> bool:
    """Return whether the results of `compute_distance` must be passed to `complete_distances`."""
    return spec.minkowski_p > 0 or spec.geo.latitude_slot >= 0


@jit_helper
def complete_distances(
    spec: DistanceSpec,
    storage: RowStorage,
    query: simd.Pointer,
    entries: simd.Pointer,
    distances: simd.Pointer,
    start: int,
    end: int,
) -> None:
    """Update `distances[start:end]` for the geographic pair and the Minkowski order. NaN stays NaN.

    Args:
        query: The values of the query.
        entries: Integers whose low 32 bits are the stored row of each distance.
    """
    geo = spec.geo
    for position in range(start, end):
        distance = distances[position]
        if math.isnan(distance):
            continue
        offset = (entries[position] & UNIQUE_INDEX_MASK) * spec.width
        geo_difference = 0.0
        missing_difference = 0.0
        if geo.latitude_slot >= 0:
            latitude, longitude, is_missing = impute_coordinates(
                geo, _get_value(storage, offset + geo.latitude_slot), _get_value(storage, offset + geo.longitude_slot)
            )
            query_latitude, query_longitude, is_query_missing = impute_coordinates(
                geo, query[geo.latitude_slot], query[geo.longitude_slot]
            )
            distance_km = compute_haversine_km(latitude, longitude, query_latitude, query_longitude)
            geo_difference = distance_km * geo.scale_factor
            missing_difference = geo.weight if is_missing != is_query_missing else 0.0

        if spec.minkowski_p:
            distance = _compute_minkowski_distance(spec, storage, offset, query, geo_difference, missing_difference)
        elif spec.metric == EUCLIDEAN:
            distance = math.sqrt(distance**2 + geo_difference**2 + missing_difference**2)
        elif spec.metric == MANHATTAN:
            distance += geo_difference + missing_difference
        else:
            distance = max(distance, geo_difference, missing_difference)
        distances[position] = distance


@jit_inline
def _get_value(storage: RowStorage, offset: int) -> float:
    if len(storage.values_float32):
        return np.float64(simd.get_pointer(storage.values_float32, offset)[0])
    value: float = simd.get_pointer(storage.values_float64, offset)[0]
    return value


@jit_inline
def _compute_minkowski_distance(
    spec: DistanceSpec,
    storage: RowStorage,
    offset: int,
    query: simd.Pointer,
    geo_difference: float,
    missing_difference: float,
) -> float:
    """Powers are taken of the differences divided by the largest so far, so that they cannot overflow."""
    p = spec.minkowski_p
    largest, power_sum = _add_power(p, geo_difference, 1.0, missing_difference)
    for column in range(spec.width):
        left = _get_value(storage, offset + column)
        right = query[column]
        if column >= spec.numeric_count:
            difference = spec.parameters[WEIGHT, column] if left != right else 0.0
        else:
            if math.isnan(left) != math.isnan(right):
                largest, power_sum = _add_power(p, largest, power_sum, spec.parameters[WEIGHT, column])
            left = spec.parameters[IMPUTED_VALUE, column] if math.isnan(left) else left
            right = spec.parameters[IMPUTED_VALUE, column] if math.isnan(right) else right
            difference = abs(left - right) * spec.parameters[SCALE_FACTOR, column]
        largest, power_sum = _add_power(p, largest, power_sum, difference)
    return largest * math.pow(power_sum, 1 / p)


@jit_inline
def _add_power(p: float, largest: float, power_sum: float, difference: float) -> tuple[float, float]:
    """Add a difference to `power_sum`, the sum of (difference / largest) ** p, and return both updated."""
    if difference > largest:
        return difference, power_sum * math.pow(largest / difference, p) + 1
    if difference > 0:
        power_sum += math.pow(difference / largest, p)
    return largest, power_sum
