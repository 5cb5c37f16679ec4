"""Finds the column names, and the first data row, among the first rows of a file."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from itertools import pairwise
from typing import NamedTuple

from app.core.date_parsing import is_date
from app.core.number_parsing import TIME_UNIT, is_number, parse_magnitude, split_quantity
from app.core.scalars import NUMERIC_NULL_TOKENS, WHITESPACE, normalize_name
from app.tables.raw_table import Row

LABEL_NAMES = ("label", "class", "target")
YEARS = range(1900, 2100)
MAX_PREAMBLE_ROWS = 60
MAX_EXPECTED_HEADER_OFFSET = 10
TYPE_SAMPLE_ROWS = 12
MIN_ROWS_FOR_TEXT_HEADER = 20  # with fewer, it is no evidence of a header that the first row's values never recur

_UNIT_PATTERN = re.compile(r"|-|\(.*\)|\[.*\]")


def is_typed_value(cell: str) -> bool:
    """Return whether `cell` is a number, a date or a time."""
    return is_number(cell) or is_date(cell) or (":" in cell and split_quantity(cell).unit == TIME_UNIT)


class Header(NamedTuple):
    """The rows from `start` to `data_start` are the header. `names` is None if there is no header."""

    names: list[str] | None
    start: int
    data_start: int


class _Signals(NamedTuple):
    header_count: int  # words in numeric columns
    data_count: int  # typed values in numeric columns, and recurring values in text columns


class HeaderDetector:
    """Classifies rows by comparing them with the second half of `rows`, which is assumed to be data.

    Args:
        rows: The first non-empty rows of a file.

    Attributes:
        cell_count: The most common number of cells in a data row.
        column_count: That number without trailing columns that are always empty.
    """

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        data_rows = rows[len(rows) // 2 :]
        frequencies = Counter(len(row.cells) for row in data_rows)
        self.cell_count = max(frequencies, key=lambda count: (frequencies[count], count))
        data_rows = [row for row in data_rows if len(row.cells) == self.cell_count]
        self.column_count = max(row.trimmed_length for row in data_rows)
        self._median_value_count = sorted(len(row.non_empty_cells) for row in data_rows)[len(data_rows) // 2]
        self._numeric_indices = set()
        for index in range(self.column_count):
            cells = {row.cells[index].strip(WHITESPACE) for row in data_rows[:TYPE_SAMPLE_ROWS]} - NUMERIC_NULL_TOKENS
            if 2 * sum(map(is_typed_value, cells)) > len(cells):
                self._numeric_indices.add(index)
        distinct_rows = {tuple(row.cells) for row in rows}  # concatenated files repeat their header
        text_indices = [index for index in range(self.cell_count) if index not in self._numeric_indices]
        self._text_counts = Counter(
            (index, cells[index]) for cells in distinct_rows for index in text_indices if index < len(cells)
        )

    def find_header(self, has_header: bool | None, expected_names: Collection[str]) -> Header:
        """Locate the header.

        Args:
            has_header: The `header` option.
            expected_names: The normalized column names of the model that the rows are for, if any.
        """
        rows = self.rows[:MAX_PREAMBLE_ROWS]
        start = next((index for index, row in enumerate(rows) if not self._is_preamble_row(row)), 0)
        if has_header is False:
            return Header(None, start, start)
        index = self._find_expected_header(start, expected_names) if expected_names else None
        if index is None and (self._numeric_indices or not expected_names or len(self.rows) > MIN_ROWS_FOR_TEXT_HEADER):
            index = self._find_header_by_signals()
        if index is None and not has_header:
            return Header(None, start, start)
        index = start if index is None else index
        for upper in (index - 1, index):
            if 0 <= upper < len(self.rows) - 2 and (names := self._join_header_rows(*self.rows[upper : upper + 2])):
                return Header(names, upper, upper + 2)
        return Header(self.rows[index].cells, index, index + 1)

    def is_units_row(self, row: Row, names: list[str]) -> bool:
        """Return whether `row` is like `,cm,kg,`. A cell that is merged with the name above it counts as empty."""
        cells = ["" if cell == name else cell for cell, name in zip(row.cells, names, strict=False)]
        row = Row(row.line_number, cells)
        signals = self._count_signals(row)
        text_cells = (cell.strip(WHITESPACE) for index, cell in enumerate(cells) if index not in self._numeric_indices)
        has_units = signals.header_count > 0 or all(map(_UNIT_PATTERN.fullmatch, row.non_empty_cells))
        return has_units and not signals.data_count and all(map(_UNIT_PATTERN.fullmatch, text_cells))

    def _find_expected_header(self, start: int, expected_names: Collection[str]) -> int | None:
        cells = self.rows[start].non_empty_cells
        if len(set(map(normalize_name, cells)).intersection(expected_names)) == len(cells) > 1:
            return start  # even if the names are numbers
        match_counts = [
            sum(normalize_name(cell) in expected_names and not is_number(cell) for cell in set(row.cells))
            for row in self.rows[: start + MAX_EXPECTED_HEADER_OFFSET]
        ]
        best_count = max(match_counts)
        if best_count and 2 * best_count >= min(len(expected_names) - 1, self.column_count):
            return match_counts.index(best_count)
        return None

    def _find_header_by_signals(self) -> int | None:
        candidates = []
        for index, row in enumerate(self.rows[:MAX_PREAMBLE_ROWS]):
            if self._is_header_row(row, self.rows[min(index + 1, len(self.rows) - 1)]):
                candidates.append(index)
            elif self._is_data_row(row):
                break
        return max(candidates, key=lambda index: len(set(self.rows[index].non_empty_cells)), default=None)

    def _count_signals(self, row: Row) -> _Signals:
        header_count = 0
        data_count = 0
        for index, cell in enumerate(row.cells):
            text = cell.strip(WHITESPACE)
            if index not in self._numeric_indices:
                data_count += bool(text) and self._text_counts[index, cell] > 1
            elif is_typed_value(text):
                data_count += 1
            elif text not in NUMERIC_NULL_TOKENS:
                header_count += 1
        return _Signals(header_count, data_count)

    def _is_header_row(self, row: Row, next_row: Row) -> bool:
        # R omits the name of the first column, and writes the data directly below.
        precedes_data = len(next_row.cells) == self.cell_count
        precedes_data |= len(self.rows) < 5 and len(next_row.cells) == len(row.cells)
        min_cell_count = min(self.column_count, self.cell_count - 1 if precedes_data else self.cell_count)
        value_count = len(row.non_empty_cells)
        if len(row.cells) < min_cell_count or 2 * value_count < self._median_value_count:
            return False
        signals = self._count_signals(row)
        if signals.header_count >= max(signals.data_count, 1):
            return True
        if not self._numeric_indices and 4 * signals.data_count < value_count:
            return True
        words = [
            (index, cell) for index, cell in enumerate(row.cells) if cell.strip(WHITESPACE) and not is_typed_value(cell)
        ]
        unique_words = [cell for index, cell in words if self._text_counts[index, cell] < 2]
        if any(normalize_name(word) in (*LABEL_NAMES, "id") for word in unique_words):
            return True
        return (
            len(self.rows) > 4
            and len(unique_words) == len(words)
            and self._has_numeric_names(row, has_words=bool(words))
        )

    def _has_numeric_names(self, row: Row, *, has_words: bool) -> bool:
        """Columns may be named by ascending numbers: a data frame's 0, 1, 2, or years, or wavelengths."""
        texts = list(filter(is_number, row.non_empty_cells))
        numbers = [parse_magnitude(text) or 0 for text in texts]
        if len(numbers) < 2 or any(left >= right for left, right in pairwise(numbers)):
            return False
        if texts == [str(index) for index in range(len(texts))]:
            return len(numbers) > 5 or (len(row.cells) > 2 and any("." in cell for cell in self.rows[-1].cells))
        values = [
            value for other in self.rows[-4:] for text in other.non_empty_cells if (value := parse_magnitude(text))
        ]
        similar_count = sum(0.8 * numbers[0] < value < 1.2 * numbers[-1] for value in values)
        are_years = all(number in YEARS for number in numbers)
        return has_words and 4 * similar_count < len(values) and numbers[0] > 0 and (are_years or len(numbers) > 3)

    def _is_preamble_row(self, row: Row) -> bool:
        cells = row.non_empty_cells
        is_short = len(row.cells) < self.column_count or (len(cells) == 1 and self._median_value_count > 2)
        if not is_short or is_typed_value(cells[0]):
            return False
        return 2 * sum(map(is_typed_value, cells)) <= len(cells) and self._count_signals(row).data_count < 2

    def _is_data_row(self, row: Row) -> bool:
        signals = self._count_signals(row)
        is_full = len(row.cells) >= self.column_count and 4 * len(row.non_empty_cells) >= 3 * self._median_value_count
        return is_full and signals.data_count > signals.header_count

    def _join_header_rows(self, upper_row: Row, lower_row: Row) -> list[str] | None:
        """Return the names of a header whose upper row has groups that span columns, or None if it is not one."""
        upper, lower = (
            [cell.strip(WHITESPACE) for cell in [*row.cells, *[""] * self.column_count][: self.column_count]]
            for row in (upper_row, lower_row)
        )
        lower_counts = Counter(lower)
        if len(set(upper) - {""}) < 2 or (len(lower_counts) == len(lower) and "" not in lower):
            return None
        spanned = [index for index in range(1, len(upper)) if lower[index] and upper[index] in ("", upper[index - 1])]
        if not self._numeric_indices.intersection(spanned):
            return None
        if any(is_typed_value(cell) and parse_magnitude(cell) not in YEARS for cell in upper):
            return None
        if any(is_typed_value(cell) and lower_counts[cell] < 2 for cell in lower):
            return None
        names = []
        group = ""
        for upper_name, lower_name in zip(upper, lower, strict=True):
            group = upper_name or group
            names.append(
                f"{group} {lower_name}".strip()
                if lower_name and lower_counts[lower_name] > 1
                else lower_name or upper_name
            )
        return names if len(set(names)) == len(names) else None


def make_names_unique(cells: list[str]) -> list[str]:
    """Replace an empty name with c1, c2, ... by its position, and append _2, _3, ... to a repeated one."""
    written_names = [unicodedata.normalize("NFC", cell.strip(WHITESPACE)) for cell in cells]
    used_names = set(written_names)
    last_suffixes = Counter[str]()
    names = []
    for position, written_name in enumerate(written_names, 1):
        stem = written_name or f"c{position}"
        name = stem
        if not written_name or last_suffixes[stem]:
            while name in used_names:
                last_suffixes[stem] = max(last_suffixes[stem], 1) + 1
                name = f"{stem}_{last_suffixes[stem]}"
        last_suffixes[written_name] = max(last_suffixes[written_name], 1)
        used_names.add(name)
        names.append(name)
    return names
