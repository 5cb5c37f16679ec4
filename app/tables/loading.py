"""Loads all data rows of a file into memory, by column."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.arrays import Int64Array
from app.core.progress import ProgressCallback, ignore_progress
from app.core.schema import DecimalSeparator
from app.tables.arrays import (
    concatenate_numbers,
    downcast_numbers,
    is_list_type,
    to_text,
    try_cast_numeric,
)
from app.tables.raw_column import RawColumn
from app.tables.reader import TableReader
from app.tables.summary_rows import find_summary_rows

MIN_ROWS_FOR_MEMORY_RELEASE = 100_000


class LoadedTable:
    """The data rows of a file, without summary rows. The first malformed line raises an error.

    Args:
        numeric_indices: The columns to parse while reading, which saves time and memory. One that turns out to have
            anything but plain numbers is read again as text.
        decimal: The decimal separator of those columns.
        possible_code_indices: Those of them that are also read again if a value has a leading zero.

    Attributes:
        line_numbers: Shape (row_count,).
    """

    def __init__(
        self,
        reader: TableReader,
        numeric_indices: Collection[int],
        decimal: DecimalSeparator | None,
        *,
        possible_code_indices: Collection[int] = (),
        progress: ProgressCallback = ignore_progress,
    ) -> None:
        self._reader = reader
        self._data_rows: Int64Array | None = None
        chunks: dict[int, list[pa.Array]] = {index: [] for index in range(len(reader.names))}
        parsed_indices = set(numeric_indices)
        line_numbers = []
        for block in reader.read_blocks(parsed_indices - set(possible_code_indices), decimal):
            progress("Reading the rows")
            if errors := reader.get_line_errors(block):
                raise errors[min(errors)]
            line_numbers.append(block.line_numbers)
            for index in list(chunks):
                if index not in parsed_indices:
                    chunks[index].append(block.columns[index])
                    continue
                is_code = index in possible_code_indices and _has_leading_zero(block.columns[index])
                if not is_code and (numbers := try_cast_numeric(block.columns[index], decimal)) is not None:
                    chunks[index].append(downcast_numbers(numbers))
                else:
                    parsed_indices.remove(index)
                    del chunks[index]
        self.line_numbers: Int64Array = np.concatenate(line_numbers)
        columns = self.read_text_columns(set(numeric_indices) - parsed_indices)
        for index in list(chunks):
            concatenate = concatenate_numbers if index in parsed_indices else _concatenate_chunks
            columns[index] = RawColumn(reader.names[index], concatenate(chunks.pop(index)))
            if len(self.line_numbers) >= MIN_ROWS_FOR_MEMORY_RELEASE:
                pa.default_memory_pool().release_unused()  # otherwise the freed chunks add to the peak
        self.columns = [columns[index] for index in range(len(reader.names))]
        self._drop_summary_rows(decimal)

    def read_text_columns(self, indices: Collection[int]) -> dict[int, RawColumn]:
        """Read the file again, and return these columns as written."""
        chunks: dict[int, list[pa.Array]] = {index: [] for index in indices}
        if indices:
            for block in self._reader.read_blocks():
                for index in indices:
                    chunks[index].append(to_text(block.columns[index]))
        columns = {}
        for index in indices:
            values = pa.concat_arrays(chunks.pop(index))
            if self._data_rows is not None:
                values = values.take(self._data_rows)
            columns[index] = RawColumn(self._reader.names[index], values)
        return columns

    def reload_as_text(self, indices: Collection[int]) -> None:
        """Replace these columns with their text."""
        for index, column in self.read_text_columns(indices).items():
            self.columns[index] = column

    def _drop_summary_rows(self, decimal: DecimalSeparator | None) -> None:
        summary_rows = find_summary_rows(self.columns, decimal)
        if not summary_rows:
            return
        for line_number in self.line_numbers[summary_rows].tolist():
            self._reader.add_skipped_line_note(line_number, "which is a total or an average of other rows")
        self._data_rows = np.delete(np.arange(len(self.line_numbers)), summary_rows)
        self.line_numbers = self.line_numbers[self._data_rows]
        for index, column in enumerate(self.columns):
            self.columns[index] = RawColumn(column.name, column.values.take(self._data_rows))


def _has_leading_zero(cells: pa.Array) -> bool:
    if not isinstance(cells, pa.StringArray):
        return False
    return bool(pc.any(pc.match_substring_regex(cells.filter(pc.starts_with(cells, "0")), r"^0\d")).as_py())


def _concatenate_chunks(chunks: list[pa.Array]) -> pa.Array:
    arrow_type = chunks[0].type
    if is_list_type(arrow_type):
        return pa.chunked_array(chunks)  # vectors are large, and are not copied
    if pa.types.is_integer(arrow_type):
        return to_text(pa.concat_arrays(chunks))  # float64 cannot hold every integer
    return pa.concat_arrays(chunks)
