"""Exact search under a RowFilter. Each query takes the cheaper of two plans.

- Post-filtering searches the index for more than k rows, and applies the predicates to the matches. The result is
  complete if k rows pass within the distance that the search covered. Otherwise it is repeated for more rows, until
  a direct scan is cheaper. So the total cost is at most a small multiple of that of the scan.
- A direct scan lists the rows of the most selective predicate, applies the others, and computes every distance.

A mask gets its own sub-index once the time that one would have saved exceeds the time to build it. The unfiltered
kernels are used as they are, so filters add nothing to their run time or compile time.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int32Array, Int64Array, compute_offsets, concatenate_offsets
from app.search.base_index import MAX_MATCHES_PER_CHUNK, BaseIndex, get_initial_capacity
from app.search.costs import estimate_distance_cost_ns, estimate_sub_index_build_cost_ns
from app.search.filter_kernels import compute_row_distances, gather_ranges, remove_rejected, select_nearest
from app.search.index_builder import build_sub_index
from app.search.predicates import Predicate, build_predicates
from app.search.request import (
    NO_INDICES,
    SearchLimitError,
    SearchLimits,
    SearchRequest,
    SearchResults,
    check_match_count,
    make_distance_limit_error,
)
from app.search.row_filter import RowFilter, SubIndex

_MAX_CANDIDATES_PER_BATCH = 2**17  # a batch of one query may have more
_FETCH_GROWTH_FACTOR = 4
_PREDICATE_COST_NS = 3  # per row
_MAX_TESTED_ROWS_PER_DISTANCE = 16  # testing so many rows counts as one distance toward the limit
_MAX_SUB_INDEX_FRACTION = 0.6  # of the rows; a larger sub-index saves too little for its memory


class _PartialResults(NamedTuple):
    queries: Int64Array  # their indices in the request
    results: SearchResults


class FilteredSearch:
    """The plan of one filtered request. `iterate_results` may be called on several threads."""

    def __init__(self, index: BaseIndex, request: SearchRequest, row_filter: RowFilter, limits: SearchLimits) -> None:
        self._index = index
        self._request = request
        self._limits = limits
        self._predicates = build_predicates(index, request, row_filter)
        range_counts = np.array([predicate.ranges.counts for predicate in self._predicates])
        self._scan_predicates = range_counts.argmin(axis=0)
        fractions = range_counts / index.row_count
        selectivities = fractions.prod(axis=0)  # assumes that the predicates are independent
        distance_cost_ns = estimate_distance_cost_ns(index.distance_spec.width) / 2  # a long list pipelines well
        self._scan_costs_ns = range_counts.min(axis=0) * (_PREDICATE_COST_NS * len(self._predicates))
        self._scan_costs_ns = self._scan_costs_ns + selectivities * (index.row_count * distance_cost_ns)

        self._sub_index = row_filter.cache.sub_index
        if self._sub_index is None:
            self._fetch_counts = _estimate_fetch_counts(request.k, selectivities)
            self._sub_index = self._build_sub_index_if_due(row_filter)
        if self._sub_index is not None:
            self._fetch_counts = _estimate_fetch_counts(request.k, fractions[1:].prod(axis=0))
        self._searched_index = self._sub_index.base_index if self._sub_index else index
        index_costs_ns = _estimate_fetch_costs_ns(self._searched_index, self._fetch_counts)
        self.cost_ns = float(np.minimum(index_costs_ns, self._scan_costs_ns).sum())

    def iterate_results(self, selection: slice) -> Iterator[SearchResults]:
        """Yield the results of a slice of the queries in order, in chunks of about MAX_MATCHES_PER_CHUNK at most."""
        start = selection.start
        chunk_size = MAX_MATCHES_PER_CHUNK // (4 * self._request.k) + 1
        while start < selection.stop:
            queries = np.arange(start, min(start + chunk_size, selection.stop))
            partial_results = []
            match_count = 0
            for partial in self._iterate_partial_results(queries):
                partial_results.append(partial)
                match_count += len(partial.results.matches)
                if match_count > MAX_MATCHES_PER_CHUNK and len(queries) > 1:
                    # Ties made the chunk too large. It restarts at a size that the queries so far suggest.
                    completed_count = sum(len(partial.queries) for partial in partial_results)
                    chunk_size = max(1, completed_count // 2)
                    break
            else:
                yield _merge_in_query_order(partial_results)
                start += len(queries)
                if match_count < MAX_MATCHES_PER_CHUNK // 4:
                    chunk_size *= 2

    def _build_sub_index_if_due(self, row_filter: RowFilter) -> SubIndex | None:
        index = self._index
        cache = row_filter.cache
        rows = cache.allowed_rows
        if rows is None or not 0 < len(rows) <= _MAX_SUB_INDEX_FRACTION * index.row_count:
            return None
        fraction = len(rows) / index.row_count
        costs_ns = np.minimum(_estimate_fetch_costs_ns(index, self._fetch_counts), self._scan_costs_ns)
        sub_index_costs_ns = _estimate_fetch_costs_ns(index, self._fetch_counts * fraction)
        sub_index_costs_ns -= (1 - fraction) * index.query_cost_ns
        cache.forgone_savings_ns += float(np.maximum(costs_ns - sub_index_costs_ns, 0).sum())
        build_cost_ns = estimate_sub_index_build_cost_ns(len(rows), index.distance_spec.width)
        if cache.forgone_savings_ns < build_cost_ns or len(rows) > self._limits.max_distance_count:
            return None
        # A concurrent search continues without the sub-index rather than wait for it.
        if cache.build_lock.acquire(blocking=False):
            try:
                cache.sub_index = cache.sub_index or SubIndex(build_sub_index(index, rows), rows)
            finally:
                cache.build_lock.release()
        return cache.sub_index

    def _iterate_partial_results(self, queries: Int64Array) -> Iterator[_PartialResults]:
        """Yield the results of consecutive `queries`, each once, in any order."""
        fetch_counts = self._fetch_counts[queries]
        scan_costs_ns = self._scan_costs_ns[queries]
        is_pending = np.ones(len(queries), np.bool_)
        # Rows that fail the filter can exceed the limits, so only the direct scan may raise the error.
        with suppress(SearchLimitError):
            while True:
                use_index = is_pending & (_estimate_fetch_costs_ns(self._searched_index, fetch_counts) < scan_costs_ns)
                use_index &= fetch_counts <= self._limits.max_distance_count
                if not use_index.any():
                    break
                # Queries with similar fetch counts share one search.
                use_index &= fetch_counts <= 2 * fetch_counts[use_index].min()
                fetch_count = math.ceil(fetch_counts[use_index].max())
                for partial in self._search_index(queries[use_index], fetch_count):
                    is_pending[partial.queries - queries[0]] = False
                    yield partial
                fetch_counts[use_index] = _FETCH_GROWTH_FACTOR * fetch_count
        if is_pending.any():
            pending_queries = queries[is_pending]
            scan_predicates = self._scan_predicates[pending_queries]
            for position in set(scan_predicates.tolist()):
                yield from self._scan_directly(pending_queries[scan_predicates == position], self._predicates[position])

    def _search_index(self, queries: Int64Array, fetch_count: int) -> Iterator[_PartialResults]:
        """Yield the results of the `queries` that are complete after a search for `fetch_count` rows."""
        index = self._searched_index
        capacity = get_initial_capacity(fetch_count)
        request = self._request.select_queries(queries)._replace(k=fetch_count, capacity=capacity)
        if self._sub_index:  # its unique indices differ, so the exclusions are left to their predicate
            request = request._replace(excluded_per_query=NO_INDICES, deleted=NO_INDICES)
        limits = self._limits._replace(max_match_count=max(self._limits.max_match_count, capacity))
        for results in index.iterate_results(request, limits):
            chunk_queries = queries[: len(results.row_indices)]
            queries = queries[len(chunk_queries) :]
            starts = index.duplicate_offsets[results.matches].astype(np.int64)
            counts = index.duplicate_offsets[results.matches + 1] - starts
            row_offsets = compute_offsets(counts)
            query_offsets = row_offsets[results.offsets]
            self._check_tested_row_counts(query_offsets[1:] - query_offsets[:-1])
            for batch in _split_by_offsets(query_offsets):
                first, last = results.offsets[[batch.start, batch.stop]]
                base = row_offsets[first]
                rows = gather_ranges(index.duplicate_rows, starts[first:last], row_offsets[first : last + 1] - base)
                if self._sub_index:
                    rows = self._sub_index.row_indices[rows]
                offsets = query_offsets[batch.start : batch.stop + 1] - base
                for predicate in self._predicates[1:] if self._sub_index else self._predicates:
                    predicate.apply(chunk_queries[batch], offsets, rows)
                distances = np.repeat(results.distances[first:last], counts[first:last])
                selected = self._select_results(offsets, rows, distances)
                # The covered distance is infinite if the search returned every row.
                is_complete = selected.row_distances[:, -1] <= results.row_distances[batch, -1]
                if is_complete.all():
                    yield _PartialResults(chunk_queries[batch], selected)
                elif is_complete.any():
                    complete = np.flatnonzero(is_complete)
                    yield _PartialResults(chunk_queries[batch][complete], _take_queries(selected, complete))

    def _scan_directly(self, queries: Int64Array, scan_predicate: Predicate) -> Iterator[_PartialResults]:
        index = self._index
        ranges = scan_predicate.ranges
        self._check_tested_row_counts(ranges.counts[queries])
        queries = queries[np.argsort(ranges.starts[queries], kind="stable")]  # overlapping ranges reuse the CPU cache
        all_offsets = compute_offsets(ranges.counts[queries])
        for batch in _split_by_offsets(all_offsets):
            batch_queries = queries[batch]
            offsets = all_offsets[batch.start : batch.stop + 1] - all_offsets[batch.start]
            rows = gather_ranges(ranges.row_indices, ranges.starts[batch_queries], offsets)
            for predicate in self._predicates:
                if predicate is not scan_predicate or not predicate.is_exact:
                    predicate.apply(batch_queries, offsets, rows)
            remove_rejected(offsets, rows)
            rows = rows[: offsets[-1]]
            if len(rows) > self._limits.max_distance_count and np.diff(offsets).max() > self._limits.max_distance_count:
                raise make_distance_limit_error(self._limits)
            distances = compute_row_distances(
                index.distance_spec,
                index.unique_rows.storage,
                self._request.queries[batch_queries],
                offsets,
                index.unique_index_by_row.take(rows),
            )
            results = self._select_results(offsets, rows, distances)
            yield _PartialResults(batch_queries, results)

    def _check_tested_row_counts(self, counts: Int64Array) -> None:
        if counts.max() // _MAX_TESTED_ROWS_PER_DISTANCE > self._limits.max_distance_count:
            raise make_distance_limit_error(self._limits)

    def _select_results(self, offsets: Int64Array, rows: Int32Array, distances: Float64Array) -> SearchResults:
        row_indices = np.empty((len(offsets) - 1, self._request.k), np.int32)
        row_distances = np.empty(row_indices.shape)
        max_match_count = int(self._limits.max_match_count)
        match_count = select_nearest(offsets, rows, distances, max_match_count, row_indices, row_distances)
        check_match_count(match_count, self._limits)
        size = offsets[-1]
        # The copies release the candidate buffers.
        return SearchResults(offsets, rows[:size].copy(), distances[:size].copy(), row_indices, row_distances, True)


def _estimate_fetch_counts(k: int, selectivities: Float64Array) -> Float64Array:
    """Return how many rows to fetch, so that k pass even if the count is two standard deviations below its mean."""
    margins = (2 * math.sqrt(k) + 1) * np.sqrt(1 - selectivities)
    return (k + margins) / np.maximum(selectivities, 1e-12)


def _estimate_fetch_costs_ns(index: BaseIndex, fetch_counts: Float64Array) -> Float64Array:
    return index.query_cost_ns + fetch_counts * (3 * estimate_distance_cost_ns(index.distance_spec.width))


def _split_by_offsets(offsets: Int64Array) -> Iterator[slice]:
    """Yield slices of the queries, each with one query or at most _MAX_CANDIDATES_PER_BATCH candidates."""
    start = 0
    while start < len(offsets) - 1:
        end = int(offsets.searchsorted(offsets[start] + _MAX_CANDIDATES_PER_BATCH, "right")) - 1
        end = max(end, start + 1)
        yield slice(start, end)
        start = end


def _take_queries(results: SearchResults, queries: Int64Array) -> SearchResults:
    starts = results.offsets[queries]
    counts = results.offsets[queries + 1] - starts
    offsets = compute_offsets(counts)
    positions = np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])
    return results._replace(
        offsets=offsets,
        matches=results.matches[positions],
        distances=results.distances[positions],
        row_indices=results.row_indices[queries],
        row_distances=results.row_distances[queries],
    )


def _merge_in_query_order(partial_results: list[_PartialResults]) -> SearchResults:
    queries, results = partial_results[0]
    if len(partial_results) > 1:
        queries = np.concatenate([partial.queries for partial in partial_results])
        chunks = [partial.results for partial in partial_results]
        results = results._replace(
            offsets=concatenate_offsets(chunk.offsets for chunk in chunks),
            matches=np.concatenate([chunk.matches for chunk in chunks]),
            distances=np.concatenate([chunk.distances for chunk in chunks]),
            row_indices=np.concatenate([chunk.row_indices for chunk in chunks]),
            row_distances=np.concatenate([chunk.row_distances for chunk in chunks]),
        )
    return results if (queries[1:] > queries[:-1]).all() else _take_queries(results, np.argsort(queries))
