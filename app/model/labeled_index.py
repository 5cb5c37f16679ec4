"""Labeled search vectors under one index, and the neighbors found among them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, FloatMatrix, Int32Array, Int64Array
from app.core.errors import LimitExceededError
from app.model.features import Examples
from app.model.voting import NeighborLabelCounts, RowLabels, concatenate_counts, merge_counts
from app.search import NO_INDICES, NO_LIMITS, DistanceSpec, Index, RowFilter, SearchLimits, SearchResults

MAX_TIED_ENTRY_COUNT = 400_000  # per batch, beyond two entries per requested neighbor


class TooManyTiesError(LimitExceededError):
    """The label counts of a batch would take too much memory. Smaller batches succeed."""


class Neighbors(NamedTuple):
    """The k listed rows of each query, and the label counts of every row that may vote.

    Attributes:
        ids, distances, labels: Shape (query_count, k). Where there are fewer than k rows, the distance is infinite.
    """

    ids: Int64Array
    distances: Float64Array
    labels: Float64Array
    counts: NeighborLabelCounts

    def merge(self, other: Neighbors, *, is_regression: bool) -> Neighbors:
        """Return what one search of both disjoint sets of rows would have found."""
        ids = np.concatenate([self.ids, other.ids], axis=1)
        distances = np.concatenate([self.distances, other.distances], axis=1)
        labels = np.concatenate([self.labels, other.labels], axis=1)
        nearest = np.arange(len(ids))[:, None], np.lexsort((ids, distances))[:, : self.ids.shape[1]]
        # Arrays from another process are read-only, for which numba would compile another signature.
        left, right = (NeighborLabelCounts(*map(_ensure_writable, part.counts)) for part in (self, other))
        return Neighbors(ids[nearest], distances[nearest], labels[nearest], merge_counts(left, right, is_regression))


@dataclass(frozen=True)
class LabeledIndex:
    """An index with the id and label of each row.

    Attributes:
        ids: Shape (row_count,), ascending.
    """

    index: Index
    ids: Int64Array
    row_labels: RowLabels

    @classmethod
    def build(
        cls, distance_spec: DistanceSpec, vectors: FloatMatrix, examples: Examples, *, is_regression: bool
    ) -> LabeledIndex:
        """Index the search vectors of at least one example, shape (row_count, dimension)."""
        index = Index.build(distance_spec, vectors)
        row_labels = RowLabels.build(index, examples.labels, examples.sample_weights, is_regression=is_regression)
        return cls(index, examples.ids, row_labels)

    def search(
        self,
        queries: Float64Array,
        k: int,
        *,
        deleted: Int32Array = NO_INDICES,
        row_filter: RowFilter | None = None,
        limits: SearchLimits = NO_LIMITS,
    ) -> Neighbors:
        """Find the neighbors of at least one search vector. See `Index.search` for the arguments.

        Raises:
            TooManyTiesError: There are several queries, and too many rows tie with their k-th neighbors.
        """
        entry_counts = []
        max_entry_count = MAX_TIED_ENTRY_COUNT + 2 * k * len(queries) if len(queries) > 1 else np.inf

        def convert_results(results: SearchResults) -> Neighbors:
            counts = self.row_labels.count_labels(results)
            entry_counts.append(len(counts.labels))
            if sum(entry_counts) > max_entry_count:
                raise TooManyTiesError("too_many_neighbors", "Too many rows tie. Send fewer points.")
            ids = self.ids.take(results.row_indices)
            return Neighbors(ids, results.row_distances, self.row_labels.labels.take(results.row_indices), counts)

        chunks = self.index.search(queries, k, convert_results, deleted=deleted, row_filter=row_filter, limits=limits)
        if len(chunks) == 1:
            return chunks[0]
        ids, distances, labels, counts = zip(*chunks, strict=True)
        return Neighbors(
            np.concatenate(ids), np.concatenate(distances), np.concatenate(labels), concatenate_counts(counts)
        )

    def count_leave_one_out(self, row_indices: Int64Array, k: int) -> NeighborLabelCounts:
        """Count the labels of the k nearest neighbors of indexed rows, excluding each row but not its duplicates.

        Args:
            row_indices: Positions in this index (not row ids), shape (query_count,).
        """
        query_count = len(row_indices)
        sample_weights = self.row_labels.sample_weights
        # Each query matches its own row at distance 0, so search for k + 1 and subtract that row.
        self_correction = NeighborLabelCounts(
            offsets=np.arange(query_count + 1),
            distances=np.zeros(query_count),
            labels=self.row_labels.labels[row_indices],
            counts=np.full(query_count, -1.0),
            weight_sums=-sample_weights[row_indices] if len(sample_weights) else np.full(query_count, -1.0),
        )
        return merge_counts(self._count_labels(row_indices, k + 1), self_correction, self.row_labels.is_regression)

    def count_without_duplicates(self, row_indices: Int64Array, k: int) -> NeighborLabelCounts:
        """As `count_leave_one_out`, but also exclude the rows that have the same search vector."""
        return self._count_labels(row_indices, k, excluded_per_query=self.index.unique_index_by_row[row_indices])

    def count_filtered(self, row_indices: Int64Array, k: int, row_filter: RowFilter) -> NeighborLabelCounts:
        """As `count_leave_one_out`, but exclude exactly the rows that `row_filter` rejects."""
        return self._count_labels(row_indices, k, row_filter=row_filter)

    def _count_labels(
        self,
        row_indices: Int64Array,
        k: int,
        *,
        excluded_per_query: Int32Array = NO_INDICES,
        row_filter: RowFilter | None = None,
    ) -> NeighborLabelCounts:
        queries = self.index.get_values(row_indices).astype(np.float64)
        convert: Callable[[SearchResults], NeighborLabelCounts] = self.row_labels.count_labels
        chunks = self.index.search(queries, k, convert, excluded_per_query=excluded_per_query, row_filter=row_filter)
        return concatenate_counts(chunks)


def _ensure_writable(array: np.ndarray) -> np.ndarray:
    return array if array.flags.writeable else array.copy()
