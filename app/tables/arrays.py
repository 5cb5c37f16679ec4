"""Conversions between Arrow arrays of text, numbers and vectors."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.arrays import BoolArray
from app.core.scalars import MAX_MAGNITUDE, NUMERIC_NULL_TOKENS, WHITESPACE
from app.core.schema import DecimalSeparator
from app.core.values import ROUND_TRIP_NUMBER_PATTERN

MAX_EXACT_INTEGER = 1e15
MIN_EXPONENT_FORMAT_VALUE = 1e9  # Arrow formats larger floats with an exponent
PRECHECK_LENGTH = 32
MIN_LENGTH_FOR_PRECHECK = 10_000


def is_numeric_type(arrow_type: pa.DataType) -> bool:
    return bool(pa.types.is_floating(arrow_type) or pa.types.is_integer(arrow_type))


def is_list_type(arrow_type: pa.DataType) -> bool:
    return isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def combine_chunks(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Return `array` as one chunk, without a copy if it has only one."""
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def to_mask(booleans: pa.Array) -> BoolArray:
    """Convert an Arrow boolean array to numpy, with false for null."""
    mask: BoolArray = booleans.fill_null(False).to_numpy(zero_copy_only=False)
    return mask


def to_text(array: pa.Array) -> pa.Array:
    """Format any column as strings, with "" for null. A float keeps every bit, and an integer has no exponent."""
    array = combine_chunks(array)
    if isinstance(array, pa.StringArray) and not array.null_count:
        return array
    if is_list_type(array.type):
        return _format_lists(array)
    if not pa.types.is_floating(array.type):
        return array.cast(pa.string()).fill_null("")
    numbers = array.cast(pa.float64())
    text = numbers.cast(pa.string())
    magnitudes = pc.abs(numbers)
    is_large = pc.and_(pc.greater_equal(magnitudes, MIN_EXPONENT_FORMAT_VALUE), pc.less(magnitudes, MAX_EXACT_INTEGER))
    if pc.any(is_large).as_py():
        is_large_integer = pc.and_(is_large, pc.equal(pc.floor(magnitudes), magnitudes))
        integers = pc.if_else(is_large_integer, numbers, 0).cast(pa.int64())
        text = pc.if_else(is_large_integer, integers.cast(pa.string()), text)
    return text.fill_null("")


def _format_lists(lists: pa.Array) -> pa.Array:
    offsets = np.append(0, np.cumsum(pc.list_value_length(lists).fill_null(0))).astype(np.int32)
    elements = pa.ListArray.from_arrays(offsets, to_text(pc.list_flatten(lists)), mask=lists.is_null())
    return pc.binary_join_element_wise("[", pc.binary_join(elements, ", "), "]", "").fill_null("")


def get_string_data(cells: pa.Array) -> pa.Buffer:
    """Return the concatenated bytes of string `cells`, without a copy."""
    _, offset_buffer, data_buffer = cells.buffers()
    offsets = np.frombuffer(offset_buffer, np.int32, cells.offset + len(cells) + 1)
    return data_buffer[offsets[cells.offset] : offsets[-1]] if data_buffer else pa.py_buffer(b"")


def contains_pattern(cells: pa.Array, pattern: str) -> bool:
    """Search the concatenation of string `cells` for the RE2 `pattern`, which is faster than searching each cell."""
    data = get_string_data(cells)
    offsets = pa.py_buffer(np.array([0, data.size], np.int32))
    return bool(pc.match_substring_regex(pa.StringArray.from_buffers(1, offsets, data), pattern)[0].as_py())


def trim_text(array: pa.Array) -> pa.Array:
    """Format any column as strings without surrounding whitespace."""
    return pc.utf8_trim(to_text(array), WHITESPACE)


def replace_null_tokens(cells: pa.Array) -> pa.Array:
    """Trim string `cells`, and replace the tokens for a missing number or date with null."""
    trimmed = trim_text(cells)
    return pc.if_else(pc.is_in(trimmed, pa.array(NUMERIC_NULL_TOKENS)), None, trimmed)


def is_round_trip_safe(cells: pa.Array) -> bool:
    """Return whether every cell is empty, or a number that reads back as written after conversion to float64."""
    return all(
        pc.all(pc.match_substring_regex(to_text(checked), ROUND_TRIP_NUMBER_PATTERN.pattern)).as_py()
        for checked in (cells[:PRECHECK_LENGTH], cells)
    )


def try_cast(array: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
    """Cast `array`, or return None if any value is invalid for `arrow_type`."""
    try:
        if len(array) >= MIN_LENGTH_FOR_PRECHECK:
            array[:PRECHECK_LENGTH].cast(arrow_type)  # Arrow formats an error for every invalid value, which is slow
        return array.cast(arrow_type)
    except pa.ArrowInvalid:
        return None


def try_cast_cells(cells: pa.Array, arrow_type: pa.DataType) -> pa.Array | None:
    """Cast string `cells`, with null for a null token. Return None if any other value is invalid."""
    values = try_cast(cells, arrow_type)
    return try_cast(replace_null_tokens(cells), arrow_type) if values is None else values


def try_cast_numeric(cells: pa.Array, decimal: DecimalSeparator | None) -> pa.Array | None:
    """Convert `cells` to numbers with null for a missing value, if all are plain and at most `MAX_MAGNITUDE`."""
    if pa.types.is_integer(cells.type):
        return cells
    numbers = cells
    if not pa.types.is_floating(cells.type):
        cells = to_text(cells)
        if decimal == ",":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            cells = pc.replace_substring(cells, ",", ".")
        if (numbers := try_cast_cells(cells, pa.float64())) is None:
            return None
    values = numbers.to_numpy(zero_copy_only=False)
    if is_within_magnitude(values):
        return numbers
    if (np.abs(values) > np.float64(MAX_MAGNITUDE)).any():
        return None
    return pa.array(values, from_pandas=True)


def is_within_magnitude(values: np.ndarray) -> bool:
    """Return whether no element of `values` is NaN or exceeds `MAX_MAGNITUDE`."""
    return float(values.min(initial=0)) >= -MAX_MAGNITUDE and float(values.max(initial=0)) <= MAX_MAGNITUDE


def to_float(numbers: pa.Array) -> pa.Array:
    """Convert integers to float64, and return floats as they are."""
    return numbers.cast(pa.float64(), safe=False) if pa.types.is_integer(numbers.type) else numbers


def downcast_numbers(numbers: pa.Array) -> pa.Array:
    """Return `numbers` as float32 if that is lossless, and otherwise as float64. uint16 is smaller, and is kept."""
    if numbers.type in (pa.uint16(), pa.float32()):
        return numbers
    numbers = to_float(numbers)
    values = numbers.to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):
        for checked in (values[:PRECHECK_LENGTH], values):
            if not ((checked.astype(np.float32) == checked) | np.isnan(checked)).all():
                return numbers
    return numbers.cast(pa.float32())


def concatenate_numbers(chunks: Sequence[pa.Array]) -> pa.Array:
    """Concatenate results of `downcast_numbers` into one float array."""
    chunk_types = {chunk.type for chunk in chunks}
    float_type = pa.float64() if pa.float64() in chunk_types else pa.float32()
    if len(chunk_types) > 1:
        chunks = [chunk.cast(float_type) for chunk in chunks]
    return pa.concat_arrays(chunks).cast(float_type)
