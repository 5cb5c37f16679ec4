"""The algorithm for data of high intrinsic dimension: a scan of quantized sketches.

Queries are processed in groups. Each query first scans the cells that contain it, which gives it a radius. Then
every cell is scanned for the queries that are near enough, so that it is loaded once for the whole group.

With a large k, most exact distances would be computed for rows that are later discarded. So the first block of
every cell is searched first, as a sample, for slightly more than its fraction of k. That estimates the radius for
the other blocks, and the final refinement verifies the estimate.
"""

import math

import numpy as np

from app.core.jit import jit_helper, jit_inline, jit_single_signature
from app.search import simd
from app.search.candidates import (
    STATUS_OK,
    allocate_candidates,
    get_min_candidate_count,
    refine_candidates,
    should_refine,
    start_query,
    write_results,
)
from app.search.cells import CELL_SIZE, find_queries_near_cell, find_query_cells
from app.search.distance import DistanceSpec
from app.search.quantization import (
    BLOCK_SIZE,
    THRESHOLD_ACCEPT_ALL,
    THRESHOLD_REJECT_ALL,
    QuantizedIndex,
    compute_threshold,
    get_code_buffer_size,
    quantize_sketch,
)
from app.search.request import SearchRequest, SearchResults
from app.search.scan_tiles import (
    BLOCKS_PER_CELL,
    QUERIES_PER_GROUP,
    QUERIES_PER_TILE,
    TILE_MATCH_SIZE,
    QueryGroup,
    add_block_candidates,
    add_scored_candidates,
    find_top_threshold,
    score_cell,
)
from app.search.sketch import MAX_RADIUS, Sketcher
from app.search.unique_rows import UniqueRows

_RADIUS_FRACTIONS = (0.3, 1.0)  # one pass each: the nearer cells go first, because they reduce the radius most
_MIN_K_FOR_ESTIMATED_RADIUS = 30
_MAX_K_FOR_PREFETCH = 16  # with a larger k, a prefetched row is evicted before its refinement
_REFINE_IF_DUE, _REFINE_NOW, _REFINE_FINAL = range(3)


@jit_helper
def _scan_and_refine(
    spec: DistanceSpec,
    unique_rows: UniqueRows,
    sketcher: Sketcher,
    quantized: QuantizedIndex,
    request: SearchRequest,
    group: QueryGroup,
    task: tuple[int, ...],
) -> int:
    """Run a `task` of (query mask, start block, end block, refinement mode), and return the status."""
    query_mask, start, end, mode = task
    should_prefetch = request.k <= _MAX_K_FOR_PREFETCH
    matched_mask = add_block_candidates(spec, unique_rows, quantized, group, query_mask, start, end, should_prefetch)
    if mode == _REFINE_IF_DUE:
        query_mask = matched_mask
    while query_mask:
        slot = simd.count_trailing_zeros(query_mask)
        query_mask &= query_mask - 1
        if mode != _REFINE_IF_DUE or should_refine(group.candidates, slot, request.k):
            is_final = mode == _REFINE_FINAL
            radius = refine_candidates(spec, unique_rows, sketcher, request, group.candidates, slot, is_final)
            if radius < 0:
                return int(radius)
            group.radii[slot] = radius
            group.thresholds[slot] = compute_threshold(
                spec.metric, quantized, group.norm_terms[slot], group.rounding_errors[slot], radius
            )
    return STATUS_OK


@jit_inline
def _add_query_to_group(
    spec: DistanceSpec,
    sketcher: Sketcher,
    quantized: QuantizedIndex,
    request: SearchRequest,
    query: int,
    group: QueryGroup,
    slot: int,
) -> None:
    start_query(spec, sketcher, request, query, group.candidates, slot)
    sketch = group.candidates.sketch
    group.norm_terms[slot], group.rounding_errors[slot] = quantize_sketch(
        spec.metric, quantized, sketch, sketcher.dimension, False, group.codes[slot]
    )
    group.thresholds[slot] = THRESHOLD_ACCEPT_ALL
    group.radii[slot] = MAX_RADIUS
    for position, coordinate in enumerate(quantized.cells.coordinates):
        group.cell_coordinates[position, slot] = sketch[coordinate]


@jit_inline
def _scan_query_cells(
    spec: DistanceSpec,
    unique_rows: UniqueRows,
    sketcher: Sketcher,
    quantized: QuantizedIndex,
    request: SearchRequest,
    group: QueryGroup,
    slot: int,
    block_count: int,
) -> int:
    """Scan the first `block_count` blocks of the cells that contain the query added last. Returns the status."""
    min_count = get_min_candidate_count(request)
    min_row_count = min_count * BLOCKS_PER_CELL // block_count
    first_cell, end_cell = find_query_cells(quantized.cells, group.candidates.sketch, min_row_count)
    for cell in range(first_cell, end_cell):
        group.scanned_masks[cell] |= 1 << slot
        start = cell * BLOCKS_PER_CELL
        end = min(len(quantized.codes), start + block_count)
        # For a small k, the cell's top scores give a first threshold, which rejects most of its other rows.
        # That scores the whole cell, so in a sampling pass it would add rows that the next pass adds again.
        is_top_first = cell == first_cell and min_count <= BLOCK_SIZE and block_count == BLOCKS_PER_CELL
        top_threshold = THRESHOLD_REJECT_ALL
        if is_top_first:
            score_cell(spec.metric, quantized, group, slot, cell)
            top_threshold = find_top_threshold(group, min_count)
            add_scored_candidates(spec, unique_rows, quantized, group, slot, cell, top_threshold, THRESHOLD_REJECT_ALL)
            start = end
        task = (1 << slot, start, end, _REFINE_NOW if cell == end_cell - 1 else _REFINE_IF_DUE)
        status = _scan_and_refine(spec, unique_rows, sketcher, quantized, request, group, task)
        if status != STATUS_OK:
            return status
        if is_top_first:
            threshold = group.thresholds[slot]
            add_scored_candidates(spec, unique_rows, quantized, group, slot, cell, threshold, top_threshold)
    return STATUS_OK


@jit_inline
def _scan_nearby_cells(
    spec: DistanceSpec,
    unique_rows: UniqueRows,
    sketcher: Sketcher,
    quantized: QuantizedIndex,
    request: SearchRequest,
    group: QueryGroup,
    query_count: int,
    start: int,
    end: int,
) -> int:
    """Scan blocks `start` to `end` of each cell for the queries near it, and refine all. Returns the status."""
    all_query_mask = (1 << query_count - 1) * 2 - 1  # avoids a shift by 64
    block_count = len(quantized.codes)
    for fraction in _RADIUS_FRACTIONS:
        for cell in range(len(group.scanned_masks)):
            query_mask = all_query_mask & ~group.scanned_masks[cell]
            if query_mask:
                query_mask &= find_queries_near_cell(
                    spec.metric, quantized.cells, cell, group.cell_coordinates, group.radii, query_count, fraction
                )
            if query_mask:
                group.scanned_masks[cell] |= query_mask
                first_block = cell * BLOCKS_PER_CELL
                task = (query_mask, first_block + start, min(block_count, first_block + end), _REFINE_IF_DUE)
                status = _scan_and_refine(spec, unique_rows, sketcher, quantized, request, group, task)
                if status != STATUS_OK:
                    return status
    task = (all_query_mask, block_count, block_count, _REFINE_FINAL if end == BLOCKS_PER_CELL else _REFINE_NOW)
    return _scan_and_refine(spec, unique_rows, sketcher, quantized, request, group, task)


@jit_single_signature
def search_scan(
    spec: DistanceSpec,
    unique_rows: UniqueRows,
    sketcher: Sketcher,
    quantized: QuantizedIndex,
    request: SearchRequest,
    results: SearchResults,
) -> tuple[int, int, int, int]:
    """Write the results of the query groups in order, until one fails.

    Returns:
        The status, and the counts of completed queries, scanned sketches and exact distances.
    """
    total_count = len(request.queries)
    slot_count = min(QUERIES_PER_GROUP, total_count)
    group = QueryGroup(
        candidates=allocate_candidates(slot_count, request.capacity, sketcher),
        codes=np.zeros((slot_count + 1, get_code_buffer_size(quantized)), np.int16),
        norm_terms=np.empty(slot_count, np.int64),
        rounding_errors=np.empty(slot_count),
        thresholds=np.empty(slot_count + 1, np.int32),
        cell_coordinates=np.zeros((len(quantized.cells.coordinates), QUERIES_PER_GROUP), np.float32),
        radii=np.zeros(QUERIES_PER_GROUP, np.float32),
        active_slots=np.empty(slot_count + QUERIES_PER_TILE, np.int64),
        tile_matches=np.empty(TILE_MATCH_SIZE * BLOCKS_PER_CELL * (slot_count // QUERIES_PER_TILE + 1), np.int64),
        cell_scores=np.empty(CELL_SIZE, np.int32),
        scanned_masks=np.zeros(len(quantized.cells.boxes), np.int64),
    )
    group.thresholds[slot_count] = THRESHOLD_REJECT_ALL

    first_pass_blocks = BLOCKS_PER_CELL
    first_pass_k = request.k
    if request.allow_estimated_radius and request.k >= _MIN_K_FOR_ESTIMATED_RADIUS:
        first_pass_blocks = 1
        expected_count = request.k / BLOCKS_PER_CELL
        first_pass_k = int(expected_count + 4 * math.sqrt(expected_count)) + 2  # four standard deviations above
    first_request = SearchRequest(request.queries, first_pass_k, *request[2:])

    scanned_count = 0
    distance_count = 0
    for first_query in range(0, total_count, slot_count):
        query_count = min(slot_count, total_count - first_query)
        for slot in range(query_count):
            _add_query_to_group(spec, sketcher, quantized, request, first_query + slot, group, slot)
            status = _scan_query_cells(
                spec, unique_rows, sketcher, quantized, first_request, group, slot, first_pass_blocks
            )
            if status != STATUS_OK:
                return status, first_query, scanned_count, distance_count
        start = 0
        end = first_pass_blocks
        while start < BLOCKS_PER_CELL:
            pass_request = request if start else first_request
            status = _scan_nearby_cells(
                spec, unique_rows, sketcher, quantized, pass_request, group, query_count, start, end
            )
            if status != STATUS_OK:
                return status, first_query, scanned_count, distance_count
            for cell in range(len(group.scanned_masks)):
                scanned_count += simd.popcount(group.scanned_masks[cell]) * (end - start) * BLOCK_SIZE
                group.scanned_masks[cell] = 0
            start = end
            end = BLOCKS_PER_CELL
        for slot in range(query_count):
            write_results(group.candidates, slot, unique_rows, results)
            distance_count += group.candidates.states[slot].distance_count
    return STATUS_OK, total_count, scanned_count, distance_count
