"""Sorts of a candidate list: parallel arrays of distances and entries, ordered by distance."""

import numpy as np

from app.core.arrays import Float64Array, Int32Array, Int64Array
from app.core.jit import jit_inline
from app.search import simd

_LANE_COUNT = 8


@jit_inline
def shell_sort(distances: simd.Pointer, entries: simd.Pointer, sorted_count: int, size: int, gap: int) -> None:
    """Sort `size` entries, starting with `gap`. A gap of 1 is an insertion sort of those from `sorted_count` on."""
    if gap > 1:
        # A large bucket usually holds exact ties, which need no further pass.
        position = 1
        while position < size and distances[position - 1] <= distances[position]:
            position += 1
        if position >= size:
            return
    while gap:
        for position in range(max(sorted_count, gap), size):
            distance = distances[position]
            entry = entries[position]
            while position >= gap and distances[position - gap] > distance:
                distances[position] = distances[position - gap]
                entries[position] = entries[position - gap]
                position -= gap
            distances[position] = distance
            entries[position] = entry
        gap = (gap + 1) // 3 if gap > 1 else 0


@jit_inline
def bucket_sort(all_distances: Float64Array, all_entries: Int64Array, scratch: Int32Array, slot: int, size: int) -> int:
    """Distribute a list into `size` buckets of equal width, without sorting within them.

    Args:
        all_distances: Shape (list_count + 1, capacity). The last row is scratch space.
        all_entries: The same shape.
        scratch: Shape (2, capacity).
        slot: The row that holds the list.
        size: The length of the list, at least 8.

    Returns:
        The size of the largest bucket.
    """
    capacity = all_entries.shape[1]
    offset = slot * capacity
    scratch_offset = (len(all_entries) - 1) * capacity
    distances = simd.get_pointer(all_distances, offset)
    entries = simd.get_pointer(all_entries, offset)
    unsorted_distances = simd.get_pointer(all_distances, scratch_offset)
    unsorted_entries = simd.get_pointer(all_entries, scratch_offset)
    bucket_offsets = simd.get_pointer(scratch, 0)
    targets = simd.get_pointer(scratch, capacity)  # each entry's bucket, and later its position

    low = simd.load(all_distances, offset + size - _LANE_COUNT, _LANE_COUNT)
    high = low
    for position in range(0, size - _LANE_COUNT, _LANE_COUNT):
        values = simd.load(all_distances, offset + position, _LANE_COUNT)
        low = simd.minimum(low, values)
        high = simd.maximum(high, values)
    min_distance = -simd.reduce_max(low * -1.0)
    distance_range = simd.reduce_max(high) - min_distance
    if distance_range == 0:
        return size
    buckets_per_unit = (size - 1) / max(distance_range, 1e-290)

    # Separate loops let LLVM vectorize the first two, and keep the dependency chains of the others short.
    for position in range(size):
        targets[position] = np.int32((distances[position] - min_distance) * buckets_per_unit)
    for position in range(size):
        unsorted_distances[position] = distances[position]
        unsorted_entries[position] = entries[position]
        bucket_offsets[position] = 0
    for position in range(size):
        bucket_offsets[targets[position]] += 1
    max_bucket_size = 0
    total = 0
    for bucket in range(size):
        bucket_size = bucket_offsets[bucket]
        bucket_offsets[bucket] = total
        max_bucket_size = max(max_bucket_size, bucket_size)
        total += bucket_size
    for position in range(size):
        bucket = targets[position]
        targets[position] = bucket_offsets[bucket]
        bucket_offsets[bucket] += 1
    for position in range(size):
        target = targets[position]
        distances[target] = unsorted_distances[position]
        entries[target] = unsorted_entries[position]
    return max_bucket_size
