"""The data of an index, and unfiltered search on the calling thread."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import FloatMatrix, Int32Array
from app.search.candidates import STATUS_CAPACITY_EXCEEDED, STATUS_DISTANCE_LIMIT_EXCEEDED, STATUS_RADIUS_UNDERESTIMATED
from app.search.costs import Algorithm, estimate_distance_cost_ns
from app.search.distance import DistanceSpec
from app.search.quantization import QuantizedIndex
from app.search.request import SearchLimits, SearchRequest, SearchResults, check_match_count, make_distance_limit_error
from app.search.scan import search_scan
from app.search.sketch import Sketcher
from app.search.tree import Tree, search_tree
from app.search.unique_rows import UniqueRows

MAX_MATCHES_PER_CHUNK = 2**19  # a chunk of one query may have more
_CAPACITY_GROWTH_FACTOR = 4
_EXTRA_CANDIDATE_CAPACITY = 128


def get_initial_capacity(k: int) -> int:
    """Return a `SearchRequest.capacity` that suffices unless many rows tie."""
    return 4 * k + _EXTRA_CANDIDATE_CAPACITY


@dataclass(frozen=True)
class BaseIndex:
    """An immutable index. A row index refers to the indexed matrix, and a unique index to `unique_values`."""

    distance_spec: DistanceSpec
    unique_rows: UniqueRows
    unique_index_by_row: Int32Array  # (row_count,)
    sketcher: Sketcher
    structure: Tree | QuantizedIndex
    query_cost_ns: float  # estimated, for a small k
    # int8 codes whose false candidates outweigh their faster scan for a k above `max_small_k`.
    small_k_structure: QuantizedIndex | None = None
    max_small_k: int = 0

    @property
    def row_count(self) -> int:
        return len(self.unique_index_by_row)

    @property
    def algorithm(self) -> Algorithm:
        if isinstance(self.structure, Tree):
            return "tree"
        return "scan_int8" if self.structure.is_int8 else "scan"

    @property
    def unique_values(self) -> FloatMatrix:
        """Shape (unique_count, width)."""
        return self.unique_rows.values

    @property
    def duplicate_offsets(self) -> Int32Array:
        """Shape (unique_count + 1,): the range of `duplicate_rows` that belongs to each unique row."""
        return self.unique_rows.offsets

    @property
    def duplicate_rows(self) -> Int32Array:
        """Shape (row_count,): the row indices, sorted by unique index and then ascending."""
        return self.unique_rows.row_indices

    def get_values(self, row_indices: NDArray[np.integer]) -> FloatMatrix:
        """Return the rows as they were indexed, shape (len(row_indices), width)."""
        values: FloatMatrix = self.unique_values.take(self.unique_index_by_row[row_indices], axis=0)
        return values

    def get_duplicate_rows(self, unique_indices: NDArray[np.integer]) -> Int32Array:
        """Return the row indices of each of `unique_indices`, concatenated."""
        ends = self.duplicate_offsets[unique_indices + 1]
        counts = ends - self.duplicate_offsets[unique_indices]
        positions = np.repeat(ends - counts.cumsum(), counts) + np.arange(counts.sum())
        row_indices: Int32Array = self.duplicate_rows[positions]
        return row_indices

    def estimate_cost_ns(self, query_count: int, k: int) -> float:
        """Return the approximate CPU time of an unfiltered search with few ties."""
        return query_count * (self.query_cost_ns + 2 * k * estimate_distance_cost_ns(self.distance_spec.width))

    def iterate_results(self, request: SearchRequest, limits: SearchLimits) -> Iterator[SearchResults]:
        """Yield the results of `request` in query order, in chunks of about MAX_MATCHES_PER_CHUNK at most.

        Raises:
            SearchLimitError: If a query exceeds `limits`.
        """
        while True:
            chunk_size = MAX_MATCHES_PER_CHUNK // request.capacity + 1
            chunk = request if len(request.queries) <= chunk_size else request.select_queries(slice(chunk_size))
            status, results, _, _ = self.run_kernel(chunk)
            completed_count = len(results.row_indices)
            if completed_count:
                if len(results.matches) > limits.max_match_count:
                    check_match_count(np.diff(results.offsets).max(), limits)
                yield results
            if completed_count == len(request.queries):
                return
            request = request.select_queries(slice(completed_count, None))
            if status == STATUS_DISTANCE_LIMIT_EXCEEDED:
                raise make_distance_limit_error(limits)
            if status == STATUS_RADIUS_UNDERESTIMATED:
                request = request._replace(allow_estimated_radius=False)
            elif status == STATUS_CAPACITY_EXCEEDED:
                check_match_count(request.capacity + 1, limits)
                max_capacity = min(len(self.unique_values), limits.max_match_count)
                # Few queries get a whole chunk's capacity at once, which saves repeated runs.
                chunk_capacity = MAX_MATCHES_PER_CHUNK // len(request.queries)
                capacity = max(_CAPACITY_GROWTH_FACTOR * request.capacity, chunk_capacity)
                request = request._replace(capacity=min(capacity, max_capacity))

    def run_kernel(self, request: SearchRequest) -> tuple[int, SearchResults, int, int]:
        """Call the search kernel once, for at least one query.

        Returns:
            The status, the results of the queries before the first failure, and the counts of scanned sketches and
            of exact distances.
        """
        query_count = len(request.queries)
        offsets = np.zeros(query_count + 1, np.int64)
        matches = np.empty(query_count * request.capacity, np.int32)
        distances = np.empty(query_count * request.capacity)
        row_indices = np.empty((query_count, request.k), np.int32)
        row_distances = np.empty((query_count, request.k))
        buffers = SearchResults(offsets, matches, distances, row_indices, row_distances, False)
        structure = self.small_k_structure if request.k <= self.max_small_k else self.structure
        kernel: Any = search_tree if isinstance(structure, Tree) else search_scan
        status, completed_count, scanned_count, distance_count = kernel(
            self.distance_spec, self.unique_rows, self.sketcher, structure, request, buffers
        )
        if completed_count < query_count:
            offsets = offsets[: completed_count + 1]
            row_indices = row_indices[:completed_count]
            row_distances = row_distances[:completed_count]
        match_count = offsets.item(-1)
        results = SearchResults(
            offsets, matches[:match_count], distances[:match_count], row_indices, row_distances, False
        )
        return status, results, scanned_count, distance_count
