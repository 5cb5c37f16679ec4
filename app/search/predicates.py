"""A RowFilter bound to an index and a request: which rows each query may match."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int32Array, Int64Array
from app.search.base_index import BaseIndex
from app.search.filter_kernels import apply_exclusions, apply_mask, apply_max_km, apply_range
from app.search.geo import EARTH_RADIUS_KM
from app.search.request import SearchRequest
from app.search.row_filter import RangeCondition, RowCoordinates, RowFilter, RowKeys, RowRanges

_LATITUDE_MARGIN_DEGREES = 1e-9  # covers rounding in the haversine formula


class Predicate(NamedTuple):
    """One test that a row must pass."""

    ranges: RowRanges  # includes every row that passes
    is_exact: bool  # whether every row in `ranges` passes
    # Rejects rows in place. The arguments are the query indices, and their candidates' offsets and row indices.
    apply: Callable[[Int64Array, Int64Array, Int32Array], None]


def build_predicates(index: BaseIndex, request: SearchRequest, row_filter: RowFilter) -> list[Predicate]:
    """Return the predicates of a search. The first is that of the mask, even if the filter has none.

    Raises:
        ValueError: If a shape in `row_filter` does not match the index or the queries.
    """
    query_count = len(request.queries)
    all_rows = _repeat_range(index.duplicate_rows, query_count)
    predicates = [_build_mask_predicate(index, row_filter, all_rows)]
    predicates += [_build_range_predicate(index, condition, query_count) for condition in row_filter.conditions]
    if row_filter.max_km < math.inf:
        predicates.append(_build_max_km_predicate(index, request.queries, row_filter))
    if len(request.excluded_per_query) or len(request.deleted):

        def apply(queries: Int64Array, offsets: Int64Array, rows: Int32Array) -> None:
            excluded = request.excluded_per_query
            excluded = excluded[queries] if len(excluded) else excluded
            apply_exclusions(offsets, rows, index.unique_index_by_row, excluded, request.deleted)

        predicates.append(Predicate(all_rows, is_exact=False, apply=apply))
    return predicates


def _check_shape(name: str, array: np.ndarray, expected_shape: tuple[int, ...]) -> None:
    if array.shape != expected_shape:
        raise ValueError(f"{name} must have shape {expected_shape}, but has shape {array.shape}.")


def _repeat_range(row_indices: Int32Array, query_count: int) -> RowRanges:
    return RowRanges(row_indices, np.zeros(query_count, np.int64), np.full(query_count, len(row_indices)))


def _build_mask_predicate(index: BaseIndex, row_filter: RowFilter, all_rows: RowRanges) -> Predicate:
    mask = row_filter.mask
    if mask is None:
        return Predicate(all_rows, is_exact=True, apply=lambda queries, offsets, rows: None)
    _check_shape("mask", mask, (index.row_count,))
    cache = row_filter.cache
    if cache.allowed_rows is None:
        cache.allowed_rows = np.flatnonzero(mask).astype(np.int32)
    ranges = _repeat_range(cache.allowed_rows, len(all_rows.counts))
    return Predicate(ranges, is_exact=True, apply=lambda queries, offsets, rows: apply_mask(rows, mask))


def _build_range_predicate(index: BaseIndex, condition: RangeCondition, query_count: int) -> Predicate:
    lower = np.asarray(condition.lower, np.float64)
    upper = np.asarray(condition.upper, np.float64)
    is_negated = bool(condition.is_negated)
    _check_shape("keys", condition.keys.values, (index.row_count,))
    _check_shape("lower", lower, (query_count,))
    _check_shape("upper", upper, (query_count,))

    def apply(queries: Int64Array, offsets: Int64Array, rows: Int32Array) -> None:
        apply_range(offsets, rows, condition.keys.values, lower[queries], upper[queries], is_negated)

    return Predicate(condition.keys.find_ranges(lower, upper, is_negated=is_negated), is_exact=True, apply=apply)


def _build_max_km_predicate(index: BaseIndex, query_values: Float64Array, row_filter: RowFilter) -> Predicate:
    """The ranges are bands of latitude."""
    geo = index.distance_spec.geo
    geo_slots = [geo.latitude_slot, geo.longitude_slot]
    if row_filter.coordinates is not None:
        source, query_degrees = row_filter.coordinates
    elif index.distance_spec.has_geo_pair:
        source = None
        query_degrees = query_values[:, geo_slots]
    else:
        raise ValueError(f"max_km={row_filter.max_km} needs coordinates, because the index has no geo_slots.")
    coordinates = row_filter.cache.coordinates
    if coordinates is None or coordinates.source is not source:
        values = index.unique_values[:, geo_slots][index.unique_index_by_row] if source is None else source
        degrees = np.require(values, np.float64, ["C", "W"])
        _check_shape("The row coordinates", degrees, (index.row_count, 2))
        coordinates = RowCoordinates(source, degrees, RowKeys(degrees[:, 0].clip(-90, 90)))
        row_filter.cache.coordinates = coordinates
    query_degrees = np.ascontiguousarray(query_degrees, np.float64)
    _check_shape("The query coordinates", query_degrees, (len(query_values), 2))

    def apply(queries: Int64Array, offsets: Int64Array, rows: Int32Array) -> None:
        apply_max_km(offsets, rows, coordinates.degrees, query_degrees[queries], row_filter.max_km)

    latitudes = np.where(np.isnan(query_degrees[:, 1]), np.nan, query_degrees[:, 0].clip(-90, 90))
    max_degrees = math.degrees(row_filter.max_km / EARTH_RADIUS_KM) + _LATITUDE_MARGIN_DEGREES
    ranges = coordinates.latitudes.find_ranges(latitudes - max_degrees, latitudes + max_degrees, is_negated=False)
    return Predicate(ranges, is_exact=False, apply=apply)
