"""Counts the labels of search results, and merges the counts of several indexes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int32Array, Int64Array, concatenate_offsets
from app.core.jit import jit_inline, jit_kernel, jit_single_signature
from app.model.voting.count_buffers import (
    NeighborLabelCounts,
    add_entry,
    find_lower_bound,
    finish_run,
    trim_counts,
    view_counts,
)
from app.search import Index, SearchResults

__all__ = ["NeighborLabelCounts", "RowLabels", "concatenate_counts", "merge_counts"]

MAX_UNCOUNTED_DUPLICATES = 8


class RowLabels(NamedTuple):
    """The labels of an index's rows. Those of unique rows with many duplicates are counted in advance.

    Attributes:
        duplicate_offsets, duplicate_rows: As in the index.
        labels: Shape (row_count,).
        sample_weights: Shape (row_count,), or empty if all are 1.
        precounted_indices: Ascending indices of unique rows.
        precounted: One query's worth of counts for each of `precounted_indices`.
    """

    duplicate_offsets: Int32Array
    duplicate_rows: Int32Array
    labels: Float64Array
    sample_weights: Float64Array
    is_regression: bool
    precounted_indices: Int64Array
    precounted: NeighborLabelCounts

    @classmethod
    def build(
        cls, index: Index, labels: Float64Array, sample_weights: Float64Array | None, *, is_regression: bool
    ) -> RowLabels:
        frequent = np.flatnonzero(np.diff(index.duplicate_offsets) > MAX_UNCOUNTED_DUPLICATES)
        uncounted = cls(
            duplicate_offsets=index.duplicate_offsets,
            duplicate_rows=index.duplicate_rows,
            labels=np.require(labels, requirements=["C", "W"]),
            sample_weights=np.empty(0)
            if sample_weights is None
            else np.require(sample_weights, requirements=["C", "W"]),
            is_regression=is_regression,
            precounted_indices=frequent[:0],
            precounted=trim_counts(np.zeros(1, np.int64), np.empty((4, 0))),
        )
        offsets = np.arange(len(frequent) + 1)
        packed = _count_labels(uncounted, offsets, frequent.astype(np.int32), np.zeros(len(frequent)), False)
        return uncounted._replace(precounted_indices=frequent, precounted=trim_counts(*packed))

    def count_labels(self, results: SearchResults) -> NeighborLabelCounts:
        packed = _count_labels(self, results.offsets, results.matches, results.distances, results.matches_are_rows)
        return trim_counts(*packed)


def concatenate_counts(batches: Sequence[NeighborLabelCounts]) -> NeighborLabelCounts:
    """Join the counts of consecutive batches of queries."""
    if len(batches) == 1:
        return batches[0]
    offsets = concatenate_offsets(batch.offsets for batch in batches)
    _, *entry_fields = zip(*batches, strict=True)
    return NeighborLabelCounts(offsets, *map(np.concatenate, entry_fields))


@jit_inline
def _locate_entries(row_labels: RowLabels, match: int, matches_are_rows: bool) -> tuple[int, int, bool]:
    """Return the range of a match's entries, and whether it is a range of `precounted` rather than of rows."""
    if matches_are_rows:
        return np.int64(match), np.int64(match + 1), False  # type: ignore[return-value]
    start = np.int64(row_labels.duplicate_offsets[match])
    stop = np.int64(row_labels.duplicate_offsets[match + 1])
    precounted_count = len(row_labels.precounted_indices)
    if stop - start <= MAX_UNCOUNTED_DUPLICATES or precounted_count == 0:
        return start, stop, False  # type: ignore[return-value]
    index = find_lower_bound(row_labels.precounted_indices, 0, precounted_count, match)
    return row_labels.precounted.offsets[index], row_labels.precounted.offsets[index + 1], True


@jit_inline
def _count_entries(row_labels: RowLabels, matches: Int32Array, matches_are_rows: bool) -> int:
    if matches_are_rows or len(row_labels.duplicate_offsets) > len(row_labels.duplicate_rows):  # no duplicates
        return len(matches)
    entry_count = 0
    for match in matches:
        first, last, _ = _locate_entries(row_labels, match, matches_are_rows)
        entry_count += last - first
    return entry_count


@jit_inline
def _write_counts(
    row_labels: RowLabels,
    offsets: Int64Array,
    matches: Int32Array,
    distances: Float64Array,
    matches_are_rows: bool,
    output: NeighborLabelCounts,
) -> None:
    precounted = row_labels.precounted
    has_weights = len(row_labels.sample_weights) > 0
    stop = 0
    for query in range(len(offsets) - 1):
        run_start = stop
        for match_index in range(offsets[query], offsets[query + 1]):
            distance = distances[match_index]
            first, last, is_precounted = _locate_entries(row_labels, matches[match_index], matches_are_rows)
            for entry in range(first, last):
                if is_precounted:
                    label = precounted.labels[entry]
                    count = precounted.counts[entry]
                    weight = precounted.weight_sums[entry]
                else:
                    row = entry if matches_are_rows else row_labels.duplicate_rows[entry]
                    label = row_labels.labels[row]
                    count = 1.0
                    weight = row_labels.sample_weights[row] if has_weights else 1.0
                stop = add_entry(output, run_start, stop, distance, label, count, weight)
            if match_index + 1 == offsets[query + 1] or distances[match_index + 1] != distance:
                stop = finish_run(output, run_start, stop, row_labels.is_regression)
                run_start = stop
        output.offsets[query + 1] = stop


@jit_single_signature
def _count_labels(
    row_labels: RowLabels, offsets: Int64Array, matches: Int32Array, distances: Float64Array, matches_are_rows: bool
) -> tuple[Int64Array, Float64Array]:
    entries = np.empty((4, _count_entries(row_labels, matches, matches_are_rows)))
    output = view_counts(np.zeros(len(offsets), np.int64), entries)
    _write_counts(row_labels, offsets, matches, distances, matches_are_rows, output)
    return output.offsets, entries


def merge_counts(left: NeighborLabelCounts, right: NeighborLabelCounts, is_regression: bool) -> NeighborLabelCounts:
    """Combine the counts of the same queries from two disjoint sets of rows. A count of -1 subtracts a row."""
    return trim_counts(*_merge_counts(left, right, is_regression))


@jit_kernel
def _merge_counts(
    left: NeighborLabelCounts, right: NeighborLabelCounts, is_regression: bool
) -> tuple[Int64Array, Float64Array]:
    query_count = len(left.offsets) - 1
    entries = np.empty((4, left.offsets[query_count] + right.offsets[query_count]))
    output = view_counts(np.zeros(query_count + 1, np.int64), entries)
    stop = 0
    for query in range(query_count):
        left_index = left.offsets[query]
        right_index = right.offsets[query]
        left_stop = left.offsets[query + 1]
        right_stop = right.offsets[query + 1]
        run_start = stop
        while left_index < left_stop or right_index < right_stop:
            is_left_next = right_index == right_stop or (
                left_index < left_stop and left.distances[left_index] <= right.distances[right_index]
            )
            source = left if is_left_next else right
            entry = left_index if is_left_next else right_index
            left_index += is_left_next
            right_index += not is_left_next
            distance = source.distances[entry]
            if stop > run_start and output.distances[run_start] != distance:
                stop = finish_run(output, run_start, stop, is_regression)
                run_start = stop
            label = source.labels[entry]
            stop = add_entry(output, run_start, stop, distance, label, source.counts[entry], source.weight_sums[entry])
        stop = finish_run(output, run_start, stop, is_regression)
        output.offsets[query + 1] = stop
    return output.offsets, entries
