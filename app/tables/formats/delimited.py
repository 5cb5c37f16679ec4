"""Reads delimited text. Arrow parses each chunk of regular lines, and the csv module parses any other chunk."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import islice
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from app.tables.arrays import combine_chunks
from app.tables.csv_writer import unescape_formulas
from app.tables.formats.delimiter import (
    MIN_SAMPLE_LINES,
    SEP_LINE_PATTERN,
    detect_delimiter,
    resolve_delimiter,
    split_lines,
    split_records,
)
from app.tables.formats.encoding import CHUNK_BYTES, FIRST_CHUNK_BYTES, Chunk, read_chunks
from app.tables.limits import ReadLimits, check_limit
from app.tables.raw_table import HEAD_ROW_COUNT, Block, RawTable, ReadPlan, ReadRequest, Row, build_blocks

PARSER_THREAD_COUNT = 2
MAX_HEAD_LINES = 10 * HEAD_ROW_COUNT
MAX_TRAILING_EMPTY_COLUMNS = 1000

_UNCLOSED_QUOTE_MESSAGE = 'A quote (") opens here and is not closed. Close it or remove it.'
_FORMAT_BY_DELIMITER = {",": "csv", ";": "csv", "\t": "tsv"}


def open_delimited(file: BinaryIO, encoding: str, request: ReadRequest) -> RawTable:
    """Open `file` as delimited text in `encoding`."""
    start = ""
    for chunk in read_chunks(file, encoding, request.limits):
        start += chunk.data.decode()
        max_length = FIRST_CHUNK_BYTES // 2 if chunk.line_count > MIN_SAMPLE_LINES else CHUNK_BYTES
        if chunk.first_line_number + chunk.line_count > HEAD_ROW_COUNT or len(start) > max_length:
            break
    separator = request.options.separator
    delimiter = resolve_delimiter(separator) if separator else detect_delimiter(start, request.expected_names)
    reader = _DelimitedReader(file, encoding, delimiter, request.limits)
    format_name = _FORMAT_BY_DELIMITER.get(delimiter, "text")
    return RawTable(
        {"format": format_name, "encoding": encoding, "separator": delimiter},
        reader.parse_head(start),
        reader.read_blocks,
    )


class _ParsedLines(NamedTuple):
    rows: list[Row]
    errors_by_line: dict[int, str]
    consumed_line_count: int


@dataclass(frozen=True)
class _DelimitedReader:
    file: BinaryIO
    encoding: str
    delimiter: str
    limits: ReadLimits

    def parse_head(self, text: str) -> list[Row]:
        lines = split_lines(text)[:MAX_HEAD_LINES]
        rows = (
            row
            for row in self._parse_lines(lines, 1, is_final=True).rows
            if row.trimmed_length and not SEP_LINE_PATTERN.match(lines[row.line_number - 1])
        )
        return list(map(_unescape_row, islice(rows, HEAD_ROW_COUNT)))

    def read_blocks(self, plan: ReadPlan) -> Iterator[Block]:
        pending = b""  # the lines of a record whose quote is still open at the end of a chunk
        pending_line_number = 0
        for chunk, arrow_block in self._prefetch_chunks(plan):
            data = pending + chunk.data
            if arrow_block is not None and not pending:
                blocks: Iterable[Block] = [arrow_block]
            else:
                line_number = pending_line_number if pending else chunk.first_line_number
                lines = split_lines(data.decode())
                parsed = self._parse_lines(lines, line_number, is_final=not chunk.data)
                blocks = build_blocks(parsed.rows, plan, parsed.errors_by_line)
                pending = "".join(lines[parsed.consumed_line_count :]).encode()
                pending_line_number = line_number + parsed.consumed_line_count
            yield from map(_unescape_block, blocks) if b"'" in data else blocks

    def _prefetch_chunks(self, plan: ReadPlan) -> Iterator[tuple[Chunk, Block | None]]:
        """Yield each chunk with Arrow's result, which is computed ahead in threads. An empty chunk marks the end."""
        queue = deque[tuple[Chunk, Future[Block | None]]]()
        executor = ThreadPoolExecutor(PARSER_THREAD_COUNT)
        try:
            for chunk in read_chunks(self.file, self.encoding, self.limits):
                if (skipped_count := plan.first_line_number - chunk.first_line_number) > 0:
                    data = b"".join(chunk.data.splitlines(keepends=True)[skipped_count:])
                    chunk = Chunk(plan.first_line_number, chunk.line_count - skipped_count, data)
                if chunk.data:
                    queue.append((chunk, executor.submit(self._try_parse_with_arrow, chunk, plan)))
                if len(queue) > PARSER_THREAD_COUNT:
                    oldest_chunk, future = queue.popleft()
                    yield oldest_chunk, future.result()
            for chunk, future in queue:
                yield chunk, future.result()
            yield Chunk(0, 0, b""), None
        finally:
            executor.shutdown(wait=False, cancel_futures=True)

    def _try_parse_with_arrow(self, chunk: Chunk, plan: ReadPlan) -> Block | None:
        """Return None unless each line of `chunk` is exactly one well-formed row."""
        first_line_number, line_count, data = chunk
        has_quotes = b'"' in data
        if data.endswith((b"\n\n", b"\n\r\n")):
            stripped = data.rstrip(b"\r\n")
            line_count -= len(data[len(stripped) :].splitlines()) - 1
            data = stripped + b"\n"
        if self.delimiter == " ":
            data = _collapse_blanks(data, has_quotes=has_quotes)
        if has_quotes and (b"  " if self.delimiter == " " else self.delimiter.encode() + b' "') in data:
            return None
        first_line = data[: data.find(b"\n") + 1 or None].split(b"\r", 1)[0].decode()
        _, first_cells = next(split_records([first_line], self.delimiter))
        if not 0 <= len(first_cells) - plan.column_count <= MAX_TRAILING_EMPTY_COLUMNS:
            return None
        for numeric_type in _list_numeric_types(data, plan):
            types = [
                numeric_type if index in plan.numeric_indices else pa.string() for index in range(len(first_cells))
            ]
            try:
                columns = self._read_csv(data, types, plan, has_quotes=has_quotes)
            except pa.ArrowInvalid:
                continue
            if len(columns[0]) != line_count or str(columns[-1][-1]).endswith(("\r", "\n")):
                return None
            if any(pc.max(pc.binary_length(extra)).as_py() for extra in columns[plan.column_count :]):
                return None
            # Only the text shows whether a row without numbers is empty or contains null tokens.
            if not _has_all_null_row([column for column in columns if column.type != pa.string()]):
                return Block(columns[: plan.column_count], np.arange(first_line_number, first_line_number + line_count))
        return None

    def _read_csv(self, data: bytes, types: list[pa.DataType], plan: ReadPlan, *, has_quotes: bool) -> list[pa.Array]:
        type_by_name = {str(index): arrow_type for index, arrow_type in enumerate(types)}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=list(type_by_name), block_size=len(data) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=has_quotes),
            pyarrow.csv.ConvertOptions(
                column_types=type_by_name,
                null_values=["", "NA", "?"] if pa.float64() in types else [""],  # each costs memory per column
                decimal_point=plan.decimal or ".",
                check_utf8=False,
            ),
        )
        return list(map(combine_chunks, table.columns))

    def _parse_lines(self, lines: list[str], first_line_number: int, *, is_final: bool) -> _ParsedLines:
        """Parse with the csv module. Unless `is_final`, a last record with an open quote is left unconsumed."""
        rows: list[Row] = []
        errors_by_line = {}
        start = 0
        for end, cells in split_records(lines, self.delimiter):
            line_number = first_line_number + start
            if end > start + 1 or (cells and cells[-1].endswith(("\r", "\n"))):
                record = "".join(lines[start:end])
                if not is_final and end == len(lines) and len(record) <= CHUNK_BYTES + self.limits.max_cell_bytes:
                    break
                if not self._is_correctly_quoted(record):
                    errors_by_line[line_number] = _UNCLOSED_QUOTE_MESSAGE
                    rows += self._parse_single_lines(lines[start:end], line_number)
                    cells = []
            if len(cells) > 1 or (cells and Row(line_number, [lines[start]]).trimmed_length):
                row = Row(line_number, cells)
                if len(cells) > self.limits.max_columns:
                    check_limit(
                        row.trimmed_length, self.limits, "max_columns", f"Line {line_number} has too many columns"
                    )
                rows.append(row)
            start = end
        return _ParsedLines(rows, errors_by_line, start)

    def _parse_single_lines(self, lines: list[str], first_line_number: int) -> Iterator[Row]:
        """Parse as separate rows the lines that an unclosed quote joined."""
        for line_number, line in enumerate(lines, first_line_number):
            for _, cells in split_records([line.rstrip("\r\n")], self.delimiter):
                if cells:
                    yield Row(line_number, cells)

    def _is_correctly_quoted(self, record: str) -> bool:
        record = record.replace("\t", " ") if self.delimiter == " " else re.sub(r'" +', '"', record)
        try:
            return bool(
                list(csv.reader(split_lines(record), delimiter=self.delimiter, skipinitialspace=True, strict=True))
            )
        except csv.Error:
            return False


def _collapse_blanks(data: bytes, *, has_quotes: bool) -> bytes:
    data = data.replace(b"\t", b" ").replace(b"\r\n", b"\n")
    while not has_quotes and b"  " in data:
        data = data.replace(b"  ", b" ")
    return data.replace(b" \n", b"\n").replace(b"\n ", b"\n").lstrip(b" ")


def _list_numeric_types(data: bytes, plan: ReadPlan) -> list[pa.DataType]:
    """Return the types to try for the numeric columns, fastest first."""
    if not plan.numeric_indices:
        return [pa.string()]
    # Arrow would parse 0x10 as an integer.
    if plan.try_small_integers and not any(letter in data and b"0" + letter in data for letter in (b"x", b"X")):
        return [pa.uint16(), pa.float64(), pa.string()]
    return [pa.float64(), pa.string()]


def _has_all_null_row(columns: list[pa.Array]) -> bool:
    if not columns or not all(column.null_count for column in columns):
        return False
    return bool(pc.coalesce(*columns).null_count)


def _unescape_row(row: Row) -> Row:
    if not any(cell.startswith("'") for cell in row.cells):
        return row
    return Row(row.line_number, unescape_formulas(pa.array(row.cells)).to_pylist())


def _unescape_block(block: Block) -> Block:
    columns = [unescape_formulas(column) if column.type == pa.string() else column for column in block.columns]
    return replace(block, columns=columns)
