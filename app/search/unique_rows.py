"""The unique rows of a matrix, each with the list of its duplicates."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Float32Array, Float64Array, FloatMatrix, Int32Array
from app.core.jit import jit_inline, jit_kernel
from app.core.parallel import parallel_map_slices
from app.search import simd
from app.search.distance import COSINE, DistanceSpec, compute_inverse_norms

UNIQUE_INDEX_MASK = 2**32 - 1  # the bits of a candidate entry that hold its unique index
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HASH_PREFETCH_ROWS = 16
_MAX_PREFETCH_CACHE_LINES = 16
_VALUES_PER_BATCH = 2**16  # as float64, they fit the L2 cache


class RowStorage(NamedTuple):
    """The values of the unique rows, in one of two dtypes. The other array is empty."""

    values_float32: Float32Array  # (unique_count, width)
    values_float64: Float64Array  # (unique_count, width)
    inverse_norms: Float64Array  # (unique_count,) under cosine, else empty
    has_missing: bool


class UniqueRows(NamedTuple):
    """Unique row u stands for the rows `row_indices[offsets[u]:offsets[u + 1]]`, which are in ascending order."""

    storage: RowStorage
    offsets: Int32Array  # (unique_count + 1,)
    row_indices: Int32Array  # (row_count,)

    @classmethod
    def build(cls, spec: DistanceSpec, values: FloatMatrix, unique_index_by_row: Int32Array) -> UniqueRows:
        """Build from `values`, shape (unique_count, width), and `unique_index_by_row`, shape (row_count,)."""
        inverse_norms = np.empty(0)
        if spec.metric == COSINE:
            batches = parallel_map_slices(
                lambda rows: compute_inverse_norms(spec, as_float64(values[rows])), len(values), get_batch_size(values)
            )
            inverse_norms = np.concatenate(batches)
        values_float32: Any = values if values.dtype == np.float32 else np.empty((0, 0), np.float32)
        values_float64: Any = values if values.dtype == np.float64 else np.empty((0, 0))
        storage = RowStorage(values_float32, values_float64, inverse_norms, has_missing=bool(np.isnan(values.max())))
        return cls(storage, *_group_rows(unique_index_by_row, len(values)))

    @property
    def values(self) -> FloatMatrix:
        """Shape (unique_count, width)."""
        return self.storage.values_float32 if len(self.storage.values_float32) else self.storage.values_float64


@jit_inline
def prefetch_rows(spec: DistanceSpec, unique_rows: UniqueRows, first: int, count: int) -> None:
    """Start to load `count` consecutive unique rows, or their first kilobyte, into the cache."""
    is_float32 = len(unique_rows.storage.values_float32) > 0
    values_per_line = 16 if is_float32 else 8
    start = first * spec.width
    value_count = min(count * spec.width + values_per_line - 1, _MAX_PREFETCH_CACHE_LINES * values_per_line)
    for offset in range(start, start + value_count, values_per_line):
        if is_float32:
            simd.prefetch(unique_rows.storage.values_float32, offset)
        else:
            simd.prefetch(unique_rows.storage.values_float64, offset)
    simd.prefetch(unique_rows.offsets, first)


def as_float64(values: FloatMatrix) -> Float64Array:
    """Return `values` as a C-contiguous float64 array, copying only if necessary."""
    return np.ascontiguousarray(values, np.float64)


def get_batch_size(values: FloatMatrix) -> int:
    """Return how many rows of `values` to process at a time, so that a float64 copy of them stays in the cache."""
    return max(16, _VALUES_PER_BATCH // int(values.shape[1]))


def find_unique_rows(values: FloatMatrix) -> tuple[Int32Array, Int32Array]:
    """Group the bitwise identical rows of `values`, shape (row_count, width), in order of first occurrence.

    Returns:
        The index of the first row of each group, shape (unique_count,), and the group of each row, shape (row_count,).
    """
    words = np.ascontiguousarray(values).view(np.uint32)
    hashes = np.empty(len(values), np.uint32)
    parallel_map_slices(lambda rows: _hash_rows(words[rows], hashes[rows]), len(values), 16 * get_batch_size(values))
    hash_table = np.full(1 << (2 * len(values)).bit_length(), -1, np.int32)
    return _deduplicate_rows(words, hashes, hash_table)


@jit_kernel
def _hash_rows(words: NDArray[np.uint32], hashes: NDArray[np.uint32]) -> None:
    for row in range(len(words)):
        row_hash = np.uint64(0)
        for column in range(words.shape[1]):
            term = (np.uint64(words[row, column]) + np.uint64(column << 32)) * _HASH_MULTIPLIER
            row_hash += (term ^ (term >> np.uint64(29))) * _HASH_MULTIPLIER
        hashes[row] = row_hash >> np.uint64(32)


@jit_inline
def _are_rows_equal(words: NDArray[np.uint32], row: int, other_row: int) -> bool:
    differing_bits = 0
    for column in range(words.shape[1]):
        differing_bits |= words[row, column] ^ words[other_row, column]
    return differing_bits == 0


@jit_kernel
def _deduplicate_rows(
    words: NDArray[np.uint32], hashes: NDArray[np.uint32], hash_table: Int32Array
) -> tuple[Int32Array, Int32Array]:
    """`hash_table` holds row indices with linear probing. It starts filled with -1, and its size is a power of 2."""
    row_count = len(words)
    slot_mask = len(hash_table) - 1
    first_row_indices = np.empty(row_count, np.int32)
    unique_index_by_row = np.empty(row_count, np.int32)
    unique_count = 0
    for row in range(row_count):
        simd.prefetch(hash_table, hashes[min(row + _HASH_PREFETCH_ROWS, row_count - 1)] & slot_mask)
        slot = hashes[row] & slot_mask
        while hash_table[slot] >= 0:
            if hashes[hash_table[slot]] == hashes[row] and _are_rows_equal(words, row, hash_table[slot]):
                break
            slot = (slot + 1) & slot_mask
        if hash_table[slot] >= 0:
            unique_index_by_row[row] = unique_index_by_row[hash_table[slot]]
        else:
            hash_table[slot] = row
            first_row_indices[unique_count] = row
            unique_index_by_row[row] = unique_count
            unique_count += 1
    return first_row_indices[:unique_count], unique_index_by_row


@jit_kernel
def _group_rows(unique_index_by_row: Int32Array, unique_count: int) -> tuple[Int32Array, Int32Array]:
    """Sort the rows by unique index with a counting sort. Returns the offsets and the row indices."""
    offsets = np.zeros(unique_count + 1, np.int32)
    row_indices = np.empty(len(unique_index_by_row), np.int32)
    for unique_index in unique_index_by_row:
        offsets[unique_index] += 1
    for unique_index in range(unique_count):
        offsets[unique_index + 1] += offsets[unique_index]
    for row in range(len(unique_index_by_row) - 1, -1, -1):
        offsets[unique_index_by_row[row]] -= 1
        row_indices[offsets[unique_index_by_row[row]]] = row
    return offsets, row_indices
