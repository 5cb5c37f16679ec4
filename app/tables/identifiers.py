"""Recognizes identifier columns. In a table that is sorted by class, an identifier leaks the label."""

import re

import numpy as np

from app.core.arrays import Float64Array
from app.tables.arrays import try_cast_numeric
from app.tables.column_names import is_identifier_name, is_possible_key_name
from app.tables.raw_column import MIN_ROWS_FOR_CARDINALITY, RawColumn

MIN_ROWS_FOR_NAMED_KEY = 8
MIN_ROWS_FOR_SHUFFLED_INDEX = 100
MIN_SERIAL_NUMBER = 1000
MAX_SERIAL_RANGE_PER_ROW = 2
PLAUSIBLE_YEARS = range(1500, 2101)
PRECHECK_ROWS = 64

_FRACTION_PATTERN = re.compile(r"-?\d*[.,]\d*[1-9]\d*")


def is_named_identifier(name: str, first_cells: list[str]) -> bool:
    """Return whether a column is named like an identifier, unless it starts with fractions (an inner diameter)."""
    return is_identifier_name(name) and not all(map(_FRACTION_PATTERN.fullmatch, first_cells[:5]))


def describe_integer_key(raw: RawColumn) -> str | None:
    """Return why `raw` is a unique integer key, or None if it may be a measurement."""
    row_count = len(raw.values)
    if raw.is_list or row_count < MIN_ROWS_FOR_NAMED_KEY or _get_unique_integers(raw, PRECHECK_ROWS) is None:
        return None
    values = _get_unique_integers(raw, row_count)
    if values is None:
        return None
    if is_possible_key_name(raw.name):
        return "it is named like a key, and its values are unique integers"
    if row_count < MIN_ROWS_FOR_CARDINALITY:
        return None
    minimum = int(values.min())
    maximum = int(values.max())
    if minimum in (0, 1) and maximum - minimum == row_count - 1:
        return (
            "it counts the rows" if row_count >= MIN_ROWS_FOR_SHUFFLED_INDEX or (np.diff(values) == 1).all() else None
        )
    # Measurements this dense would have duplicates.
    is_dense = maximum - minimum < MAX_SERIAL_RANGE_PER_ROW * row_count
    are_years = minimum in PLAUSIBLE_YEARS and maximum in PLAUSIBLE_YEARS
    if is_dense and minimum >= MIN_SERIAL_NUMBER and not are_years:
        return "its values are serial numbers"
    return None


def _get_unique_integers(raw: RawColumn, row_count: int) -> Float64Array | None:
    """Return the first `row_count` values if they are distinct integers."""
    numbers = try_cast_numeric(raw.values[:row_count], None)
    if numbers is None or numbers.null_count:
        return None
    values: Float64Array = numbers.to_numpy()
    is_unique = (np.floor(values) == values).all() and np.diff(np.sort(values)).all()
    return values if is_unique else None
