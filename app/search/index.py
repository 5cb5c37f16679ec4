"""The public index: exact search over the rows of a matrix, in parallel, with an optional filter."""

from collections.abc import Callable

import numpy as np

from app.core.arrays import Float64Array, FloatMatrix, Int32Array
from app.core.parallel import THREAD_COUNT, parallel_map_slices
from app.search.base_index import BaseIndex, get_initial_capacity
from app.search.cells import Cells
from app.search.costs import ALGORITHMS, Algorithm
from app.search.distance import DistanceSpec
from app.search.filtered_search import FilteredSearch
from app.search.geo import GeoPair
from app.search.index_builder import build_index
from app.search.quantization import QuantizedIndex
from app.search.request import NO_INDICES, NO_LIMITS, SearchLimits, SearchRequest, SearchResults
from app.search.row_filter import RangeCondition, RowFilter, RowKeys
from app.search.scan_tiles import QUERIES_PER_GROUP
from app.search.sketch import Sketcher
from app.search.tree import Tree
from app.search.unique_rows import RowStorage, UniqueRows, as_float64

_MIN_PARALLEL_COST_NS = 300_000  # for less work, waking another thread gains nothing
_MAX_SLICES_PER_THREAD = 4


class Index(BaseIndex):
    """An immutable index for exact nearest-neighbor search."""

    @classmethod
    def build(cls, distance_spec: DistanceSpec, values: FloatMatrix, algorithm: Algorithm | None = None) -> Index:
        """Index a matrix.

        Args:
            distance_spec: How rows are compared.
            values: Shape (row_count, width), float32 or float64, with at least one row. The index may keep a
                reference to it, so it must not be modified.
            algorithm: By default, the one that is estimated to be faster. The results do not depend on it.
        """
        return cls(**vars(build_index(distance_spec, values, algorithm)))

    def search[Converted](
        self,
        queries: Float64Array,
        k: int,
        convert: Callable[[SearchResults], Converted],
        *,
        excluded_per_query: Int32Array = NO_INDICES,
        deleted: Int32Array = NO_INDICES,
        row_filter: RowFilter | None = None,
        limits: SearchLimits = NO_LIMITS,
    ) -> list[Converted]:
        """Find the k nearest rows of each query, and all rows that tie with the k-th.

        Args:
            queries: Shape (query_count, width).
            k: The number of neighbors, at least 1.
            convert: Called with the results of each chunk of consecutive queries, possibly on several threads.
                Ties can make one query's matches as long as the table, so it should reduce them.
            excluded_per_query: Shape (query_count,): a unique index that each query must not match, or -1.
            deleted: The unique indices that no query may match, ascending.
            row_filter: The rows that may match. It must be used with this index only.
            limits: The most work and memory that one query may take.

        Returns:
            The return values of `convert`, in query order.

        Raises:
            SearchLimitError: If a query exceeds `limits`.
        """
        request = self._build_request(queries, k, excluded_per_query, deleted, limits)
        query_count = len(queries)
        if not query_count:
            return []
        if row_filter is not None:
            filtered_search = FilteredSearch(self, request, row_filter, limits)
            return _map_query_slices(
                lambda selection: list(map(convert, filtered_search.iterate_results(selection))),
                query_count,
                filtered_search.cost_ns,
            )
        cost_ns = self.estimate_cost_ns(query_count, k)
        if cost_ns < _MIN_PARALLEL_COST_NS:
            return list(map(convert, self.iterate_results(request, limits)))
        return _map_query_slices(
            lambda selection: list(map(convert, self.iterate_results(request.select_queries(selection), limits))),
            query_count,
            cost_ns,
        )

    def find_nearest(
        self, queries: Float64Array, k: int, *, row_filter: RowFilter | None = None
    ) -> tuple[Int32Array, Float64Array]:
        """Return the `row_indices` and `row_distances` of a search for one or more queries, shape (query_count, k)."""
        chunks = self.search(
            queries, k, lambda results: (results.row_indices, results.row_distances), row_filter=row_filter
        )
        if len(chunks) == 1:
            return chunks[0]
        row_indices, row_distances = zip(*chunks, strict=True)
        return np.concatenate(row_indices), np.concatenate(row_distances)

    def _build_request(
        self, queries: Float64Array, k: int, excluded_per_query: Int32Array, deleted: Int32Array, limits: SearchLimits
    ) -> SearchRequest:
        """Validate and convert the arguments, because the kernels check neither types nor bounds."""
        width = self.distance_spec.width
        if queries.shape[1:] != (width,):
            raise ValueError(f"queries must have shape (query_count, {width}), but has shape {queries.shape}.")
        if k < 1:
            raise ValueError(f"k must be at least 1, but is {k}.")
        if len(excluded_per_query) not in (0, len(queries)):
            raise ValueError(f"excluded_per_query has {len(excluded_per_query)} entries for {len(queries)} queries.")
        k = int(k)
        return SearchRequest(
            as_float64(queries),
            k,
            get_initial_capacity(k),
            int(limits.max_distance_count),
            True,
            np.ascontiguousarray(excluded_per_query, np.int32) if len(excluded_per_query) else NO_INDICES,
            np.ascontiguousarray(deleted, np.int32) if len(deleted) else NO_INDICES,
        )


# The classes that an index consists of, besides arrays and scalars.
INDEX_TYPES = (Index, DistanceSpec, GeoPair, UniqueRows, RowStorage, Sketcher, Tree, QuantizedIndex, Cells)


def _map_query_slices[Item](function: Callable[[slice], list[Item]], query_count: int, cost_ns: float) -> list[Item]:
    """Concatenate the results of `function` on slices of the queries, in parallel if `cost_ns` justifies it."""
    if cost_ns < _MIN_PARALLEL_COST_NS:
        return function(slice(0, query_count))
    queries_per_thread = -(-query_count // THREAD_COUNT)
    slices_per_thread = min(_MAX_SLICES_PER_THREAD, -(-queries_per_thread // QUERIES_PER_GROUP))
    slice_size = -(-queries_per_thread // slices_per_thread)
    return [item for items in parallel_map_slices(function, query_count, slice_size) for item in items]


def warm_up(*, include_optional: bool = False) -> None:
    """Compile the kernels, or load them from the disk cache.

    Args:
        include_optional: Whether to include the small kernels of filters and geographic pairs, which are otherwise
            compiled when they are first used.
    """
    values = np.eye(2)
    spec = DistanceSpec.build_unscaled("cosine", 2)
    for algorithm in sorted(ALGORITHMS):  # the scan first, as another process may be compiling the tree
        Index.build(spec, values, algorithm).find_nearest(values, 1)
    spec.compute_column_terms(values, values)
    if include_optional:
        spec = DistanceSpec.build("euclidean", np.ones(2), np.zeros(2), np.ones(2), geo_slots=(0, 1))
        spec.compute_column_terms(values, values)
        condition = RangeCondition(RowKeys(np.zeros(2)), np.zeros(2), np.ones(2), is_negated=False)
        row_filter = RowFilter(np.ones(2, np.bool_), [condition, condition], max_km=1.0)
        Index.build(spec, values).find_nearest(values, 1, row_filter=row_filter)
