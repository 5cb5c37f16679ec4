"""Reads the table inside a file: its names and data rows, without preamble, empty rows, repeated headers or footers."""

from collections.abc import Collection, Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.arrays import BoolArray, Int64Array
from app.core.errors import InvalidInputError
from app.core.messages import format_value, format_values
from app.core.number_parsing import is_number
from app.core.scalars import NUMERIC_NULL_TOKENS, WHITESPACE, format_scalar, normalize_name
from app.core.schema import DecimalSeparator, Diagnostic
from app.tables.arrays import to_mask, to_text, trim_text
from app.tables.formats import open_raw_table
from app.tables.header import HeaderDetector, is_typed_value, make_names_unique
from app.tables.limits import check_limit
from app.tables.raw_table import Block, ReadPlan, ReadRequest, Row, locate_error
from app.tables.summary_rows import is_summary_keyword

MAX_FOOTER_ROWS = 20
MAX_SKIPPED_LINE_NOTES = 100
TYPE_SAMPLE_ROWS = 20
MAX_SMALL_INTEGER_DIGITS = 3


class TableReader:
    """An open file with its header located.

    Args:
        keep_all_lines: Whether every line after the header is a row, as when each needs a line of output. Only blank
            lines, and empty rows at the very end, are then skipped.

    Attributes:
        names: Unique column names.
        head: The first data rows.
        unnamed_indices: The columns whose header cell is empty.
        delimiter: None unless the file is delimited text.
        notes: What was inferred or skipped. Reading adds to it.
    """

    def __init__(self, file: BinaryIO, request: ReadRequest, *, keep_all_lines: bool = False) -> None:
        self.options = request.options
        self._limits = request.limits
        self._keep_all_lines = keep_all_lines
        self.raw_table = open_raw_table(file, request)
        self.row_label = self.raw_table.row_label
        self.notes = list(self.raw_table.notes)
        source = self.raw_table.source
        self.delimiter = str(source["separator"]) if "separator" in source else None
        self.dialect = self.delimiter or str(source["format"])
        encoding = str(source.get("encoding", "utf-8"))
        if not self.options.encoding and not encoding.startswith("utf"):
            message = f"The text is not Unicode, and is read as {encoding}. If letters look wrong, set 'encoding'."
            self.notes.append(Diagnostic("encoding_guessed", message))
        if not any(row.trimmed_length for row in self.raw_table.head):
            raise InvalidInputError("empty_file", "The file holds no rows. Use a table with one row per line.")

        self.head = self.raw_table.head
        self.has_header = True
        self._first_line_number = 1
        self._written_names = self.raw_table.names or self._locate_header(request.expected_names)
        self.names = self._validate_names(self._written_names)
        self.unnamed_indices = {
            index for index, name in enumerate(self._written_names) if self.has_header and not name.strip(WHITESPACE)
        }
        self.head = [row for row in self.head if len(row.cells) >= len(self.names) and row.cells != self._written_names]

    def get_head_cells(self, column_index: int, row_count: int | None = None) -> list[str]:
        """Return the trimmed cells of a column in the first `row_count` rows of `head`."""
        return [row.cells[column_index].strip(WHITESPACE) for row in self.head[:row_count]]

    def get_line_errors(self, block: Block) -> dict[int, InvalidInputError]:
        """Return the errors of the malformed lines of `block`, by row index."""
        if not block.errors_by_line:
            return {}
        errors = {}
        for row in np.flatnonzero(np.isin(block.line_numbers, list(block.errors_by_line))).tolist():
            line_number = int(block.line_numbers[row])
            error = InvalidInputError("bad_line", block.errors_by_line[line_number])
            errors[row] = locate_error(error, self.row_label, line_number)
        return errors

    def check_formulas(self, column_indices: Collection[int], line_numbers: Int64Array) -> None:
        """Raise if a cell in these columns and lines is a formula whose result the workbook does not store."""
        for index, formula_lines in self.raw_table.uncached_formula_lines.items():
            if index in column_indices and len(affected_lines := np.intersect1d(formula_lines, line_numbers)):
                message = (
                    f"Column {format_value(self.names[index])} has a formula with no stored result. "
                    "Open the workbook in a spreadsheet program, recalculate it and save it."
                )
                error = InvalidInputError("bad_value", message, column=self.names[index])
                raise locate_error(error, self.row_label, affected_lines[0])

    def add_skipped_line_note(self, line_number: int, reason: str) -> None:
        note = Diagnostic("line_skipped", f"Skipped {self.row_label} {line_number}, {reason}.")
        if len(self.notes) < MAX_SKIPPED_LINE_NOTES and note not in self.notes:
            self.notes.append(note)

    def read_blocks(
        self, numeric_indices: Collection[int] = (), decimal: DecimalSeparator | None = None
    ) -> Iterator[Block]:
        """Yield the data rows from the start. The columns in `numeric_indices` may be parsed, using `decimal`."""
        cells = {row.cells[index] for row in self.head[:TYPE_SAMPLE_ROWS] for index in numeric_indices}
        are_small_integers = bool(cells) and all(
            cell.isdigit() and len(cell) <= MAX_SMALL_INTEGER_DIGITS for cell in cells
        )
        plan = ReadPlan(self._first_line_number, len(self.names), numeric_indices, decimal, are_small_integers)
        row_count = 0
        previous_block = None  # held back, because the last block may end with a footer
        for block in self.raw_table.read_blocks(plan):
            if not self._keep_all_lines:
                is_skipped = _find_empty_rows(block) | self._find_repeated_headers(block)
                block = block.take(np.flatnonzero(~is_skipped)) if is_skipped.any() else block
            if len(block):
                row_count += len(block)
                check_limit(row_count - MAX_FOOTER_ROWS, self._limits, "max_rows", "The table has too many rows")
                self._check_cell_sizes(block)
                if previous_block is not None:
                    yield previous_block
                previous_block = block
        if previous_block is not None:
            end = self._find_data_end(previous_block)
            row_count -= len(previous_block) - end
            check_limit(row_count, self._limits, "max_rows", "The table has too many rows")
            if end:
                yield previous_block.take(slice(end))
        if not row_count:
            message = "The file has no data rows under its header. Add some, or set 'header' to false if it has none."
            raise InvalidInputError("no_rows", message, field="header")

    def _locate_header(self, expected_names: Collection[str]) -> list[str]:
        """Set `head`, `has_header` and the first data line. Return the names as written, empty if there are none."""
        rows = [row for row in self.raw_table.head if row.trimmed_length]
        detector = HeaderDetector(rows)
        names, header_start, data_start = detector.find_header(
            self.options.header, set(map(normalize_name, expected_names))
        )
        skipped_rows = rows[:header_start]
        may_have_units = not self._keep_all_lines and len(rows) > data_start + 2
        if names and may_have_units and detector.is_units_row(rows[data_start], names):
            skipped_rows.append(rows[data_start])
            data_start += 1
        for row in skipped_rows:
            text = format_value(" ".join(row.non_empty_cells))
            self.add_skipped_line_note(row.line_number, f"which comes before the data: {text}")
        self.head = rows[data_start:]
        self.has_header = names is not None
        self._first_line_number = rows[data_start - 1].line_number + 1 if data_start else rows[0].line_number
        if names is None:
            return [""] * max(row.trimmed_length for row in rows if len(row.cells) == detector.cell_count)
        if names[0] == "#" and len(names) > detector.cell_count:
            return names[1:]  # NumPy writes its header as a comment
        if self._has_unnamed_row_names(len(names)):
            return ["", *names]
        return names[: max(row.trimmed_length for row in [Row(0, names), *self.head] if len(row.cells) <= len(names))]

    def _has_unnamed_row_names(self, name_count: int) -> bool:
        """R writes a first column of unique row names, and no header cell for it."""
        if not all(row.trimmed_length == len(row.cells) == name_count + 1 for row in self.head):
            return False
        # In a comma-delimited file, a number in the extra cell is more probably the first half of 1,5.
        first_cells = {row.cells[0] for row in self.head}
        if any(is_number(cell) and (self.delimiter == "," or "." in cell) for cell in first_cells):
            return False
        return len(first_cells) == len(self.head) > 2

    def _validate_names(self, written_names: list[str]) -> list[str]:
        check_limit(len(written_names), self._limits, "max_columns", "The table has too many columns")
        max_name_bytes = max(len(name.encode()) for name in written_names)
        check_limit(max_name_bytes, self._limits, "max_cell_bytes", "A column's name is too long")
        names = make_names_unique(written_names)
        renamed = [
            new for old, new in zip(written_names, names, strict=True) if normalize_name(old) != normalize_name(new)
        ]
        if renamed and self.has_header:
            self.notes.append(
                Diagnostic("column_renamed", f"Blank or repeated column names became {format_values(renamed)}.")
            )
        return names

    def _check_cell_sizes(self, block: Block) -> None:
        for name, column in zip(self.names, block.columns, strict=True):
            if isinstance(column, pa.StringArray) and column.nbytes > self._limits.max_cell_bytes:
                sizes = pc.binary_length(column).to_numpy()
                line_number = int(block.line_numbers[sizes.argmax()])
                cause = f"The cell in {self.row_label} {line_number}, column {format_value(name)}, is too long"
                check_limit(sizes.max(), self._limits, "max_cell_bytes", cause, line=line_number, column=name)

    def _find_repeated_headers(self, block: Block) -> BoolArray:
        """Find the header rows of concatenated files."""
        is_header = np.zeros(len(block), bool)
        names = [name.strip(WHITESPACE) for name in self._written_names]
        text_columns = [column for column in block.columns if isinstance(column, pa.StringArray)]
        if self.raw_table.names or not self.has_header or len(names) < 2 or not text_columns:
            return is_header
        if len(text_columns) < len(names) and not any(map(is_number, names)):
            return is_header  # a header row would have prevented the parsing of numbers
        is_candidate = np.ones(len(block), bool)
        for column in reversed(text_columns):
            is_candidate &= to_mask(pc.is_in(trim_text(column), pa.array(names)))
            if not is_candidate.any():
                return is_header
        for index in np.flatnonzero(is_candidate).tolist():
            row = _get_row(block, index)
            cells = [cell.strip(WHITESPACE) for cell in row.cells]
            if cells == names:
                is_header[index] = True
                self.add_skipped_line_note(row.line_number, "which repeats the header")
            elif sorted(cells) == sorted(names) and not any(map(is_number, names)):
                message = "The header is repeated with its columns in another order. Give all rows the same order."
                raise locate_error(InvalidInputError("bad_line", message), self.row_label, row.line_number)
        return is_header

    def _find_data_end(self, block: Block) -> int:
        """Return the number of rows of the last block that precede any footer."""
        if self._keep_all_lines:
            return len(np.trim_zeros(~_find_empty_rows(block), "b"))
        end = len(block)
        min_end = end if self.raw_table.names else max(1, end - MAX_FOOTER_ROWS)
        while end > min_end and self._is_footer(block, end - 1):
            end -= 1
            self.add_skipped_line_note(int(block.line_numbers[end]), "which is a footer")
        return end

    def _is_footer(self, block: Block, row_index: int) -> bool:
        row = _get_row(block, row_index)
        value_indices = [
            index for index, cell in enumerate(row.cells) if cell.strip(WHITESPACE) not in NUMERIC_NULL_TOKENS
        ]
        if not value_indices:
            return False
        first_index, *other_indices = value_indices
        first_value = row.cells[first_index]
        if (
            is_typed_value(first_value)
            or pc.sum(pc.equal(to_text(block.columns[first_index]), first_value)).as_py() > 1
        ):
            return False
        if row.line_number in block.errors_by_line:
            follows_blank_line = row.line_number > block.line_numbers[row_index - 1] + 1
            return not other_indices or follows_blank_line or first_value.startswith("#")
        if is_summary_keyword(first_value) and all(is_number(row.cells[index]) for index in other_indices):
            # "average" may be a class. A complete row in a column of categories is left to find_summary_rows.
            cells_above = self.get_head_cells(first_index) or [""]
            is_unique_column = len(set(cells_above)) == len(cells_above) > 5
            return len(value_indices) < len(row.cells) or is_typed_value(cells_above[0]) or is_unique_column
        return value_indices == [0] and len(row.non_empty_cells) == 1 and len(row.cells) > 2


def _get_row(block: Block, index: int) -> Row:
    return Row(int(block.line_numbers[index]), [format_scalar(column[index].as_py()) for column in block.columns])


def _find_empty_rows(block: Block) -> BoolArray:
    is_empty = np.ones(len(block), bool)
    for column in block.columns:
        is_empty &= to_mask(pc.equal(trim_text(column), "") if isinstance(column, pa.StringArray) else column.is_null())
        if not is_empty.any():
            break
    return is_empty
