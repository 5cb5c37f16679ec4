"""Finds rows of totals, subtotals and averages.

A keyword is not sufficient, because "Total" or "average" may be a class. The row's numbers must also be the sums or the
means of other rows.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from itertools import islice

import numpy as np
import pyarrow.compute as pc

from app.core.arrays import Float64Array
from app.core.number_parsing import is_number
from app.core.scalars import normalize_name
from app.core.schema import Column, DecimalSeparator
from app.tables.arrays import contains_pattern, to_mask, trim_text
from app.tables.column_parsing import parse_column
from app.tables.raw_column import RawColumn

MAX_CHECKED_COLUMNS = 12
MAX_RANGE_STARTS = 64  # how many earlier summary rows may precede the range that a summary row covers
MIN_AVERAGED_VALUES = 3
RELATIVE_TOLERANCE = 1e-3  # a sum of rounded fractions differs from the rounded sum

_WORDS = (
    "(?:grand |sub-? ?|sous-)?tota(?:ls?|le|al|ux)|sum|summe|zwischensumme|gesamt|gesamtergebnis|ergebnis|suma|razem"
    "|average|avg|mean|mittelwert|итого?|всего"
)
_CJK_WORDS = "合计|合計|总计|總計|総計|小计|小計|汇总|集計|平均|합계|소계"
_KEYWORD_PATTERN = re.compile(rf"(?:{_WORDS}|{_CJK_WORDS}):?")
_MAX_CONTEXT = ".{0,60}"
_SUMMARY_CELL_PATTERN = (
    rf"(?i)^\PL*(?:{_WORDS})(?:\PL{_MAX_CONTEXT})?$|^{_MAX_CONTEXT}(?:\PL(?:{_WORDS})|{_CJK_WORDS})\PL*$"
)


def is_summary_keyword(cell: str) -> bool:
    """Return whether `cell` is only a word such as "Total"."""
    return _KEYWORD_PATTERN.fullmatch(normalize_name(cell)) is not None


def find_summary_rows(columns: Sequence[RawColumn], decimal: DecimalSeparator | None) -> list[int]:
    """Return the ascending indices of the rows of `columns` that summarize other rows."""
    rows_by_text = _find_candidates(columns)
    if not rows_by_text:
        return []
    numeric_columns = (column for column in reversed(columns) if _is_numeric(column))
    numbers = [_parse_numbers(column, decimal) for column in islice(numeric_columns, MAX_CHECKED_COLUMNS)]
    if not numbers:
        return []
    matrix = np.column_stack(numbers)
    groups = list(rows_by_text.values())
    verified = _verify_groups(groups, matrix)
    if len(verified) < len(groups):
        # A repeated text that failed is a category, so its rows belong in the sums that the others are checked against.
        verified = _verify_groups(verified + [rows for rows in groups if len(rows) == 1], matrix)
    return sorted({row for rows in verified for row in rows})


def _find_candidates(columns: Sequence[RawColumn]) -> dict[tuple[str, str], list[int]]:
    """Return the row indices for each column name and cell text that has a keyword."""
    rows_by_text = defaultdict(list)
    for column in columns:
        if column.is_text and contains_pattern(column.values, f"(?i){_WORDS}|{_CJK_WORDS}"):
            rows = np.flatnonzero(to_mask(pc.match_substring_regex(column.values, _SUMMARY_CELL_PATTERN)))
            for row, text in zip(rows.tolist(), trim_text(column.values.take(rows)).to_pylist(), strict=True):
                rows_by_text[column.name, text].append(row)
    return rows_by_text


def _is_numeric(column: RawColumn) -> bool:
    return column.is_numeric or (column.is_text and column.get_fraction(is_number) > 0.5)


def _parse_numbers(column: RawColumn, decimal: DecimalSeparator | None) -> Float64Array:
    numbers = parse_column(column.values, Column(column.name, "feature", "number", decimal=decimal or ".")).values
    return np.asarray(numbers.to_numpy(zero_copy_only=False), np.float64)


def _verify_groups(groups: list[list[int]], matrix: Float64Array) -> list[list[int]]:
    """Return the groups of candidate rows in which every row is a summary.

    Args:
        matrix: Shape (row_count, numeric_column_count), with NaN for a missing number.
    """
    candidates = np.unique([row for rows in groups for row in rows]).astype(np.int64)
    is_data = ~np.isnan(matrix)
    is_data[candidates] = False
    # The sums and the counts of the data before each candidate, with the start and the end of the table around them.
    zeros = np.zeros((1, matrix.shape[1]))
    boundaries = np.append(candidates, len(matrix) - 1)
    sums = np.vstack([zeros, np.cumsum(np.where(is_data, matrix, 0), axis=0)[boundaries]])
    counts = np.vstack([zeros, np.cumsum(is_data, axis=0)[boundaries]])

    def count_summarized_rows(row: int) -> int:
        position = int(np.searchsorted(candidates, row)) + 1
        # A range starts at the top or at an earlier candidate. For a total above its data, it ends below.
        others = [0, *range(max(1, position - MAX_RANGE_STARTS), position), position + 1, len(sums) - 1]
        direction = np.sign(position - np.array(others))[:, None]
        range_counts = np.abs(counts[position] - counts[others])
        is_match = _match_ranges(matrix[row], direction * (sums[position] - sums[others]), range_counts)
        return int(range_counts[is_match].max(initial=0))

    verified = [rows for rows in groups if all(map(count_summarized_rows, rows))]
    # A row that only equals its neighbor is no evidence.
    return verified if any(count_summarized_rows(row) > 1 for rows in verified for row in rows) else []


def _match_ranges(values: Float64Array, sums: Float64Array, counts: Float64Array) -> np.ndarray:
    """Return, for each range, whether `values` are its sums or its means.

    Args:
        values: Shape (column_count,).
        sums: Shape (range_count, column_count), like `counts`.
    """
    is_present = ~np.isnan(values) & (values != 0)
    present_count = int(is_present.sum())
    exponents = np.array(
        [Decimal(repr(value)).normalize().as_tuple().exponent for value in np.nan_to_num(values).tolist()]
    )
    rounding_error = np.where(exponents < 0, 0.5 * 10.0 ** np.minimum(exponents, 0), 0)
    tolerance = np.where(exponents < 0, RELATIVE_TOLERANCE, 1e-9) * np.abs(values)
    is_sum = is_present & (np.abs(sums - values) <= tolerance)
    is_mean = is_present & (counts > 1) & (np.abs(sums / np.maximum(counts, 1) - values) <= rounding_error + 1e-9)
    # Some columns of a total are rates or means, so half of the columns suffice. A mean is easily matched by chance.
    is_total = 2 * is_sum.sum(axis=1) >= max(present_count, 1)
    is_average = (is_mean.sum(axis=1) == present_count) & ((counts * is_mean).sum(axis=1) >= MIN_AVERAGED_VALUES)
    return np.asarray(is_total | is_average)
