"""Array type aliases, and array functions that several packages use."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

type BoolArray = NDArray[np.bool_]
type Float32Array = NDArray[np.float32]
type Float64Array = NDArray[np.float64]
type FloatMatrix = NDArray[np.floating[Any]]  # float32 or float64
type Int32Array = NDArray[np.int32]
type Int64Array = NDArray[np.int64]


def sample_indices(population_size: int, sample_size: int, *, seed: int) -> Int64Array:
    """Return at most `sample_size` distinct indices below `population_size`, in ascending order."""
    if population_size <= sample_size:
        return np.arange(population_size)
    return np.sort(np.random.default_rng(seed).choice(population_size, sample_size, replace=False))


def compute_offsets(lengths: Int64Array) -> Int64Array:
    """Return the boundaries of consecutive ranges that have `lengths`, from 0. Shape (len(lengths) + 1,)."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def concatenate_offsets(offset_arrays: Iterable[Int64Array]) -> Int64Array:
    """Return the offsets of several batches' ranges once their entries are concatenated."""
    return compute_offsets(np.concatenate([np.diff(offsets) for offsets in offset_arrays]))


def find_last_writes(ids: Int64Array) -> Int64Array:
    """Return the index of the last occurrence of each distinct id, in ascending order of id."""
    _, indices_from_end = np.unique(ids[::-1], return_index=True)
    return len(ids) - 1 - indices_from_end


def compute_root_mean_square(values: Float64Array) -> float:
    """Return the root mean square of a non-empty array, without overflow in the squares."""
    max_magnitude = float(np.abs(values).max())
    if max_magnitude == 0:
        return 0.0
    return max_magnitude * float(np.sqrt(np.mean((values / max_magnitude) ** 2)))
