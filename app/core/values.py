"""Converts single values, from JSON or from a cell, to the type of their column."""

import re
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa

from app.core.arrays import Float64Array
from app.core.date_parsing import is_date, parse_date, parse_serial_date
from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.number_parsing import (
    PERCENT_UNIT,
    PLAIN_NUMBER_PATTERN,
    convert_percent_to_fraction,
    get_unit_key,
    is_number_format,
    parse_number,
    split_quantity,
)
from app.core.scalars import (
    MAX_MAGNITUDE,
    NULL_TOKENS,
    NUMERIC_NULL_TOKENS,
    WHITESPACE,
    format_scalar,
    normalize_text,
)
from app.core.schema import Column

PLAIN_INTEGER_PATTERN = re.compile(r"0|-?[1-9][0-9]{0,14}")
# Empty text, or a number that survives conversion to float64: it has no leading zero and few enough digits.
ROUND_TRIP_NUMBER_PATTERN = re.compile(r"^(-?(0|[1-9][0-9]{0,14})(\.[0-9]{1,20})?|-?[1-9](\.[0-9]+)?e[+-][0-9]{1,2})?$")
_TRAILING_POINT_PATTERN = re.compile(r"^(-?\d+)\.0*$|(?<=\w\w)\.$")
_SURROGATE_PATTERN = re.compile("[\ud800-\udfff]")
_VECTOR_ELEMENT_TYPES = frozenset({int, float, type(None)})


def get_arrow_type(column: Column) -> pa.DataType:
    """Return the Arrow type of `column` in `Table.data`, where float32 may replace float64 if that is lossless."""
    if column.type == "vector":
        return pa.list_(pa.float64(), column.vector_length)
    return pa.float64() if column.type in ("number", "date") else pa.string()


def get_category_key(text: str, column: Column) -> str:
    """Return the form in which two spellings of one category of `column` are equal."""
    key = normalize_text(text)
    if "." in key:
        key = _TRAILING_POINT_PATTERN.sub(r"\1", key)
    folded_key = key.casefold()
    return key if column.case_sensitive and folded_key not in ("true", "false") else folded_key


def is_null_category(text: str, column: Column) -> bool:
    """Return whether the trimmed `text` is a missing value in a category or class label column."""
    if column.role == "label":
        return not text or text in column.label_null_tokens
    return text in NULL_TOKENS and text not in column.literal_tokens


def requires_plain_numbers(column: Column) -> bool:
    """Return whether `column` is an ignored column that stores numbers only because they read back as written."""
    return column.role == "ignored" and column.decimal is None and not column.unit


def parse_value(value: object, column: Column) -> float | str | Float64Array | None:
    """Convert a JSON value or the text of a cell to the type of `column`.

    Returns:
        None if the value is missing. A vector has shape (column.vector_length,).

    Raises:
        InvalidInputError: With code `bad_value`, if the value does not fit the column.
    """
    if value is None:
        return None
    if column.type in ("category", "text"):
        return _parse_string(value, column)
    if isinstance(value, str):
        value = value.strip(WHITESPACE)
        if value in NUMERIC_NULL_TOKENS:
            return None
    if column.type == "number":
        return _parse_number(value, column)
    if column.type == "date":
        return _parse_date(value, column)
    return _parse_vector(value, column)


def make_value_error(value: object, column: Column, reason: str, **location: str) -> InvalidInputError:
    """Return the `bad_value` error "Column ... has `value`, `reason`."."""
    message = f"Column {format_value(column.name)} has {format_value(value)}, {reason}."
    return InvalidInputError("bad_value", message, column=column.name, **location)


def make_ambiguous_number_error(text: str, column: Column) -> InvalidInputError:
    """Return the error for a number such as 1,234 whose separator is undetermined."""
    reason = "whose separator could be for decimals or thousands. Set 'decimal' to '.' or ','"
    return make_value_error(text, column, reason, field="decimal")


def _parse_string(value: object, column: Column) -> str | None:
    is_ignored_vector = column.role == "ignored" and _is_vector(value)
    is_non_finite = isinstance(value, float) and not abs(value) <= MAX_MAGNITUDE
    if is_non_finite or (isinstance(value, list | dict) and not is_ignored_vector):
        raise make_value_error(value, column, "which is not a string or a finite number")
    text = format_scalar(value)
    if not text.isascii() and _SURROGATE_PATTERN.search(text):
        raise make_value_error(value, column, "which is not valid Unicode text")
    if column.type == "text":
        return text or None
    text = text.strip(WHITESPACE)
    return None if is_null_category(text, column) else text


def _parse_number(value: object, column: Column) -> float:
    number = _parse_number_text(value, column) if isinstance(value, str) else value
    if isinstance(number, bool) or not isinstance(number, int | float) or number != number:
        reason = "which is not a number. Correct it, or leave it empty (null) if it is missing"
        raise make_value_error(value, column, reason)
    if abs(number) > MAX_MAGNITUDE:
        raise make_value_error(value, column, "which is too large. A number must be finite and at most 1e150 in size")
    if column.role == "ignored" and float(number) != number:
        raise make_value_error(value, column, "which has too many digits to store as a number. Shorten it, or omit it")
    return float(number)


def _parse_number_text(text: str, column: Column) -> float | None:
    if requires_plain_numbers(column) and not ROUND_TRIP_NUMBER_PATTERN.match(text):
        raise make_value_error(text, column, "but holds plain numbers. Give one, or omit the value")
    if column.decimal != "," and PLAIN_NUMBER_PATTERN.fullmatch(text):
        return float(text)
    quantity = split_quantity(text)
    if parse_number(quantity.number, ".") is None:
        return None
    if not column.unit and not is_number_format(quantity.unit):
        return None
    if column.unit and quantity.unit and get_unit_key(quantity.unit) != get_unit_key(column.unit):
        raise make_value_error(text, column, f"but its unit is {format_value(column.unit)}. Convert the value")
    number = parse_number(quantity.number, column.decimal)
    if number is None:
        raise make_ambiguous_number_error(text, column)
    if quantity.unit == PERCENT_UNIT and column.percent_as_fraction:
        return convert_percent_to_fraction(number)
    return number


def _parse_date(value: object, column: Column) -> float:
    if isinstance(value, str):
        seconds = parse_date(value, column.date_order)
        if seconds is None:
            seconds = parse_serial_date(value)
        if seconds is not None:
            return seconds
        if is_date(value):
            reason = "whose order of day and month is ambiguous. Set 'date_order' to dmy or mdy, or use YYYY-MM-DD"
            raise make_value_error(value, column, reason, field="date_order")
    raise make_value_error(value, column, "which is not a date. Write it like 2024-01-31")


def split_vector_text(text: str) -> list[float] | None:
    """Parse "[0.1, 0.2]", or NumPy's "[0.1 0.2]". Return None for any other text."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    try:
        return [float(element) for element in text[1:-1].split("," if ", " in text or " " not in text else None)]
    except ValueError:
        return None


def _parse_vector(value: object, column: Column) -> Float64Array | None:
    if value in ([], "[]"):
        return None
    expected = f"a list of {column.vector_length} numbers"
    try:
        elements = msgspec.convert(split_vector_text(value) if isinstance(value, str) else value, list[float])
    except msgspec.ValidationError:
        raise make_value_error(value, column, f"which is not {expected}") from None
    if len(elements) != column.vector_length:
        raise make_value_error(value, column, f"which has length {len(elements)}, but must be {expected}")
    vector = np.array(elements, np.float64)
    if not (np.abs(vector) <= MAX_MAGNITUDE).all():
        raise make_value_error(value, column, "but each number must be finite and at most 1e150 in size")
    return vector


def _is_vector(value: object) -> bool:
    return isinstance(value, list) and bool(value) and _VECTOR_ELEMENT_TYPES.issuperset(map(type, value))


def flatten_record(
    record: Mapping[str, object], known_names: Collection[str], *, keep_vectors: bool = False
) -> dict[str, Any]:
    """Flatten nested objects and lists into keys such as `size.width` and `tags.0`.

    Args:
        record: A JSON object.
        known_names: A model's column names. The value of a known column, such as a vector, is not flattened, and a
            null in place of an object or list is a null for each known column inside it.
        keep_vectors: Whether to keep any list of numbers whole, unless its elements are known columns.
    """
    flattened: dict[str, Any] = {}
    stack = list(record.items())[::-1]
    while stack:
        name, value = stack.pop()
        if name in known_names:
            flattened[name] = value
        elif value is None:
            nested_names = [known_name for known_name in known_names if known_name.startswith(f"{name}.")]
            flattened |= dict.fromkeys(nested_names or [name])
        elif not isinstance(value, dict | list) or (
            keep_vectors and f"{name}.0" not in known_names and _is_vector(value)
        ):
            flattened[name] = value
        else:
            children = value.items() if isinstance(value, dict) else enumerate(value)
            stack += [(f"{name}.{key}", child) for key, child in children][::-1]
    return flattened
