"""Kernels of a filtered search. They are small, and are compiled when a filter is first used.

Each works on candidate lists in CSR form: query q has the row indices `rows[offsets[q]:offsets[q + 1]]`. A
predicate rejects a row by replacing its index with REJECTED.
"""

import math

import numpy as np

from app.core.arrays import BoolArray, Float64Array, Int32Array, Int64Array
from app.core.jit import jit_helper, jit_inline, jit_kernel, jit_single_signature
from app.search import simd
from app.search.candidates import contains_sorted
from app.search.distance import TIE_RELATIVE_TOLERANCE, DistanceSpec, compute_inverse_norm
from app.search.exact import complete_distances, compute_distance, get_prefetch_distance, needs_completion
from app.search.geo import EARTH_RADIUS_KM, compute_haversine_km
from app.search.unique_rows import RowStorage

REJECTED = -1


@jit_kernel
def gather_ranges(values: Int32Array, starts: Int64Array, offsets: Int64Array) -> Int32Array:
    """Concatenate ranges of `values`. Range i begins at `starts[i]`, wraps around, and fills `offsets[i:i + 2]`."""
    gathered = np.empty(offsets[-1], np.int32)
    for item in range(len(starts)):
        count = offsets[item + 1] - offsets[item]
        head_count = min(count, len(values) - starts[item])
        source = simd.get_pointer(values, starts[item])
        target = simd.get_pointer(gathered, offsets[item])
        for position in range(head_count):
            target[position] = source[position]
        for position in range(head_count, count):
            target[position] = source[position - len(values)]
    return gathered


@jit_kernel
def apply_mask(rows: Int32Array, mask: BoolArray) -> None:
    """Reject the rows for which `mask` is false."""
    for position in range(len(rows)):
        rows[position] = rows[position] if mask[rows[position]] else REJECTED


@jit_kernel
def apply_range(
    offsets: Int64Array,
    rows: Int32Array,
    keys: Float64Array,
    lower: Float64Array,
    upper: Float64Array,
    is_negated: bool,
) -> None:
    """Reject the rows that fail a RangeCondition."""
    for query in range(len(lower)):
        for position in range(offsets[query], offsets[query + 1]):
            key = keys[rows[position]]
            is_in_range = (lower[query] <= key) & (key <= upper[query])
            rows[position] = rows[position] if is_in_range != is_negated else REJECTED


@jit_kernel
def apply_exclusions(
    offsets: Int64Array,
    rows: Int32Array,
    unique_index_by_row: Int32Array,
    excluded_per_query: Int32Array,
    deleted: Int32Array,
) -> None:
    """Reject the rows whose unique index is excluded or deleted, as in a SearchRequest."""
    for query in range(len(offsets) - 1):
        excluded = excluded_per_query[query] if len(excluded_per_query) else -1
        for position in range(offsets[query], offsets[query + 1]):
            if rows[position] != REJECTED:
                unique_index = unique_index_by_row[rows[position]]
                if unique_index == excluded or contains_sorted(deleted, unique_index):
                    rows[position] = REJECTED


@jit_kernel
def apply_max_km(
    offsets: Int64Array, rows: Int32Array, row_degrees: Float64Array, query_degrees: Float64Array, max_km: float
) -> None:
    """Reject the rows that are farther than `max_km` from their query, or whose distance is missing."""
    for query in range(len(query_degrees)):
        latitude = query_degrees[query, 0]
        longitude = query_degrees[query, 1]
        max_difference = _bound_longitude_difference(latitude, max_km)
        for position in range(offsets[query], offsets[query + 1]):
            row = rows[position]
            is_near = row != REJECTED
            is_near = is_near and not max_difference < abs(row_degrees[row, 1] - longitude) < 360 - max_difference
            if is_near:
                is_near = compute_haversine_km(row_degrees[row, 0], row_degrees[row, 1], latitude, longitude) <= max_km
            if not is_near:
                rows[position] = REJECTED


@jit_inline
def _bound_longitude_difference(latitude: float, max_km: float) -> float:
    """Bound the difference in degrees of longitude within `max_km` of a point, which spares most haversines."""
    angle = max_km / EARTH_RADIUS_KM
    if not math.degrees(angle) + abs(latitude) < 89:  # the circle is near a pole, or contains it
        return 180.0
    return math.degrees(math.asin(math.sin(angle) / math.cos(math.radians(latitude)))) + 1e-6


@jit_kernel
def remove_rejected(offsets: Int64Array, rows: Int32Array) -> None:
    """Remove the rejected rows in place, and update `offsets`."""
    size = 0
    start = 0
    for query in range(1, len(offsets)):
        for position in range(start, offsets[query]):
            row = rows[position]
            rows[size] = row
            size += row != REJECTED
        start = offsets[query]
        offsets[query] = size


@jit_single_signature
def compute_row_distances(
    spec: DistanceSpec, storage: RowStorage, queries: Float64Array, offsets: Int64Array, unique_indices: Int32Array
) -> Float64Array:
    """Return the exact distance of each of `unique_indices`, which are in CSR form, from its query."""
    total_count = len(unique_indices)
    all_distances = np.empty(total_count)
    distances = simd.get_pointer(all_distances, 0)
    rows = simd.get_pointer(unique_indices, 0)
    prefetch_distance = get_prefetch_distance(spec)
    for query in range(len(queries)):
        start = offsets[query]
        end = offsets[query + 1]
        inverse_norm = compute_inverse_norm(spec, queries, query)
        has_missing = storage.has_missing
        for column in range(spec.numeric_count):
            has_missing |= math.isnan(queries[query, column])
        for position in range(start, end):
            prefetch_row = rows[min(position + prefetch_distance, total_count - 1)]
            distances[position] = compute_distance(
                spec, storage, rows[position], prefetch_row, queries, query, inverse_norm, has_missing
            )
        if needs_completion(spec):
            query_values = simd.get_pointer(queries, query * spec.width)
            complete_distances(spec, storage, query_values, rows, distances, start, end)
    return all_distances


@jit_kernel
def select_nearest(
    offsets: Int64Array,
    rows: Int32Array,
    distances: Float64Array,
    max_match_count: int,
    nearest_rows: Int32Array,
    nearest: Float64Array,
) -> int:
    """Reduce each list in place to its accepted rows at or within the k-th distance, by distance and row index.

    Args:
        offsets: Shape (query_count + 1,); updated.
        rows: Shape (candidate_count,).
        distances: Shape (candidate_count,).
        max_match_count: A longer list stops the function, and leaves its outputs invalid.
        nearest_rows: Output of shape (query_count, k): the first k rows, padded with -1.
        nearest: Output of the same shape: their distances, padded with infinity.

    Returns:
        The length of the list that exceeds `max_match_count`, or 0.
    """
    k = nearest.shape[1]
    size = 0
    start = 0
    for query in range(len(nearest)):
        end = offsets[query + 1]
        # The output row first serves as a max-heap of the k smallest distances.
        heap_rows = simd.get_pointer(nearest_rows, query * k)
        heap = simd.get_pointer(nearest, query * k)
        for rank in range(k):
            heap_rows[rank] = 0
            heap[rank] = np.inf
        for position in range(start, end):
            if distances[position] < heap[0] and rows[position] != REJECTED:
                heap[0] = distances[position]
                _sift_down(heap, heap_rows, 0, k)
        bound = heap[0] * (1 + TIE_RELATIVE_TOLERANCE)

        first = size
        for position in range(start, end):
            if distances[position] <= bound and rows[position] != REJECTED:
                rows[size] = rows[position]
                distances[size] = distances[position]
                size += 1
        if size - first > max_match_count:
            return size - first
        _heap_sort(simd.get_pointer(distances, first), simd.get_pointer(rows, first), size - first)
        for rank in range(k):
            heap_rows[rank] = rows[first + rank] if first + rank < size else -1
            heap[rank] = distances[first + rank] if first + rank < size else np.inf
        offsets[query + 1] = size
        start = end
    return 0


@jit_inline
def _is_before(distances: simd.Pointer, rows: simd.Pointer, left: int, right: int) -> bool:
    if distances[left] == distances[right]:
        return bool(rows[left] < rows[right])
    return bool(distances[left] < distances[right])


@jit_inline
def _swap_entries(distances: simd.Pointer, rows: simd.Pointer, left: int, right: int) -> None:
    distances[left], distances[right] = distances[right], distances[left]
    rows[left], rows[right] = rows[right], rows[left]


@jit_helper
def _sift_down(distances: simd.Pointer, rows: simd.Pointer, parent: int, size: int) -> None:
    child = 2 * parent + 1
    while child < size:
        if child + 1 < size and _is_before(distances, rows, child, child + 1):
            child += 1
        if not _is_before(distances, rows, parent, child):
            return
        _swap_entries(distances, rows, parent, child)
        parent = child
        child = 2 * parent + 1


@jit_inline
def _heap_sort(distances: simd.Pointer, rows: simd.Pointer, size: int) -> None:
    """Sort by distance and then by row. A list from the index is usually sorted already."""
    sorted_count = 1
    while sorted_count < size and _is_before(distances, rows, sorted_count - 1, sorted_count):
        sorted_count += 1
    if sorted_count >= size:
        return
    for parent in range(size // 2 - 1, -1, -1):
        _sift_down(distances, rows, parent, size)
    for last in range(size - 1, 0, -1):
        _swap_entries(distances, rows, 0, last)
        _sift_down(distances, rows, 0, last)
