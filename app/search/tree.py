"""The algorithm for data of low intrinsic dimension: a tree of bounding boxes, visited nearest first.

A node holds the boxes of up to FANOUT children, and a leaf up to LEAF_SIZE sketches. Both are stored by coordinate,
so their distances take one pass of vector operations. Each lane's result becomes a key: the bits of its float32
distance, with the lane index in the lowest five. That only rounds the distance down, and one vector minimum then
finds the nearest unvisited lane.
"""

from typing import NamedTuple

import numpy as np

from app.core.arrays import Float32Array, Int32Array
from app.core.jit import jit_inline, jit_single_signature
from app.search import simd
from app.search.candidates import (
    STATUS_OK,
    CandidateBuffers,
    add_candidate,
    allocate_candidates,
    get_min_candidate_count,
    refine_candidates,
    should_refine,
    start_query,
    write_results,
)
from app.search.distance import DistanceSpec, accumulate_norm
from app.search.request import SearchRequest, SearchResults
from app.search.sketch import MAX_RADIUS, Sketcher
from app.search.unique_rows import UniqueRows, prefetch_rows

FANOUT = 8
LEAF_SIZE = 32
_LANE_MASK = LEAF_SIZE - 1
_LANE_INDICES = np.arange(LEAF_SIZE, dtype=np.int32)
_INFINITY_KEY = 0x7F800000
_FRAME_SIZE = FANOUT + 2  # a frame of the traversal stack: a node's keys, the node, and its minimum unvisited key
_FLOATS_PER_CACHE_LINE = 16
_MAX_PREFETCH_FLOATS = 256
_MAX_WIDTH_FOR_ROW_PREFETCH = 4
_MIN_SKIPPED_CANDIDATES = 4  # for a first bound to be worth a refinement of its own


class Tree(NamedTuple):
    """The unique rows are numbered in the order of the leaves. Node 0 is the root."""

    boxes: Float32Array  # (node_count, dimension, 2, FANOUT): minimum and maximum; infinite for an absent child
    children: Int32Array  # (node_count, FANOUT, 2): a leaf's first unique index and size, or a node's index and 0
    leaves: Float32Array  # (unique_count * dimension + LEAF_SIZE,): a (dimension, size) block at first * dimension
    depth: int
    should_prefetch: bool


@jit_inline
def _make_keys(distances: simd.Vector, lane_indices: simd.Vector) -> simd.Vector:
    return (simd.bitcast_to_int(distances) & ~_LANE_MASK) | lane_indices


@jit_inline
def _find_next_key(keys: simd.Vector, min_key: int) -> int:
    """Return the smallest key that is at least `min_key`. Smaller keys wrap around, above every valid key."""
    return int(np.int64(np.uint32(simd.reduce_min_unsigned(keys - min_key)))) + min_key


@jit_inline
def _compute_max_key(radius: float) -> int:
    """Return the largest key that a lane within `radius` can have."""
    return int(simd.reduce_max(simd.bitcast_to_int(simd.broadcast(np.float32(radius), 1)))) | _LANE_MASK


@jit_inline
def _compute_box_keys(metric: int, tree: Tree, node: int, sketch: Float32Array) -> simd.Vector:
    dimension = tree.boxes.shape[1]
    simd.prefetch(tree.children, 2 * node * FANOUT)
    simd.prefetch(tree.children, 2 * node * FANOUT + 2 * FANOUT - 1)
    distances = simd.broadcast(np.float32(0), FANOUT)
    for coordinate in range(dimension):
        offset = (node * dimension + coordinate) * 2 * FANOUT
        value = simd.broadcast(sketch[np.uintp(coordinate)], FANOUT)
        below = simd.load(tree.boxes, offset, FANOUT) - value
        above = value - simd.load(tree.boxes, offset + FANOUT, FANOUT)
        distances = accumulate_norm(metric, distances, simd.maximum(simd.maximum(below, above), 0.0))
    return _make_keys(distances, simd.load(_LANE_INDICES, 0, FANOUT))


@jit_inline
def _compute_leaf_keys(metric: int, tree: Tree, first: int, size: int, sketch: Float32Array) -> simd.Vector:
    dimension = tree.boxes.shape[1]
    distances = simd.broadcast(np.float32(0), LEAF_SIZE)
    for coordinate in range(dimension):
        values = simd.load(tree.leaves, first * dimension + coordinate * size, LEAF_SIZE)
        distances = accumulate_norm(metric, distances, values - sketch[np.uintp(coordinate)])
    return simd.keep_prefix(_make_keys(distances, simd.load(_LANE_INDICES, 0, LEAF_SIZE)), size, _INFINITY_KEY)


@jit_inline
def _get_child(tree: Tree, node: int, key: int) -> tuple[int, int]:
    child = simd.get_pointer(tree.children, 2 * (node * FANOUT + (key & _LANE_MASK)))
    return child[0], child[1]


@jit_inline
def _prefetch_child(tree: Tree, node: int, key: int) -> None:
    dimension = tree.boxes.shape[1]
    first, size = _get_child(tree, node, key)
    if size:
        start = first * dimension
        count = min(size * dimension + _FLOATS_PER_CACHE_LINE - 1, _MAX_PREFETCH_FLOATS)
        for offset in range(start, start + count, _FLOATS_PER_CACHE_LINE):
            simd.prefetch(tree.leaves, offset)
    else:
        start = first * dimension * 2 * FANOUT
        count = min(dimension * 2 * FANOUT, _MAX_PREFETCH_FLOATS)
        for offset in range(start, start + count, _FLOATS_PER_CACHE_LINE):
            simd.prefetch(tree.boxes, offset)


@jit_inline
def _add_nearest_candidates(candidates: CandidateBuffers, keys: simd.Vector, first: int, count: int) -> int:
    """Add the `count` nearest rows of a leaf, and return the minimum key of the others."""
    min_key = 0
    for _ in range(count):
        key = _find_next_key(keys, min_key)
        add_candidate(candidates, 0, first + (key & _LANE_MASK))
        min_key = key + 1
    return min_key


@jit_inline
def _add_candidates_in_range(
    candidates: CandidateBuffers, keys: simd.Vector, first: int, min_key: int, max_key: int
) -> None:
    lane_mask = simd.sign_mask((keys - (max_key + 1)) & (simd.broadcast(np.int32(min_key - 1), LEAF_SIZE) - keys))
    while lane_mask:
        add_candidate(candidates, 0, first + simd.count_trailing_zeros(lane_mask))
        lane_mask &= lane_mask - 1


@jit_single_signature
def search_tree(
    spec: DistanceSpec,
    unique_rows: UniqueRows,
    sketcher: Sketcher,
    tree: Tree,
    request: SearchRequest,
    results: SearchResults,
) -> tuple[int, int, int, int]:
    """Write the results of the queries in order, until one fails.

    Returns:
        The status, and the counts of completed queries, scanned sketches and exact distances.
    """
    min_candidate_count = get_min_candidate_count(request)
    candidates = allocate_candidates(1, request.capacity, sketcher)
    stack = np.empty((tree.depth, _FRAME_SIZE), np.int32)
    state = candidates.states[0]
    unbounded_key = _compute_max_key(MAX_RADIUS)
    scanned_count = 0
    distance_count = 0

    for query in range(len(request.queries)):
        start_query(spec, sketcher, request, query, candidates, 0)
        max_key = unbounded_key
        level = 0
        node = 0
        min_key = 0  # of the node's unvisited children
        min_leaf_key = 0  # of the current leaf's rows that are not yet candidates
        keys = _compute_box_keys(spec.metric, tree, node, candidates.sketch)
        # The loop has a single call of refine_candidates, because each inlined copy adds compile time.
        while level >= 0:
            key = _find_next_key(keys, min_key)
            if key > max_key:
                level -= 1
                min_leaf_key = 0
                if level >= 0:
                    frame = simd.get_pointer(stack, level * _FRAME_SIZE)
                    keys = simd.load(stack, level * _FRAME_SIZE, FANOUT)
                    node = frame[FANOUT]
                    min_key = frame[FANOUT + 1]
                    continue
            else:
                scanned_count += LEAF_SIZE
                first, size = _get_child(tree, node, key)
                if tree.should_prefetch and (size or max_key < unbounded_key):
                    next_key = _find_next_key(keys, key + 1)
                    _prefetch_child(tree, node, next_key if next_key <= max_key else key)
                if size == 0:
                    frame = simd.get_pointer(stack, level * _FRAME_SIZE)
                    simd.store(stack, level * _FRAME_SIZE, keys)
                    frame[FANOUT] = node
                    frame[FANOUT + 1] = key + 1
                    level += 1
                    node = first
                    min_key = 0
                    keys = _compute_box_keys(spec.metric, tree, node, candidates.sketch)
                    continue
                if tree.should_prefetch and spec.width <= _MAX_WIDTH_FOR_ROW_PREFETCH and min_leaf_key == 0:
                    prefetch_rows(spec, unique_rows, first, size)
                leaf_keys = _compute_leaf_keys(spec.metric, tree, first, size, candidates.sketch)
                required_count = max(1, min_candidate_count - state.size)
                if max_key == unbounded_key and min_leaf_key == 0 and size > required_count + _MIN_SKIPPED_CANDIDATES:
                    # The nearest rows give a first bound, under which the leaf is then visited again.
                    min_leaf_key = _add_nearest_candidates(candidates, leaf_keys, first, required_count)
                else:
                    _add_candidates_in_range(candidates, leaf_keys, first, min_leaf_key, max_key)
                    min_key = key + 1
                    min_leaf_key = 0
                    if not should_refine(candidates, 0, request.k):
                        continue
            radius = refine_candidates(spec, unique_rows, sketcher, request, candidates, 0, level < 0)
            if radius < 0:
                return int(radius), query, scanned_count, distance_count
            max_key = _compute_max_key(radius)
        write_results(candidates, 0, unique_rows, results)
        distance_count += state.distance_count
    return STATUS_OK, len(request.queries), scanned_count, distance_count
