"""Builds a tree by splitting each box at the midpoint of its longest side, which suits heavy-tailed data."""

import numpy as np

from app.core.arrays import Float32Array, Int32Array, Int64Array
from app.core.jit import jit_inline, jit_kernel
from app.search.partition import compute_bounding_box, create_order, partition_sketches
from app.search.tree import FANOUT, LEAF_SIZE, Tree

_MIN_PREFETCH_BYTES = 2**22  # smaller leaves stay in the cache


def build_tree(sketches: Float32Array, dimension: int) -> tuple[Tree, Int32Array]:
    """Build a tree over `sketches`, shape (sketch_count, padded dimension), which are reordered in place.

    Returns:
        The tree, and the original index of the sketch at each of its positions, shape (sketch_count,).
    """
    order = create_order(len(sketches))
    node_capacity = len(sketches) // LEAF_SIZE // 2 + 8
    while True:
        boxes = np.empty((node_capacity, dimension, 2, FANOUT), np.float32)
        children = np.zeros((node_capacity, FANOUT, 2), np.int32)
        leaves = np.zeros(len(sketches) * dimension + LEAF_SIZE, np.float32)
        node_count, depth = _build_nodes(sketches, order, Tree(boxes, children, leaves, depth=0, should_prefetch=False))
        if node_count <= node_capacity:
            should_prefetch = leaves.nbytes > _MIN_PREFETCH_BYTES
            tree = Tree(boxes[:node_count].copy(), children[:node_count].copy(), leaves, depth, should_prefetch)
            return tree, order[0]
        node_capacity *= 4


@jit_kernel
def _build_nodes(sketches: Float32Array, order: Int32Array, tree: Tree) -> tuple[int, int]:
    """Fill `tree`, and return its node count and depth. A node count above the capacity means that it is incomplete."""
    dimension = tree.boxes.shape[1]
    stack = np.empty((len(tree.boxes), 4), np.int64)
    ranges = np.empty((FANOUT, 2), np.int64)
    boxes = np.empty((FANOUT, 2, sketches.shape[1]), np.float32)
    stack_size = _push_node(stack, 0, 0, 1, 0, len(sketches))
    node_count = 1
    depth = 1
    while stack_size:
        stack_size -= 1
        node = stack[stack_size, 0]
        level = stack[stack_size, 1]
        ranges[0, 0] = stack[stack_size, 2]
        ranges[0, 1] = stack[stack_size, 3]
        depth = max(depth, level)
        child_count = _split_node(sketches, order, ranges, boxes)
        for child in range(FANOUT):
            for coordinate in range(dimension):
                for side in range(2):
                    bound = boxes[child, side, coordinate] if child < child_count else np.inf
                    tree.boxes[node, coordinate, side, child] = bound
        for child in range(child_count):
            start = ranges[child, 0]
            size = ranges[child, 1] - start
            if size <= LEAF_SIZE:
                tree.children[node, child, 0] = start
                tree.children[node, child, 1] = size
                for coordinate in range(dimension):
                    for lane in range(size):
                        tree.leaves[start * dimension + coordinate * size + lane] = sketches[start + lane, coordinate]
            elif node_count == len(tree.boxes):
                return node_count + 1, depth
            else:
                tree.children[node, child, 0] = node_count
                stack_size = _push_node(stack, stack_size, node_count, level + 1, start, start + size)
                node_count += 1
    return node_count, depth


@jit_inline
def _push_node(stack: Int64Array, stack_size: int, node: int, level: int, start: int, end: int) -> int:
    stack[stack_size, 0] = node
    stack[stack_size, 1] = level
    stack[stack_size, 2] = start
    stack[stack_size, 3] = end
    return stack_size + 1


@jit_inline
def _split_node(sketches: Float32Array, order: Int32Array, ranges: Int64Array, boxes: Float32Array) -> int:
    """Split `ranges[0]`, then the largest range, until there are FANOUT or all fit a leaf. Returns their count."""
    compute_bounding_box(sketches, ranges[0, 0], ranges[0, 1], boxes, 0)
    for child_count in range(1, FANOUT):
        largest = 0
        for child in range(child_count):
            if ranges[child, 1] - ranges[child, 0] > ranges[largest, 1] - ranges[largest, 0]:
                largest = child
        start = ranges[largest, 0]
        end = ranges[largest, 1]
        if end - start <= LEAF_SIZE:
            return child_count
        longest = 0
        for coordinate in range(sketches.shape[1]):
            side_length = boxes[largest, 1, coordinate] - boxes[largest, 0, coordinate]
            if side_length > boxes[largest, 1, longest] - boxes[largest, 0, longest]:
                longest = coordinate
        midpoint = (np.float64(boxes[largest, 0, longest]) + boxes[largest, 1, longest]) / 2
        split = partition_sketches(sketches, order, start, end, longest, midpoint)
        if split == start:  # rows that differ only beyond float32 precision have the same sketch
            split = (start + end) // 2
        ranges[largest, 1] = split
        ranges[child_count, 0] = split
        ranges[child_count, 1] = end
        compute_bounding_box(sketches, start, split, boxes, largest)
        compute_bounding_box(sketches, split, end, boxes, child_count)
    return FANOUT
