"""Groups similar sketches into cells of equal size, so that a scan can start near a query and skip distant cells.

Cells result from recursive splits at the median of the coordinate with the largest spread, so they are ranges of
CELL_SIZE positions and need no pointers. Only the few coordinates that vary most are used.
"""

from typing import NamedTuple

import numpy as np

from app.core.arrays import Float32Array, Int32Array
from app.core.jit import jit_inline, jit_kernel
from app.search import simd
from app.search.distance import accumulate_norm
from app.search.partition import compute_bounding_box, create_order, partition_sketches

CELL_SIZE = 128
_MAX_COORDINATE_COUNT = 16
_LANE_COUNT = 16
_MAX_SPLIT_DEPTH = 64
_SPREAD_SAMPLE_SIZE = 64


class Cells(NamedTuple):
    """The bounding box of each cell, and the splits that separate the cells."""

    coordinates: Int32Array  # (coordinate_count,): those in use, which may include a sketch's zero padding
    boxes: Float32Array  # (cell_count, 2, coordinate_count): minimum and maximum
    split_coordinates: Int32Array  # (cell_count,): entry c describes the split between cells c - 1 and c
    split_values: Float32Array  # (cell_count,)


def build_cells(sketches: Float32Array, sample: Float32Array) -> tuple[Cells, Int32Array]:
    """Group `sketches`, shape (sketch_count, padded dimension), of which `sample` holds some rows.

    Returns:
        The cells, and the index of the sketch at each position, shape (sketch_count,). Positions are shuffled
        within a cell, so that any part of it is a random sample.
    """
    spreads = np.abs(sample - sample.mean(axis=0)).mean(axis=0)
    coordinates = np.argsort(-spreads)[:_MAX_COORDINATE_COUNT].astype(np.int32)
    cell_count = -(-len(sketches) // CELL_SIZE)
    boxes = np.empty((cell_count, 2, len(coordinates)), np.float32)
    cells = Cells(coordinates, boxes, np.zeros(cell_count, np.int32), np.zeros(cell_count, np.float32))
    order = create_order(len(sketches))
    _split_at_medians(sketches.take(coordinates, axis=1), order, cells)
    order = order[0].copy()
    full_cells = order[: len(order) - len(order) % CELL_SIZE].reshape(-1, CELL_SIZE)
    full_cells[:] = full_cells[:, np.random.default_rng(0).permutation(CELL_SIZE)]
    return cells, order


@jit_kernel
def _split_at_medians(sketches: Float32Array, order: Int32Array, cells: Cells) -> None:
    stack = np.empty(_MAX_SPLIT_DEPTH, np.int64)  # the ends of the cell ranges that remain to be split
    stack[0] = len(cells.boxes)
    stack_size = 1
    first_cell = 0
    while stack_size:
        end_cell = stack[stack_size - 1]
        start = first_cell * CELL_SIZE
        end = min(end_cell * CELL_SIZE, len(sketches))
        if end_cell - first_cell == 1:
            compute_bounding_box(sketches, start, end, cells.boxes, first_cell)
            first_cell = end_cell
            stack_size -= 1
            continue
        middle_cell = (first_cell + end_cell) // 2
        coordinate = _find_max_spread_coordinate(sketches, start, end)
        cells.split_coordinates[middle_cell] = cells.coordinates[coordinate]
        cells.split_values[middle_cell] = _quickselect(sketches, order, start, end, coordinate, middle_cell * CELL_SIZE)
        stack[stack_size] = middle_cell
        stack_size += 1


@jit_inline
def _find_max_spread_coordinate(sketches: Float32Array, start: int, end: int) -> int:
    """The spread is estimated from sampled pairs, which is less sensitive to outliers than the range."""
    best_coordinate = 0
    max_spread = -1.0
    step = (end - start) // _SPREAD_SAMPLE_SIZE + 1
    for coordinate in range(sketches.shape[1]):
        spread = 0.0
        for position in range(start, (start + end) // 2, step):
            spread += abs(sketches[position, coordinate] - sketches[position + (end - start) // 2, coordinate])
        if spread > max_spread:
            best_coordinate = coordinate
            max_spread = spread
    return best_coordinate


@jit_inline
def _quickselect(sketches: Float32Array, order: Int32Array, start: int, end: int, coordinate: int, rank: int) -> float:
    """Move the sketches with the smallest `coordinate` before position `rank`. Returns the approximate boundary."""
    pivot = 0.0
    while start < rank < end:
        pivot = sketches[(start + end) // 2, coordinate]
        split = partition_sketches(sketches, order, start, end, coordinate, pivot)
        if split == start:  # the pivot is the minimum, so the values equal to it go first
            above_pivot = pivot + abs(pivot) * 1e-9 + 1e-60
            split = min(rank, partition_sketches(sketches, order, start, end, coordinate, above_pivot))
        if split <= rank:
            start = split
        else:
            end = split
    return pivot


@jit_inline
def find_query_cells(cells: Cells, sketch: Float32Array, min_row_count: int) -> tuple[int, int]:
    """Return the range of cells that contains `sketch` and, if there are so many, at least `min_row_count` rows."""
    first_cell = 0
    end_cell = len(cells.boxes)
    while (end_cell - first_cell) // 2 * CELL_SIZE >= min_row_count:
        middle_cell = (first_cell + end_cell) // 2
        if sketch[cells.split_coordinates[middle_cell]] < cells.split_values[middle_cell]:
            end_cell = middle_cell
        else:
            first_cell = middle_cell
    return first_cell, end_cell


@jit_inline
def find_queries_near_cell(
    metric: int, cells: Cells, cell: int, queries: Float32Array, radii: Float32Array, query_count: int, fraction: float
) -> int:
    """Return a bit mask of the queries that are within `fraction` of their radius from the cell's bounding box.

    Args:
        queries: Shape (coordinate_count, a multiple of 16), of which the first `query_count` columns are in use.
        radii: One for each column of `queries`; squared under the 2-norm.
    """
    coordinate_count = len(cells.coordinates)
    box = simd.get_pointer(cells.boxes, 2 * cell * coordinate_count)
    query_mask = 0
    for first in range(0, query_count, _LANE_COUNT):
        distances = simd.broadcast(np.float32(0), _LANE_COUNT)
        for coordinate in range(coordinate_count):
            values = simd.load(queries, coordinate * queries.shape[1] + first, _LANE_COUNT)
            clamped = simd.minimum(simd.maximum(values, box[coordinate]), box[coordinate_count + coordinate])
            distances = accumulate_norm(metric, distances, values - clamped)
        margins = simd.load(radii, first, _LANE_COUNT) * fraction - distances
        distant_mask = simd.sign_mask(simd.bitcast_to_int(margins))
        query_mask |= (~distant_mask & (2**_LANE_COUNT - 1)) << first
    return query_mask
