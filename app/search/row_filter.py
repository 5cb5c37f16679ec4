"""Filters on rows: a mask that all queries share, and conditions whose bounds differ between queries."""

import copy
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from app.core.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from app.search.base_index import BaseIndex


class RowRanges(NamedTuple):
    """For each query, the `counts[q]` entries of `row_indices` from `starts[q]` on, wrapping around at the end."""

    row_indices: Int32Array
    starts: Int64Array  # (query_count,)
    counts: Int64Array  # (query_count,)


class RowKeys:
    """One float64 key per row, NaN where it is missing. Reuse the object: it caches the sort order."""

    def __init__(self, values: Float64Array) -> None:
        """`values` has shape (row_count,), and must not be modified afterwards."""
        self.values: Float64Array = np.require(values, np.float64, ["C", "W"])
        self._sorted: tuple[Int32Array, Float64Array] | None = None

    @property
    def nbytes(self) -> int:
        """The size of the keys and of their sort order, whether or not that has been computed yet."""
        return len(self.values) * (8 + 8 + 4)

    def find_ranges(self, lower: Float64Array, upper: Float64Array, *, is_negated: bool) -> RowRanges:
        """Return the rows for which `(lower[q] <= key <= upper[q]) != is_negated`."""
        if self._sorted is None:
            order = np.argsort(self.values).astype(np.int32)
            self._sorted = order, self.values[order]
        order, sorted_values = self._sorted
        starts = sorted_values.searchsorted(lower, "left")
        counts = np.where(lower <= upper, sorted_values.searchsorted(upper, "right") - starts, 0)
        if is_negated:
            return RowRanges(order, starts + counts, len(order) - counts)
        return RowRanges(order, starts, counts)


class RangeCondition(NamedTuple):
    """A row passes for query q if `(lower[q] <= key <= upper[q]) != is_negated`. NaN is in no range."""

    keys: RowKeys
    lower: Float64Array  # (query_count,)
    upper: Float64Array  # (query_count,)
    is_negated: bool = False


class SubIndex(NamedTuple):
    """An index over some rows of another."""

    base_index: BaseIndex
    row_indices: Int32Array  # (base_index.row_count,): each row's index in the other, ascending


class RowCoordinates(NamedTuple):
    """The locations of the rows, for `max_km`."""

    source: object  # what they were derived from, to recognize it in a later search
    degrees: Float64Array  # (row_count, 2): latitude and longitude
    latitudes: RowKeys


@dataclass
class FilterCache:
    """What searches derive from a mask and its index. The filters from `with_conditions` share it."""

    allowed_rows: Int32Array | None = None
    coordinates: RowCoordinates | None = None
    sub_index: SubIndex | None = None
    forgone_savings_ns: float = 0.0  # the time that a sub-index would have saved so far
    build_lock: threading.Lock = field(default_factory=threading.Lock)


class RowFilter:
    """The rows of one index that a search may match. Reuse the object: it caches data derived from the mask.

    Args:
        mask: Shape (row_count,), true for the allowed rows; or None to allow all. It must not be modified.
        conditions: Per-query conditions, all of which must hold.
        max_km: The largest great-circle distance from the query. A missing location fails any finite limit.
    """

    def __init__(
        self, mask: BoolArray | None, conditions: Sequence[RangeCondition] = (), max_km: float = math.inf
    ) -> None:
        self.mask: BoolArray | None = None if mask is None else np.require(mask, np.bool_, ["C", "W"])
        self.conditions = tuple(conditions)
        self.max_km = float(max_km)
        self.coordinates: tuple[Float64Array, Float64Array] | None = None
        self.cache = FilterCache()

    def with_conditions(
        self,
        conditions: Sequence[RangeCondition],
        max_km: float = math.inf,
        coordinates: tuple[Float64Array, Float64Array] | None = None,
    ) -> RowFilter:
        """Return a filter with the same mask and cache, and with these arguments in place of its own.

        Args:
            conditions: Per-query conditions, all of which must hold.
            max_km: The largest great-circle distance from the query.
            coordinates: The latitudes and longitudes in degrees of the rows, shape (row_count, 2), and of the
                queries, shape (query_count, 2). By default they are the geographic pair of the index. Pass the
                same row array each time, so that its sort order is reused.
        """
        row_filter = copy.copy(self)
        row_filter.conditions = tuple(conditions)
        row_filter.max_km = float(max_km)
        row_filter.coordinates = coordinates
        return row_filter

    @property
    def nbytes(self) -> int:
        """The size of the mask and the cached data. It grows when a search builds a sub-index."""
        cache = self.cache
        return _count_bytes((self.mask, cache.allowed_rows, cache.sub_index, (cache.coordinates or ())[1:]))


def _count_bytes(value: object) -> int:
    if isinstance(value, np.ndarray | RowKeys):
        return value.nbytes
    if isinstance(value, BaseIndex):
        value = tuple(vars(value).values())
    return sum(map(_count_bytes, value)) if isinstance(value, tuple) else 0
