"""The interface of every file format: untyped cells that can be read in blocks, any number of times."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from app.core.arrays import Int64Array
from app.core.errors import InvalidInputError
from app.core.number_parsing import AMBIGUOUS_NUMBER_PATTERN, is_number
from app.core.scalars import WHITESPACE, format_scalar
from app.core.schema import ColumnType, DecimalSeparator, Diagnostic
from app.tables.limits import ReadLimits
from app.tables.options import ReadOptions

HEAD_ROW_COUNT = 200
CELLS_PER_BLOCK = 1_000_000

type SourceMetadata = dict[str, str | bool | None]


@dataclass(frozen=True)
class ReadRequest:
    """The arguments for opening a file.

    Attributes:
        expected_names: The column names of the model that the rows are for. Empty for an upload.
    """

    options: ReadOptions
    limits: ReadLimits
    expected_names: frozenset[str] = frozenset()


class Row(NamedTuple):
    line_number: int
    cells: list[str]

    @property
    def trimmed_length(self) -> int:
        """The number of cells up to the last non-empty one."""
        return next((length for length in range(len(self.cells), 0, -1) if self.cells[length - 1].strip(WHITESPACE)), 0)

    @property
    def non_empty_cells(self) -> list[str]:
        return [text for cell in self.cells if (text := cell.strip(WHITESPACE))]


@dataclass(frozen=True)
class Block:
    """Consecutive rows, by column.

    Attributes:
        columns: Strings without nulls; or numbers or lists of numbers, if the format or the `ReadPlan` types them.
        line_numbers: Shape (row_count,).
        errors_by_line: The message for each malformed line.
    """

    columns: list[pa.Array]
    line_numbers: Int64Array
    errors_by_line: dict[int, str] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.line_numbers)

    def take(self, rows: Int64Array | slice) -> Block:
        if isinstance(rows, slice) and rows.indices(len(self)) == (0, len(self), 1):
            return self
        columns = [column[rows] if isinstance(rows, slice) else column.take(rows) for column in self.columns]
        return Block(columns, self.line_numbers[rows], self.errors_by_line)


@dataclass(frozen=True)
class ReadPlan:
    """The part of a raw table to read.

    Attributes:
        numeric_indices: Columns that may be returned as numbers, which is faster than parsing them later.
        try_small_integers: Whether those columns probably fit uint16.
    """

    first_line_number: int
    column_count: int
    numeric_indices: Collection[int] = ()
    decimal: DecimalSeparator | None = None
    try_small_integers: bool = False


@dataclass(frozen=True)
class RawTable:
    """An open file.

    Attributes:
        head: The first `HEAD_ROW_COUNT` rows, as text.
        names: The column names, if the format declares them.
        row_label: What messages call a row of this format.
        declared_types: The column types that the format declares, by column index.
        uncached_formula_lines: The lines of formulas without a stored result, by column index.
    """

    source: SourceMetadata
    head: list[Row]
    read_blocks: Callable[[ReadPlan], Iterator[Block]]
    names: list[str] | None = None
    row_label: str = "line"
    notes: tuple[Diagnostic, ...] = ()
    declared_types: Mapping[int, ColumnType] = field(default_factory=dict)
    uncached_formula_lines: Mapping[int, list[int]] = field(default_factory=dict)


def build_blocks(rows: list[Row], plan: ReadPlan, errors_by_line: Mapping[int, str] | None = None) -> Iterator[Block]:
    """Transpose the `rows` that `plan` covers into blocks."""
    rows = [
        row
        for row in rows
        if row.line_number >= plan.first_line_number and (len(row.cells) >= plan.column_count or row.trimmed_length)
    ]
    rows_per_block = max(1, CELLS_PER_BLOCK // plan.column_count)
    for start in range(0, len(rows), rows_per_block):
        yield _build_block(rows[start : start + rows_per_block], plan.column_count, dict(errors_by_line or {}))


def _build_block(rows: list[Row], column_count: int, errors_by_line: dict[int, str]) -> Block:
    """A ragged row gets an error, and is padded or joined to `column_count` cells so that it can still be echoed."""
    resized_rows = []
    for row in rows:
        cells = row.cells
        if len(cells) != column_count:
            if len(cells) < column_count or row.trimmed_length > column_count:
                message = (
                    f"The number of cells is {len(cells)}, but the table has {column_count} columns. "
                    "Look for a missing or extra separator."
                )
                errors_by_line.setdefault(row.line_number, message)
            last_cell = ",".join(cells[column_count - 1 : row.trimmed_length])
            cells = [*cells[: column_count - 1], last_cell, *[""] * column_count][:column_count]
        resized_rows.append(cells)
    columns = [pa.array(column, pa.string()) for column in zip(*resized_rows, strict=True)]
    return Block(columns, np.array([row.line_number for row in rows], np.int64), errors_by_line)


def build_raw_table(
    typed_rows: list[tuple[int, list[Any]]], source: SourceMetadata, options: ReadOptions, **attributes: Any
) -> RawTable:
    """Build a raw table from Python values.

    Args:
        typed_rows: The line number and the values of each row.
        attributes: Further attributes of the `RawTable`.
    """
    has_commas = options.decimal == "," or any(
        isinstance(cell, str) and "," in cell and is_number(cell) for _, cells in typed_rows for cell in cells
    )
    format_cell = _format_unambiguous if has_commas else format_scalar
    rows = [Row(line_number, list(map(format_cell, cells))) for line_number, cells in typed_rows]
    return RawTable(source, rows[:HEAD_ROW_COUNT], partial(build_blocks, rows), **attributes)


def _format_unambiguous(value: object) -> str:
    """Format the float 1.234 as 1.2340, so that it is not parsed as 1234 beside text such as 1,5."""
    text = format_scalar(value)
    return text + "0" if isinstance(value, float) and AMBIGUOUS_NUMBER_PATTERN.fullmatch(text) else text


def locate_error(error: InvalidInputError, row_label: str, line_number: int) -> InvalidInputError:
    """Return `error` with a prefix such as "Line 7", and with `line` in its location."""
    return error.with_location(f"{row_label.title()} {line_number}", line=int(line_number))
