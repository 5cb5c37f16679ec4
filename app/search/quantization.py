"""Sketches quantized to int16 or int8 codes, in the memory layout of the scan.

Both norms have the form norm_term(a) + norm_term(b) - 2 * cross_term(a, b). For the squared 2-norm these are the
sum of squares and the dot product; for the 1-norm, the sum and the sum of minima. In integers this form is exact,
whereas in floats it would suffer from cancellation.

Error bound: a sketch is scaled, projected on balls and on a box, and rounded. A projection on a convex set increases
no distance. So two codes are at most the scaled distance of their sketches, plus their two rounding errors, apart.

Codes are stored in 32-bit words of two int16 or four int8 coordinates. int8 codes, which are for the 2-norm only,
halve the work of the scan, but admit more false candidates. Their products are summed in int16, which is exact:

- One operand of the instruction is unsigned, so a row's codes are stored plus _MAX_INT8_CODE. The sum of two
  adjacent products is then at most 2 * 180 * 90 = 32,400, and does not saturate.
- Each half of a word has its own sum, which restarts after WORDS_PER_SEGMENT words, and so covers 32 coordinates.
  They are projected on a ball of radius 178, and rounding adds at most sqrt(32) / 2 to their norm. By the
  Cauchy-Schwarz inequality, their dot product is below 181^2 = 32,761.
- A sum starts from a value that cancels the rows' offset. It may wrap around before it ends, at that dot product.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Float32Array, Int32Array
from app.core.jit import jit_helper, jit_inline, jit_kernel
from app.core.parallel import parallel_map_slices
from app.search import simd
from app.search.cells import Cells
from app.search.distance import MANHATTAN, accumulate_norm

type Int16Array = NDArray[np.int16]
BLOCK_SIZE = 16  # rows whose words are interleaved
WORDS_PER_SEGMENT = 16
THRESHOLD_ACCEPT_ALL = -(2**30)
THRESHOLD_REJECT_ALL = 2**30
PADDING_SCORE = -(2**29)  # of the positions after the last row
_MAX_INT16_NORM = 16000  # under the 2-norm; all sums then fit int32
_MAX_MANHATTAN_CODE = 8000
_MAX_INT8_NORM = 178
_MAX_INT8_CODE = 90
_INT8_SEGMENT_SIZE = 4 * WORDS_PER_SEGMENT  # coordinates
# How far the limits of int8 codes are above the root mean square of a coordinate, and of a norm.
_INT8_CODE_HEADROOM = 2.9
_INT8_NORM_HEADROOM = 1.3
_LANE_COUNT = 8
# For int16 and for int8: the lanes that are projected on the first ball, and on the second.
_BALL_LANES = np.array([[[1] * 8, [0] * 8], [[1, 1, 0, 0] * 2, [0, 0, 1, 1] * 2]], np.float64)
_FLOAT_ERROR_MARGIN = 0.01  # in code units; covers float64 rounding
_CACHE_LINE_BYTES = 64
_ROWS_PER_BATCH = 1024 * BLOCK_SIZE
_PREFETCH_ROWS = 4


class QuantizedIndex(NamedTuple):
    """The codes of all unique rows, ordered by cell."""

    codes: Int16Array  # (block_count, word_count, BLOCK_SIZE, 2); word_count is even for int16
    half_norm_terms: Int32Array  # (block_count * BLOCK_SIZE,), rounded down
    order: Int32Array  # (unique_count,): the unique index at each position
    cells: Cells
    scale: float  # code units per sketch unit
    is_int8: bool
    max_rounding_error: float  # of a row, in code units


def build_quantized_index(
    metric: int,
    sketches: Float32Array,
    dimension: int,
    sample: Float32Array,
    cells: Cells,
    order: Int32Array,
    *,
    is_int8: bool,
) -> QuantizedIndex:
    """Quantize `sketches`, shape (unique_count, padded dimension), of which `sample` holds some rows.

    `cells` and `order` are the result of `build_cells`.
    """
    block_count = -(-len(sketches) // BLOCK_SIZE)
    word_count = sketches.shape[1] // (4 if is_int8 else 2)
    quantized = QuantizedIndex(
        codes=_allocate_aligned((block_count, word_count, BLOCK_SIZE, 2)),
        half_norm_terms=np.full(block_count * BLOCK_SIZE, -PADDING_SCORE, np.int32),
        order=order,
        cells=cells,
        scale=_fit_int8_scale(sample) if is_int8 else _fit_int16_scale(metric, sample),
        is_int8=is_int8,
        max_rounding_error=0.0,
    )

    def pack_batch(positions: slice) -> float:
        return _pack_codes(metric, sketches, dimension, quantized, positions.start, positions.stop)

    return quantized._replace(max_rounding_error=max(parallel_map_slices(pack_batch, len(sketches), _ROWS_PER_BATCH)))


def _fit_int16_scale(metric: int, sample: Float32Array) -> float:
    """Outliers are clamped, so that they do not make the quantization coarse for all rows."""
    norms = np.linalg.norm(sample.astype(np.float64), np.inf if metric == MANHATTAN else 2, axis=1)
    max_norm = 2 * float(np.sort(norms)[len(norms) * 99 // 100])
    return (_MAX_MANHATTAN_CODE if metric == MANHATTAN else _MAX_INT16_NORM) / max(max_norm, 1e-10)


def _fit_int8_scale(sample: Float32Array) -> float:
    mean_squares = np.einsum("ij,ij->j", sample, sample) / len(sample)
    segments = np.pad(mean_squares, (0, -len(mean_squares) % _INT8_SEGMENT_SIZE)).reshape(-1, WORDS_PER_SEGMENT, 2, 2)
    max_norm = _INT8_NORM_HEADROOM * math.sqrt(segments.sum(axis=(1, 3)).max())
    max_coordinate = _INT8_CODE_HEADROOM * math.sqrt(mean_squares.max())
    return 1 / max(max_norm / _MAX_INT8_NORM, max_coordinate / _MAX_INT8_CODE, 1e-12)


def _allocate_aligned(shape: tuple[int, ...]) -> Int16Array:
    """Return zeros that start on a cache line, so that no vector load spans two."""
    size = math.prod(shape)
    buffer = np.zeros(size + _CACHE_LINE_BYTES // 2, np.int16)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // 2
    return buffer[start : start + size].reshape(shape)


@jit_inline
def get_code_buffer_size(quantized: QuantizedIndex) -> int:
    """Return the length of the `codes` of `quantize_sketch`: the words, padding, and the segments' initial sums."""
    word_count = int(quantized.codes.shape[1])
    return get_initial_sums_offset(quantized) + 2 * (word_count // WORDS_PER_SEGMENT + 1)


@jit_inline
def get_initial_sums_offset(quantized: QuantizedIndex) -> int:
    """Return the offset of the first segment's initial sums in the `codes` of `quantize_sketch`."""
    return 2 * int(quantized.codes.shape[1]) + _LANE_COUNT


@jit_inline
def _load_coordinates(sketch: Float32Array, start: int, end: int) -> simd.Vector:
    return simd.convert_to_float64(simd.masked_load(sketch, start, end - start, _LANE_COUNT))


@jit_helper
def quantize_sketch(
    metric: int, quantized: QuantizedIndex, sketch: Float32Array, dimension: int, is_row: bool, codes: Int16Array
) -> tuple[int, float]:
    """Write the words of `sketch` to `codes`, and return their norm term and their rounding error."""
    is_int8 = quantized.is_int8
    segment_size = _INT8_SEGMENT_SIZE if is_int8 else dimension
    max_norm = _MAX_INT8_NORM if is_int8 else _MAX_INT16_NORM
    max_code = _MAX_INT8_CODE if is_int8 else _MAX_MANHATTAN_CODE if metric == MANHATTAN else _MAX_INT16_NORM
    first_lanes = simd.load(_BALL_LANES, 2 * is_int8 * _LANE_COUNT, _LANE_COUNT)
    second_lanes = simd.load(_BALL_LANES, (2 * is_int8 + 1) * _LANE_COUNT, _LANE_COUNT)
    zeros = simd.broadcast(0.0, _LANE_COUNT)
    norm_terms = zeros
    errors = zeros
    for start in range(0, dimension, segment_size):
        end = min(start + segment_size, dimension)
        squares = zeros  # they stay 0 under the 1-norm, which needs no ball
        for coordinate in range(start, start if metric == MANHATTAN else end, _LANE_COUNT):
            values = _load_coordinates(sketch, coordinate, end)
            squares = squares + values * values
        first_scale = min(quantized.scale, max_norm / math.sqrt(simd.reduce_sum(squares * first_lanes)))
        second_scale = min(quantized.scale, max_norm / math.sqrt(simd.reduce_sum(squares * second_lanes)))
        scales = first_lanes * first_scale + second_lanes * second_scale

        sums = zeros
        for coordinate in range(start, end, _LANE_COUNT):
            values = _load_coordinates(sketch, coordinate, end) * scales
            values = simd.maximum(simd.minimum(values, max_code), -max_code)
            rounded = simd.round_to_nearest(values)
            errors = accumulate_norm(metric, errors, rounded - values)
            norm_terms = norm_terms + (rounded if metric == MANHATTAN else rounded * rounded)
            sums = sums + rounded
            if is_int8:
                simd.store(codes, coordinate // 2, simd.convert_to_byte_pairs(rounded + is_row * _MAX_INT8_CODE))
            else:
                simd.store(codes, coordinate, simd.convert_to_int16(rounded))
        if is_int8:
            offset = get_initial_sums_offset(quantized) + 2 * (start // _INT8_SEGMENT_SIZE)
            codes[offset] = -_MAX_INT8_CODE * int(simd.reduce_sum(sums * first_lanes))  # modulo 2^16
            codes[offset + 1] = -_MAX_INT8_CODE * int(simd.reduce_sum(sums * second_lanes))
    error = simd.reduce_sum(errors)
    return int(simd.reduce_sum(norm_terms)), error if metric == MANHATTAN else math.sqrt(error)


@jit_kernel
def _pack_codes(
    metric: int, sketches: Float32Array, dimension: int, quantized: QuantizedIndex, start: int, end: int
) -> float:
    """Quantize the rows at positions `start` to `end`, and return their largest rounding error."""
    codes = np.zeros(get_code_buffer_size(quantized), np.int16)
    word_count = quantized.codes.shape[1]
    max_error = 0.0
    for position in range(start, end):
        prefetch_offset = quantized.order[min(position + _PREFETCH_ROWS, end - 1)] * sketches.shape[1]
        for offset in range(prefetch_offset, prefetch_offset + dimension, _CACHE_LINE_BYTES // 4):
            simd.prefetch(sketches, offset)
        sketch = sketches[quantized.order[position]]
        norm_term, error = quantize_sketch(metric, quantized, sketch, dimension, True, codes)
        quantized.half_norm_terms[position] = norm_term >> 1
        max_error = max(max_error, error)
        first_word = position // BLOCK_SIZE * word_count * BLOCK_SIZE + position % BLOCK_SIZE
        for word in range(word_count):
            simd.store(quantized.codes, 2 * (first_word + word * BLOCK_SIZE), simd.load(codes, 2 * word, 2))
    return max_error


@jit_inline
def compute_threshold(metric: int, quantized: QuantizedIndex, norm_term: int, error: float, radius: float) -> int:
    """Return the minimum score, cross_term - norm_term(row) // 2, of a row whose sketch is within `radius`.

    `norm_term` and `error` are those of the query. Under the 2-norm, `radius` is squared.
    """
    margin = error + quantized.max_rounding_error + _FLOAT_ERROR_MARGIN
    if metric == MANHATTAN:
        code_distance = radius * quantized.scale + margin
    else:
        code_distance = (math.sqrt(radius) * quantized.scale + margin) ** 2
    return int(max((norm_term - code_distance) / 2 - 1, THRESHOLD_ACCEPT_ALL))
