"""In-place partitioning of sketches, shared by the builders of the tree and of the cells."""

import numpy as np

from app.core.arrays import Float32Array, Int32Array
from app.core.jit import jit_inline
from app.search import simd
from app.search.sketch import SKETCH_ALIGNMENT

_ROWS_PER_PASS = 128  # few enough to stay in the cache


def create_order(sketch_count: int) -> Int32Array:
    """Return shape (2, sketch_count): the identity permutation, and a scratch row for `partition_sketches`."""
    return np.tile(np.arange(sketch_count, dtype=np.int32), (2, 1))


@jit_inline
def partition_sketches(
    sketches: Float32Array, order: Int32Array, start: int, end: int, coordinate: int, pivot: float
) -> int:
    """Move the `sketches[start:end]` whose `coordinate` is below `pivot` to the front, and return where they end.

    `order[0]` is permuted likewise. Both sides are listed first, with no unpredictable branch. Then only the
    sketches on the wrong side are swapped, which are few in heavy-tailed data.
    """
    stride = sketches.shape[1]
    values = simd.get_pointer(sketches, coordinate)
    permutation = simd.get_pointer(order, 0)
    positions = simd.get_pointer(order, order.shape[1])
    split = start
    last = end - 1
    for position in range(start, end):
        is_below = values[position * stride] < pivot
        positions[split] = position
        positions[last] = position
        split += is_below
        last += is_below - 1
    for swap_count in range(min(split - start, end - split)):
        low = positions[end - 1 - swap_count]
        high = positions[split - 1 - swap_count]
        if low > high:
            break
        for offset in range(0, stride, SKETCH_ALIGNMENT):
            low_values = simd.load(sketches, low * stride + offset, SKETCH_ALIGNMENT)
            simd.store(sketches, low * stride + offset, simd.load(sketches, high * stride + offset, SKETCH_ALIGNMENT))
            simd.store(sketches, high * stride + offset, low_values)
        permutation[low], permutation[high] = permutation[high], permutation[low]
    return split


@jit_inline
def compute_bounding_box(sketches: Float32Array, start: int, end: int, boxes: Float32Array, box: int) -> None:
    """Set `boxes[box]`, shape (2, dimension), to the minimum and the maximum of `sketches[start:end]`."""
    stride = sketches.shape[1]
    for coordinate in range(stride):
        boxes[box, 0, coordinate] = np.inf
        boxes[box, 1, coordinate] = -np.inf
    for pass_start in range(start, end, _ROWS_PER_PASS):
        for coordinate in range(0, stride, SKETCH_ALIGNMENT):
            offset = box * 2 * stride + coordinate
            low = simd.load(boxes, offset, SKETCH_ALIGNMENT)
            high = simd.load(boxes, offset + stride, SKETCH_ALIGNMENT)
            for position in range(pass_start, min(pass_start + _ROWS_PER_PASS, end)):
                values = simd.load(sketches, position * stride + coordinate, SKETCH_ALIGNMENT)
                low = simd.minimum(low, values)
                high = simd.maximum(high, values)
            simd.store(boxes, offset, low)
            simd.store(boxes, offset + stride, high)
