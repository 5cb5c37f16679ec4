"""The candidate list of a query: the unique rows that may still be among its neighbors.

A search algorithm adds candidates without their distances. They are then refined in a batch, so that their memory
loads overlap: the exact distances are computed, and the list is truncated where the duplicate counts sum to k. The
distance bound is the distance there, plus the tie tolerance. A short list is kept sorted. A long one is only
bucketed until the end, which takes constant time per candidate.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Float32Array, Float64Array, Int32Array, Int64Array
from app.core.jit import jit_inline, jit_kernel
from app.search import simd
from app.search.distance import TIE_RELATIVE_TOLERANCE, DistanceSpec
from app.search.exact import complete_distances, compute_distance, get_prefetch_distance, needs_completion
from app.search.request import SearchRequest, SearchResults
from app.search.sketch import Sketcher, compute_pruning_radius, compute_sketch, get_buffer_size
from app.search.sorting import bucket_sort, shell_sort
from app.search.unique_rows import UNIQUE_INDEX_MASK, UniqueRows

# The status of a search kernel. `refine_candidates` returns a failure in place of a radius, so they are negative.
STATUS_OK = 0
STATUS_CAPACITY_EXCEEDED = -1
STATUS_RADIUS_UNDERESTIMATED = -2
STATUS_DISTANCE_LIMIT_EXCEEDED = -3

_INTEGER_FIELDS = ("query", "size", "refined_count", "sorted_count", "distance_count", "has_missing")
_FLOAT_FIELDS = ("distance_bound", "inverse_norm", "expanded_norm", "distance_offset")
_STATE_DTYPE = np.dtype([(name, np.int64) for name in _INTEGER_FIELDS] + [(name, np.float64) for name in _FLOAT_FIELDS])
_MAX_ADDED_BETWEEN_CHECKS = 264  # candidates that an algorithm may add between two calls of `should_refine`
_MAX_INSERTION_SORT_SIZE = 24
_MAX_INSERTION_SORT_ADDITIONS = 4
_MAX_INSERTION_SORT_BUCKET_SIZE = 200


class CandidateBuffers(NamedTuple):
    """A candidate list for each query slot, and one more as scratch space for sorting."""

    distances: Float64Array  # (slot_count + 1, buffer size)
    entries: Int64Array  # (slot_count + 1, buffer size): a unique index, plus its duplicate count << 32 once refined
    states: NDArray[Any]  # (slot_count,) of _STATE_DTYPE
    bucket_scratch: Int32Array  # (2, buffer size)
    sketch: Float32Array  # of the query that was started last


@jit_kernel
def allocate_candidates(slot_count: int, capacity: int, sketcher: Sketcher) -> CandidateBuffers:
    """Allocate `slot_count` lists, each of which can keep `capacity` refined candidates."""
    buffer_size = 2 * capacity + _MAX_ADDED_BETWEEN_CHECKS
    return CandidateBuffers(
        np.empty((slot_count + 1, buffer_size)),
        np.empty((slot_count + 1, buffer_size), np.int64),
        np.empty(slot_count, _STATE_DTYPE),
        np.empty((2, buffer_size), np.int32),
        np.zeros(get_buffer_size(sketcher), np.float32),
    )


@jit_inline
def start_query(
    spec: DistanceSpec, sketcher: Sketcher, request: SearchRequest, query: int, candidates: CandidateBuffers, slot: int
) -> None:
    """Assign an empty list to `request.queries[query]`, and write its sketch to `candidates.sketch`."""
    statistics = compute_sketch(spec, sketcher, request.queries, query, candidates.sketch)
    state = candidates.states[slot]
    state.inverse_norm, state.has_missing, state.expanded_norm, state.distance_offset = statistics
    state.query = query
    state.size = 0
    state.refined_count = 0
    state.sorted_count = 0
    state.distance_count = 0
    state.distance_bound = np.inf


@jit_inline
def get_min_candidate_count(request: SearchRequest) -> int:
    """Return how many candidates give a distance bound, given that one may be the query's excluded row."""
    return request.k + (len(request.excluded_per_query) > 0)


@jit_inline
def add_candidate(candidates: CandidateBuffers, slot: int, unique_index: int) -> None:
    """Append an unrefined candidate."""
    state = candidates.states[np.uintp(slot)]
    simd.get_pointer(candidates.entries, slot * candidates.entries.shape[1])[state.size] = unique_index
    state.size += 1


@jit_inline
def should_refine(candidates: CandidateBuffers, slot: int, k: int) -> bool:
    """Return whether enough candidates are unrefined to be worth a batch."""
    state = candidates.states[np.uintp(slot)]
    return bool(state.size - state.refined_count > max(k, state.refined_count) // 2)


@jit_inline
def refine_candidates(
    spec: DistanceSpec,
    unique_rows: UniqueRows,
    sketcher: Sketcher,
    request: SearchRequest,
    candidates: CandidateBuffers,
    slot: int,
    is_final: bool,
) -> float:
    """Compute the distances of the new candidates, and truncate the list.

    Returns:
        The pruning radius for sketches (see `compute_pruning_radius`), or a negative status.
    """
    state = candidates.states[np.uintp(slot)]
    distances = simd.get_pointer(candidates.distances, slot * candidates.entries.shape[1])
    entries = simd.get_pointer(candidates.entries, slot * candidates.entries.shape[1])
    state.distance_count += state.size - state.refined_count
    if state.distance_count > request.max_distance_count:
        return STATUS_DISTANCE_LIMIT_EXCEEDED
    size = _compute_candidate_distances(spec, unique_rows, request, state, distances, entries)

    sorted_count = state.sorted_count
    max_bucket_size = 0
    if size > _MAX_INSERTION_SORT_SIZE and size - sorted_count > _MAX_INSERTION_SORT_ADDITIONS:
        sorted_count = 1
        max_bucket_size = bucket_sort(candidates.distances, candidates.entries, candidates.bucket_scratch, slot, size)
    needs_full_sort = is_final or max_bucket_size == 0 or max_bucket_size > size // 4
    if needs_full_sort:
        gap = max_bucket_size // 3 if max_bucket_size > _MAX_INSERTION_SORT_BUCKET_SIZE else 1
        shell_sort(distances, entries, sorted_count, size, gap)

    kth_distance = 0.0
    row_count = 0
    position = 0
    while row_count < request.k and position < size:
        kth_distance = kth_distance if kth_distance > distances[position] else distances[position]
        row_count += entries[position] >> 32
        position += 1
    bound = state.distance_bound
    tie_bound = kth_distance * (1 + TIE_RELATIVE_TOLERANCE)
    if is_final and bound < np.inf and (row_count < request.k or tie_bound > bound):
        return STATUS_RADIUS_UNDERESTIMATED
    if row_count >= request.k:
        bound = min(bound, tie_bound)
        while distances[size - 1] > bound:
            size -= 1
    state.size = size
    state.refined_count = size
    state.sorted_count = size if needs_full_sort else 0
    state.distance_bound = bound
    if size > request.capacity:
        return STATUS_CAPACITY_EXCEEDED
    return compute_pruning_radius(spec, sketcher, state.expanded_norm, state.distance_offset, bound)


@jit_inline
def _compute_candidate_distances(
    spec: DistanceSpec,
    unique_rows: UniqueRows,
    request: SearchRequest,
    state: Any,
    distances: simd.Pointer,
    entries: simd.Pointer,
) -> int:
    """Keep the new candidates that are within the distance bound, and return the new size of the list."""
    storage = unique_rows.storage
    offsets = simd.get_pointer(unique_rows.offsets, 0)
    has_duplicates = len(unique_rows.row_indices) >= len(unique_rows.offsets)
    query = state.query
    inverse_norm = state.inverse_norm
    bound = state.distance_bound
    start = state.refined_count
    end = state.size
    has_missing = state.has_missing > 0 or storage.has_missing
    excluded = request.excluded_per_query[query] if len(request.excluded_per_query) else -1
    prefetch_distance = get_prefetch_distance(spec)
    for position in range(start, end):
        unique_index = entries[position]
        prefetch_index = entries[min(position + prefetch_distance, end - 1)]
        first_duplicate = offsets[unique_index] if has_duplicates else unique_index
        duplicate_count = offsets[unique_index + 1] - first_duplicate if has_duplicates else 1
        simd.prefetch(unique_rows.row_indices, first_duplicate)
        distance = compute_distance(
            spec, storage, unique_index, prefetch_index, request.queries, query, inverse_norm, has_missing
        )
        is_excluded = unique_index == excluded or contains_sorted(request.deleted, unique_index)
        distances[position] = np.nan if is_excluded else distance
        entries[position] = unique_index | duplicate_count << 32
    if needs_completion(spec):
        query_values = simd.get_pointer(request.queries, query * spec.width)
        complete_distances(spec, storage, query_values, entries, distances, start, end)

    # In the loop above, each store address would depend on a distance, and the distances could not overlap.
    size = start
    for position in range(start, end):
        distance = distances[position]
        distances[size] = distance
        entries[size] = entries[position]
        size += distance <= bound
    return int(size)


@jit_inline
def contains_sorted(sorted_values: Int32Array, value: int) -> bool:
    """Return whether the ascending `sorted_values` contain `value`."""
    low = 0
    high = len(sorted_values)
    while low < high:
        middle = (low + high) >> 1
        if sorted_values[middle] == value:
            return True
        if sorted_values[middle] < value:
            low = middle + 1
        else:
            high = middle
    return False


@jit_inline
def write_results(candidates: CandidateBuffers, slot: int, unique_rows: UniqueRows, results: SearchResults) -> None:
    """Append a list to `results` after its final refinement, and list its first k rows."""
    state = candidates.states[np.uintp(slot)]
    query = state.query
    size = state.size
    k = results.row_indices.shape[1]
    distances = simd.get_pointer(candidates.distances, slot * candidates.entries.shape[1])
    entries = simd.get_pointer(candidates.entries, slot * candidates.entries.shape[1])
    match_distances = simd.get_pointer(results.distances, results.offsets[query])
    matches = simd.get_pointer(results.matches, results.offsets[query])
    rows = simd.get_pointer(results.row_indices, query * k)
    row_distances = simd.get_pointer(results.row_distances, query * k)
    duplicate_offsets = simd.get_pointer(unique_rows.offsets, 0)
    duplicate_rows = simd.get_pointer(unique_rows.row_indices, 0)
    has_duplicates = len(unique_rows.row_indices) >= len(unique_rows.offsets)
    listed_count = 0
    for position in range(size):
        distance = distances[position]
        unique_index = entries[position] & UNIQUE_INDEX_MASK
        match_distances[position] = distance
        matches[position] = unique_index
        first_duplicate = duplicate_offsets[unique_index] if has_duplicates else unique_index
        for duplicate in range(first_duplicate, first_duplicate + (entries[position] >> 32)):
            # Insertion sort by row index among the rows at an equal distance.
            row = duplicate_rows[duplicate]
            rank = listed_count
            while rank and row_distances[rank - 1] == distance and rows[rank - 1] > row:
                if rank < k:
                    rows[rank] = rows[rank - 1]
                rank -= 1
            if rank == k:
                break
            rows[rank] = row
            if listed_count < k:
                row_distances[listed_count] = distance
                listed_count += 1
    for rank in range(listed_count, k):
        rows[rank] = -1
        row_distances[rank] = np.inf
    results.offsets[query + 1] = results.offsets[query] + size
