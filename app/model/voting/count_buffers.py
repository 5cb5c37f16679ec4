"""Builds label counts in canonical order. A run is the entries of one query at one distance."""

import math
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.core.jit import jit_inline, jit_kernel

MAX_INSERTION_RUN_SIZE = 32  # longer runs are appended to and sorted once, since insertion is quadratic
MAX_REGRESSION_RUN_SIZE = 256  # longer runs are summarized, which keeps their mean and spread to within rounding
RADIX_BITS = 8
RADIX_MASK = 2**RADIX_BITS - 1
SIGN_BIT = -(2**63)


class NeighborLabelCounts(NamedTuple):
    """How many rows of each label lie at each distance from each query.

    The entries of query q are at `offsets[q]:offsets[q + 1]`, ordered by distance and then label, each pair once.
    That order makes a vote independent of how the rows are partitioned over indexes.

    Attributes:
        offsets: Shape (query_count + 1,). The other arrays have shape (entry_count,).
        counts: The number of rows, which determines the k-th distance.
        weight_sums: The sum of those rows' sample weights, which determines their vote.
    """

    offsets: Int64Array
    distances: Float64Array
    labels: Float64Array
    counts: Float64Array
    weight_sums: Float64Array


@jit_kernel
def view_counts(offsets: Int64Array, entries: Float64Array) -> NeighborLabelCounts:
    """Return counts whose entry arrays are the rows of `entries`, shape (4, capacity)."""
    return NeighborLabelCounts(offsets, entries[0], entries[1], entries[2], entries[3])


def trim_counts(offsets: Int64Array, entries: Float64Array) -> NeighborLabelCounts:
    """As `view_counts`, without the unused capacity. Kernels return `entries` whole, since each array costs time."""
    size = offsets.item(-1)
    if 2 * size < entries.shape[1]:
        entries = entries[:, :size].copy()
    return NeighborLabelCounts(offsets, entries[0, :size], entries[1, :size], entries[2, :size], entries[3, :size])


@jit_inline
def find_lower_bound(values: np.ndarray, start: int, stop: int, value: float) -> int:
    """Return the first index in the sorted `values[start:stop]` that holds `value` or more."""
    while start < stop:
        middle = (start + stop) >> 1
        if values[middle] < value:
            start = middle + 1
        else:
            stop = middle
    return start


@jit_inline
def compute_weighted_moments(
    values: Float64Array, weights: Float64Array, start: int, stop: int
) -> tuple[float, float, float]:
    """Return the total weight, weighted mean and weighted standard deviation of `values[start:stop]`."""
    origin = values[start]  # so that equal values give exactly that value
    total_weight = 0.0
    weighted_offset = 0.0
    for index in range(start, stop):
        total_weight += weights[index]
        weighted_offset += weights[index] * (values[index] - origin)
    mean = origin + weighted_offset / total_weight
    variance = 0.0
    for index in range(start, stop):
        variance += weights[index] / total_weight * (values[index] - mean) ** 2
    return total_weight, mean, math.sqrt(max(variance, 0.0))


@jit_inline
def add_entry(
    output: NeighborLabelCounts, run_start: int, stop: int, distance: float, label: float, count: float, weight: float
) -> int:
    """Add an entry to the run at `run_start:stop`, and return the run's new stop."""
    index = stop
    if stop > run_start:
        sorted_stop = min(stop, run_start + MAX_INSERTION_RUN_SIZE)
        position = find_lower_bound(output.labels, run_start, sorted_stop, label)
        if position < sorted_stop and output.labels[position] == label:
            output.counts[position] += count
            output.weight_sums[position] += weight
            return stop
        if stop - run_start < MAX_INSERTION_RUN_SIZE:
            index = position
        for target in range(stop, index, -1):
            _copy_entry(output, target - 1, target)
    output.distances[stop] = distance
    output.labels[index] = label
    output.counts[index] = count
    output.weight_sums[index] = weight
    return stop + 1


@jit_inline
def finish_run(output: NeighborLabelCounts, run_start: int, stop: int, is_regression: bool) -> int:
    """Put the run at `run_start:stop` in canonical order, and return its new stop."""
    if stop - run_start <= MAX_INSERTION_RUN_SIZE:
        return stop
    return _finish_long_run(output, run_start, stop, is_regression)


@jit_kernel
def _finish_long_run(output: NeighborLabelCounts, run_start: int, stop: int, is_regression: bool) -> int:
    labels = output.labels[run_start:stop].copy()
    counts = output.counts[run_start:stop].copy()
    weight_sums = output.weight_sums[run_start:stop].copy()
    stop = run_start
    for index in _argsort(labels):
        if stop > run_start and output.labels[stop - 1] == labels[index]:
            output.counts[stop - 1] += counts[index]
            output.weight_sums[stop - 1] += weight_sums[index]
        else:
            output.labels[stop] = labels[index]
            output.counts[stop] = counts[index]
            output.weight_sums[stop] = weight_sums[index]
            stop += 1
    if is_regression and stop - run_start > MAX_REGRESSION_RUN_SIZE:
        return _summarize_tied_targets(output, run_start, stop)
    return stop


@jit_kernel
def _argsort(values: Float64Array) -> Int64Array:
    """Return the stable sorting order, by a radix sort, whose time is linear in the number of tied labels."""
    size = len(values)
    keys = values.view(np.int64).copy()
    varying_bits = 0
    order = np.empty(size, np.int64)
    for index in range(size):
        # This makes the bits of floats, read as unsigned integers, sort as the floats do.
        keys[index] ^= (keys[index] >> 63) | SIGN_BIT
        varying_bits |= keys[index] ^ keys[0]
        order[index] = index
    next_order = np.empty(size, np.int64)
    for shift in range(0, 64, RADIX_BITS):
        if (varying_bits >> shift) & RADIX_MASK == 0:
            continue
        bucket_starts = np.zeros(RADIX_MASK + 2, np.int64)
        for key in keys:
            bucket_starts[((key >> shift) & RADIX_MASK) + 1] += 1
        for bucket in range(RADIX_MASK):
            bucket_starts[bucket + 1] += bucket_starts[bucket]
        for source in order:
            bucket = (keys[source] >> shift) & RADIX_MASK
            next_order[bucket_starts[bucket]] = source
            bucket_starts[bucket] += 1
        order, next_order = next_order, order
    return order


@jit_inline
def _summarize_tied_targets(output: NeighborLabelCounts, run_start: int, stop: int) -> int:
    """Replace a run with two entries that have the same totals, mean and standard deviation."""
    total_count = 0.0
    total_weight = 0.0
    for index in range(run_start, stop):
        total_count += output.counts[index]
        total_weight += output.weight_sums[index]
    weights = output.weight_sums if total_weight > 0 else output.counts
    _, mean, std = compute_weighted_moments(output.labels, weights, run_start, stop)
    output.labels[run_start] = mean - std
    output.labels[run_start + 1] = mean + std
    for index in range(run_start, run_start + 2):
        output.counts[index] = total_count / 2
        output.weight_sums[index] = total_weight / 2
    return run_start + 2


@jit_inline
def _copy_entry(output: NeighborLabelCounts, source: int, target: int) -> None:
    output.labels[target] = output.labels[source]
    output.counts[target] = output.counts[source]
    output.weight_sums[target] = output.weight_sums[source]
