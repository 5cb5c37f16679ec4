"""Converts a whole column to its type. Arrow parses regular values, and `parse_value` parses the others."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.date_parsing import MAX_DATE_SECONDS, MIN_DATE_SECONDS
from app.core.errors import InvalidInputError
from app.core.schema import Column, Schema
from app.core.values import (
    PLAIN_INTEGER_PATTERN,
    get_arrow_type,
    get_category_key,
    make_value_error,
    parse_value,
    requires_plain_numbers,
)
from app.tables.arrays import (
    downcast_numbers,
    is_list_type,
    is_round_trip_safe,
    is_within_magnitude,
    replace_null_tokens,
    to_float,
    to_mask,
    to_text,
    try_cast,
    try_cast_cells,
    try_cast_numeric,
)

MICROSECONDS_PER_SECOND = 1e6
MAX_EXACT_SECONDS = 2**53 / MICROSECONDS_PER_SECOND  # float64 rounds a larger count of microseconds

type ValueParser = Callable[[object, Column], object]


class ParsedColumn(NamedTuple):
    """`values` is null where a cell is missing or invalid. `errors` is keyed by row index."""

    values: pa.Array
    errors: dict[int, InvalidInputError]


def parse_column(cells: pa.Array, column: Column) -> ParsedColumn:
    """Convert an array of strings, numbers or lists of numbers to the type of `column`."""
    values = _try_vectorized_parse(cells, column)
    return parse_distinct_values(cells, column, parse_value) if values is None else ParsedColumn(values, {})


def parse_distinct_values(cells: pa.Array, column: Column, parse: ValueParser) -> ParsedColumn:
    """Call `parse` once on the text of each distinct cell."""
    encoded = to_text(cells).dictionary_encode()
    values = []
    error_by_code = {}
    for code, text in enumerate(encoded.dictionary.to_pylist()):
        try:
            values.append(parse(text, column))
        except InvalidInputError as error:
            values.append(None)
            error_by_code[code] = error.with_traceback(None)
    errors = {}
    if error_by_code:
        codes = encoded.indices.to_numpy()
        errors = {
            row: error_by_code[codes[row]] for row in np.flatnonzero(np.isin(codes, list(error_by_code))).tolist()
        }
    return ParsedColumn(pa.array(values, get_arrow_type(column)).take(encoded.indices), errors)


def get_value_parser(column: Column, schema: Schema) -> ValueParser:
    """Return the function that parses a value that is added to `column` of `schema`."""
    return _parse_integer_label if column.role == "label" and schema.integer_labels else parse_value


def _parse_integer_label(value: object, column: Column) -> str | None:
    label = parse_value(value, column)
    if label is None:
        return None
    key = get_category_key(str(label), column)
    if not PLAIN_INTEGER_PATTERN.fullmatch(key):
        reason = "but this model's labels are whole numbers. Give one, or upload the table again"
        raise make_value_error(value, column, reason)
    return key


def _try_vectorized_parse(cells: pa.Array, column: Column) -> pa.Array | None:
    if column.type == "text":
        text = to_text(cells)
        return pc.if_else(pc.equal(text, ""), None, text)
    if column.type == "vector":
        return _try_parse_vectors(cells, column.vector_length)
    if column.type == "date":
        return _try_parse_iso_dates(to_text(cells))
    if column.type == "category" or (requires_plain_numbers(column) and not is_round_trip_safe(cells)):
        return None
    numbers = try_cast_numeric(cells, column.decimal)
    return None if numbers is None else to_float(numbers)


def _try_parse_iso_dates(cells: pa.Array) -> pa.Array | None:
    for time_zone in (None, "UTC"):
        if (timestamps := try_cast_cells(cells, pa.timestamp("us", time_zone))) is not None:
            seconds = pc.divide(to_float(timestamps.cast(pa.int64())), MICROSECONDS_PER_SECOND)
            is_out_of_range = pc.or_(pc.less(seconds, MIN_DATE_SECONDS), pc.greater(seconds, MAX_DATE_SECONDS))
            is_inexact = pc.and_(
                pc.greater(pc.abs(seconds), MAX_EXACT_SECONDS), pc.not_equal(pc.floor(seconds), seconds)
            )
            return None if pc.any(pc.or_(is_out_of_range, is_inexact)).as_py() else seconds
    return None


def _try_parse_vectors(cells: pa.Array, vector_length: int) -> pa.Array | None:
    lists = cells if is_list_type(cells.type) else _try_split_vector_text(to_text(cells))
    if lists is None:
        return None
    lengths = pc.list_value_length(lists).fill_null(0)
    is_present = to_mask(pc.greater(lengths, 0))
    if not np.array_equal(is_present, to_mask(pc.equal(lengths, vector_length))):
        return None
    elements = pc.list_flatten(lists)
    if pa.types.is_string(elements.type):
        elements = try_cast(pc.ascii_trim_whitespace(elements), pa.float64())
    if elements is None or not is_within_magnitude(elements.to_numpy(zero_copy_only=False)):
        return None
    vectors = pa.FixedSizeListArray.from_arrays(downcast_numbers(to_float(elements)), vector_length)
    return vectors if is_present.all() else vectors.take(pa.array(np.cumsum(is_present) - 1, mask=~is_present))


def _try_split_vector_text(cells: pa.Array) -> pa.Array | None:
    cells = replace_null_tokens(cells)
    if not pc.all(pc.and_(pc.starts_with(cells, "["), pc.ends_with(cells, "]"))).as_py():
        return None
    contents = pc.ascii_trim_whitespace(pc.utf8_slice_codeunits(cells, 1, -1))
    has_commas = pc.any(pc.match_substring(contents, ",")).as_py()
    split = partial(pc.split_pattern, pattern=",") if has_commas else pc.ascii_split_whitespace
    return split(contents)
