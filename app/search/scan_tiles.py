"""The inner loops of the scan, which compare the codes of queries and rows, and add candidates.

A row's score for a query is cross_term - norm_term(row) // 2 (see `quantization`), so a higher score is nearer. A
tile of 4 queries and 16 rows keeps its scores in registers and compares them with each query's threshold there,
so that only the candidates are written to memory. A query mask is an integer with one bit for each query slot.
"""

from typing import NamedTuple

import numpy as np

from app.core.arrays import Float32Array, Float64Array, Int32Array, Int64Array
from app.core.jit import jit_inline
from app.search import simd
from app.search.candidates import CandidateBuffers, add_candidate
from app.search.cells import CELL_SIZE
from app.search.distance import MANHATTAN, DistanceSpec
from app.search.quantization import (
    BLOCK_SIZE,
    PADDING_SCORE,
    THRESHOLD_ACCEPT_ALL,
    THRESHOLD_REJECT_ALL,
    WORDS_PER_SEGMENT,
    Int16Array,
    QuantizedIndex,
    get_initial_sums_offset,
)
from app.search.simd_codegen import HAS_AVX512
from app.search.unique_rows import UniqueRows, prefetch_rows

QUERIES_PER_TILE = 4
QUERIES_PER_GROUP = 64
BLOCKS_PER_CELL = CELL_SIZE // BLOCK_SIZE
TILE_MATCH_SIZE = 3  # a tile's mask of candidates, its block, and its offset in `active_slots`
_INT16_DOT, _INT16_MINIMUM, _INT8_DOT = range(3)  # the kinds of cross term
_LANES_PER_WORD = 2 * BLOCK_SIZE  # int16 lanes, for one word of each row of a block
# For int16 codes. A tile's sums then fill eight registers, which hides the latency of the additions.
_WORDS_PER_STEP = 2 if HAS_AVX512 else 1
_SUMS_PER_STEP = _WORDS_PER_STEP * BLOCK_SIZE
_LANES_PER_STEP = _WORDS_PER_STEP * _LANES_PER_WORD
_SCORES_PER_STEP = 32


class QueryGroup(NamedTuple):
    """The queries in progress. An extra slot, whose threshold rejects every row, pads the last tile."""

    candidates: CandidateBuffers
    codes: Int16Array  # (slot_count + 1, code buffer size)
    norm_terms: Int64Array  # (slot_count,)
    rounding_errors: Float64Array  # (slot_count,)
    thresholds: Int32Array  # (slot_count + 1,)
    cell_coordinates: Float32Array  # (the cells' coordinate count, QUERIES_PER_GROUP)
    radii: Float32Array  # (QUERIES_PER_GROUP,)
    active_slots: Int64Array  # the slots that the current scan is for
    tile_matches: Int64Array  # its output: TILE_MATCH_SIZE values for each tile with a candidate
    cell_scores: Int32Array  # (CELL_SIZE,): the scores of one query in one cell
    scanned_masks: Int64Array  # (cell_count,): the query mask for which each cell has been scanned


@jit_inline
def _multiply_int16(kind: int, row_codes: simd.Vector, codes: Int16Array, offset: int) -> simd.Vector:
    query_codes = simd.broadcast_pairs(codes, offset, _WORDS_PER_STEP, _LANES_PER_WORD)
    if kind == _INT16_MINIMUM:
        return simd.dot_pairs(simd.minimum(row_codes, query_codes), 1)
    return simd.dot_pairs(row_codes, query_codes)


@jit_inline
def _broadcast_word(codes: Int16Array, offset: int) -> simd.Vector:
    return simd.broadcast_pairs(codes, offset, 1, _LANES_PER_WORD)


@jit_inline
def _compute_int16_cross_terms(
    kind: int, quantized: QuantizedIndex, block: int, codes: Int16Array, offsets: tuple[int, ...]
) -> tuple[simd.Vector, ...]:
    word_count = quantized.codes.shape[1]
    sums_0 = sums_1 = sums_2 = sums_3 = simd.broadcast(np.int32(0), _SUMS_PER_STEP)
    for word in range(0, word_count, _WORDS_PER_STEP):
        row_codes = simd.load(quantized.codes, (block * word_count + word) * _LANES_PER_WORD, _LANES_PER_STEP)
        sums_0 = sums_0 + _multiply_int16(kind, row_codes, codes, offsets[0] + 2 * word)
        sums_1 = sums_1 + _multiply_int16(kind, row_codes, codes, offsets[1] + 2 * word)
        sums_2 = sums_2 + _multiply_int16(kind, row_codes, codes, offsets[2] + 2 * word)
        sums_3 = sums_3 + _multiply_int16(kind, row_codes, codes, offsets[3] + 2 * word)
    return (
        simd.sum_lane_groups(sums_0, BLOCK_SIZE),
        simd.sum_lane_groups(sums_1, BLOCK_SIZE),
        simd.sum_lane_groups(sums_2, BLOCK_SIZE),
        simd.sum_lane_groups(sums_3, BLOCK_SIZE),
    )


@jit_inline
def _compute_segment_cross_terms(
    quantized: QuantizedIndex, block: int, segment: int, codes: Int16Array, offsets: tuple[int, ...]
) -> tuple[simd.Vector, ...]:
    """For int8 codes."""
    word_count = quantized.codes.shape[1]
    initial_offset = get_initial_sums_offset(quantized) + 2 * segment
    sums_0 = _broadcast_word(codes, offsets[0] + initial_offset)
    sums_1 = _broadcast_word(codes, offsets[1] + initial_offset)
    sums_2 = _broadcast_word(codes, offsets[2] + initial_offset)
    sums_3 = _broadcast_word(codes, offsets[3] + initial_offset)
    for word in range(segment * WORDS_PER_SEGMENT, min((segment + 1) * WORDS_PER_SEGMENT, word_count)):
        row_codes = simd.load(quantized.codes, (block * word_count + word) * _LANES_PER_WORD, _LANES_PER_WORD)
        sums_0 = sums_0 + simd.dot_byte_pairs(row_codes, _broadcast_word(codes, offsets[0] + 2 * word))
        sums_1 = sums_1 + simd.dot_byte_pairs(row_codes, _broadcast_word(codes, offsets[1] + 2 * word))
        sums_2 = sums_2 + simd.dot_byte_pairs(row_codes, _broadcast_word(codes, offsets[2] + 2 * word))
        sums_3 = sums_3 + simd.dot_byte_pairs(row_codes, _broadcast_word(codes, offsets[3] + 2 * word))
    return simd.dot_pairs(sums_0, 1), simd.dot_pairs(sums_1, 1), simd.dot_pairs(sums_2, 1), simd.dot_pairs(sums_3, 1)


@jit_inline
def _compute_cross_terms(
    kind: int, quantized: QuantizedIndex, block: int, codes: Int16Array, offsets: tuple[int, ...]
) -> tuple[simd.Vector, ...]:
    """Return the cross terms of a block with each of the four queries at `offsets` in `codes`."""
    if kind != _INT8_DOT:
        return _compute_int16_cross_terms(kind, quantized, block, codes, offsets)
    totals = _compute_segment_cross_terms(quantized, block, 0, codes, offsets)
    for segment in range(1, (quantized.codes.shape[1] + WORDS_PER_SEGMENT - 1) // WORDS_PER_SEGMENT):
        terms = _compute_segment_cross_terms(quantized, block, segment, codes, offsets)
        totals = (totals[0] + terms[0], totals[1] + terms[1], totals[2] + terms[2], totals[3] + terms[3])
    return totals


@jit_inline
def _scan_blocks(
    kind: int, quantized: QuantizedIndex, group: QueryGroup, active_count: int, start: int, end: int
) -> int:
    """Scan blocks `start` to `end` for the active slots. Returns the used length of `group.tile_matches`."""
    stride = group.codes.shape[1]
    tile_matches = simd.get_pointer(group.tile_matches, 0)
    thresholds = simd.get_pointer(group.thresholds, 0)
    size = 0
    for tile in range(0, active_count, QUERIES_PER_TILE):
        tile_slots = simd.get_pointer(group.active_slots, tile)
        slots = (tile_slots[0], tile_slots[1], tile_slots[2], tile_slots[3])
        offsets = (slots[0] * stride, slots[1] * stride, slots[2] * stride, slots[3] * stride)
        for block in range(start, end):
            cross_terms = _compute_cross_terms(kind, quantized, block, group.codes, offsets)
            half_norm_terms = simd.load(quantized.half_norm_terms, block * BLOCK_SIZE, BLOCK_SIZE)
            margins_0 = cross_terms[0] - half_norm_terms - thresholds[slots[0]]
            margins_1 = cross_terms[1] - half_norm_terms - thresholds[slots[1]]
            margins_2 = cross_terms[2] - half_norm_terms - thresholds[slots[2]]
            margins_3 = cross_terms[3] - half_norm_terms - thresholds[slots[3]]
            if not simd.all_negative(margins_0 & margins_1 & margins_2 & margins_3):
                rejected_mask = simd.sign_mask(margins_0) | simd.sign_mask(margins_1) << BLOCK_SIZE
                rejected_mask |= simd.sign_mask(margins_2) << 2 * BLOCK_SIZE
                rejected_mask |= simd.sign_mask(margins_3) << 3 * BLOCK_SIZE
                tile_matches[size] = ~rejected_mask
                tile_matches[size + 1] = block
                tile_matches[size + 2] = tile
                size += TILE_MATCH_SIZE
    return size


@jit_inline
def add_block_candidates(
    spec: DistanceSpec,
    unique_rows: UniqueRows,
    quantized: QuantizedIndex,
    group: QueryGroup,
    query_mask: int,
    start: int,
    end: int,
    should_prefetch: bool,
) -> int:
    """Scan blocks `start` to `end` of one cell for `query_mask`. Returns the mask of those with new candidates."""
    active_slots = simd.get_pointer(group.active_slots, 0)
    tile_matches = simd.get_pointer(group.tile_matches, 0)
    order = simd.get_pointer(quantized.order, 0)
    active_count = 0
    while query_mask:
        active_slots[active_count] = simd.count_trailing_zeros(query_mask)
        query_mask &= query_mask - 1
        active_count += 1
    for padding in range(QUERIES_PER_TILE - 1):
        active_slots[active_count + padding] = len(group.norm_terms)
    # The constant argument specializes the inlined loop.
    if quantized.is_int8:
        size = _scan_blocks(_INT8_DOT, quantized, group, active_count, start, end)
    elif spec.metric == MANHATTAN:
        size = _scan_blocks(_INT16_MINIMUM, quantized, group, active_count, start, end)
    else:
        size = _scan_blocks(_INT16_DOT, quantized, group, active_count, start, end)

    matched_query_mask = 0
    for offset in range(0, size, TILE_MATCH_SIZE):
        candidate_mask = tile_matches[offset]
        block = tile_matches[offset + 1]
        tile = tile_matches[offset + 2]
        while candidate_mask:
            bit = simd.count_trailing_zeros(candidate_mask)
            candidate_mask &= candidate_mask - 1
            slot = active_slots[tile + bit // BLOCK_SIZE]
            position = block * BLOCK_SIZE + bit % BLOCK_SIZE
            if position < len(quantized.order):
                add_candidate(group.candidates, slot, order[position])
                if should_prefetch:
                    prefetch_rows(spec, unique_rows, order[position], 1)
                matched_query_mask |= 1 << slot
    return matched_query_mask


@jit_inline
def score_cell(metric: int, quantized: QuantizedIndex, group: QueryGroup, slot: int, cell: int) -> None:
    """Write one query's scores for a cell to `group.cell_scores`."""
    kind = _INT8_DOT if quantized.is_int8 else _INT16_MINIMUM if metric == MANHATTAN else _INT16_DOT
    offset = slot * group.codes.shape[1]
    for block in range(cell * BLOCKS_PER_CELL, (cell + 1) * BLOCKS_PER_CELL):
        scores = simd.broadcast(np.int32(PADDING_SCORE), BLOCK_SIZE)
        if block < len(quantized.codes):
            # LLVM removes the computation of the three unused results.
            cross_terms = _compute_cross_terms(kind, quantized, block, group.codes, (offset, offset, offset, offset))[0]
            scores = cross_terms - simd.load(quantized.half_norm_terms, block * BLOCK_SIZE, BLOCK_SIZE)
        simd.store(group.cell_scores, block % BLOCKS_PER_CELL * BLOCK_SIZE, scores)


@jit_inline
def find_top_threshold(group: QueryGroup, count: int) -> int:
    """Return a threshold that at least `count` of `group.cell_scores` reach: the `count`-th of the lane maxima."""
    lane_maxima = simd.load(group.cell_scores, 0, BLOCK_SIZE)
    for offset in range(BLOCK_SIZE, CELL_SIZE, BLOCK_SIZE):
        lane_maxima = simd.maximum(lane_maxima, simd.load(group.cell_scores, offset, BLOCK_SIZE))
    threshold = THRESHOLD_REJECT_ALL
    for _ in range(count):
        differences = simd.broadcast(np.int32(threshold - 1), BLOCK_SIZE) - lane_maxima
        threshold -= 1 + int(np.int64(np.uint32(simd.reduce_min_unsigned(differences))))
        threshold = max(threshold, THRESHOLD_ACCEPT_ALL)
    return threshold


@jit_inline
def add_scored_candidates(
    spec: DistanceSpec,
    unique_rows: UniqueRows,
    quantized: QuantizedIndex,
    group: QueryGroup,
    slot: int,
    cell: int,
    low: int,
    high: int,
) -> None:
    """Add the rows of `cell` whose score in `group.cell_scores` is at least `low` and below `high`."""
    for offset in range(0, CELL_SIZE, _SCORES_PER_STEP):
        scores = simd.load(group.cell_scores, offset, _SCORES_PER_STEP)
        candidate_mask = ~simd.sign_mask(scores - low) & simd.sign_mask(scores - high)
        while candidate_mask:
            position = cell * CELL_SIZE + offset + simd.count_trailing_zeros(candidate_mask)
            candidate_mask &= candidate_mask - 1
            if position >= len(quantized.order):
                return
            unique_index = quantized.order[np.uintp(position)]
            add_candidate(group.candidates, slot, unique_index)
            prefetch_rows(spec, unique_rows, unique_index, 1)
