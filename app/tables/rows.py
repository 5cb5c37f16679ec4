"""Reads further rows under a model's schema, from a file or an Arrow table."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.arrays import Int64Array
from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value, format_values
from app.core.progress import ProgressCallback, ignore_progress
from app.core.scalars import normalize_name
from app.core.schema import Column, Diagnostic, Schema
from app.core.values import get_arrow_type
from app.tables.arrays import combine_chunks, to_mask, to_text
from app.tables.column_names import split_words
from app.tables.column_parsing import ParsedColumn, get_value_parser, parse_column, parse_distinct_values
from app.tables.file_conventions import FileConventions
from app.tables.formats import translate_read_errors
from app.tables.formats.arrow_ipc import check_arrow_stream, read_arrow_batches
from app.tables.formats.columnar import flatten_columns
from app.tables.limits import ReadLimits, check_limit
from app.tables.loading import LoadedTable
from app.tables.options import ReadOptions
from app.tables.raw_table import Block, ReadRequest, locate_error
from app.tables.reader import TableReader
from app.tables.upload import describe_unlabeled_rows

ROWS_PER_BATCH = 32_768

type _ColumnParser = Callable[[pa.Array, Column, int], ParsedColumn]


@dataclass(frozen=True)
class Batch:
    """Consecutive input rows.

    Attributes:
        input_columns: The input as it was read, with the model's column names if it has no header.
        data: Typed like `Table.data`, with null for an invalid cell or an absent column.
        errors: The first error of each invalid row, by ascending row index.
        line_numbers: Shape (row_count,).
        unknown_columns: The input columns that the model lacks.
        notes: What was skipped in the file so far.
    """

    input_columns: pa.Table
    data: pa.Table
    errors: dict[int, InvalidInputError]
    line_numbers: Int64Array
    unknown_columns: list[str]
    notes: tuple[Diagnostic, ...] = ()

    @cached_property
    def cells(self) -> pa.Table:
        """The input as text."""
        return pa.table(list(map(to_text, self.input_columns.columns)), self.input_columns.column_names)


@dataclass(frozen=True)
class LabeledRows:
    """The rows of a file to append or evaluate. `data` is typed like `Table.data`."""

    data: pa.Table
    line_numbers: Int64Array
    notes: tuple[Diagnostic, ...]


def read_rows(
    file: BinaryIO,
    schema: Schema,
    options: ReadOptions,
    limits: ReadLimits,
    *,
    labeled: bool = False,
    required_columns: Collection[str] = (),
    rows_per_batch: int = ROWS_PER_BATCH,
) -> Iterator[Batch]:
    """Yield the rows of the seekable `file` in batches. An invalid row is reported in `Batch.errors`.

    Args:
        labeled: Whether the label is required and every cell is validated. Otherwise the rows are queries, and
            every line after the header is one.
        required_columns: Further columns that must be present and valid, besides the features.
    """

    with translate_read_errors():
        reader = TableReader(file, _build_request(schema, options, limits), keep_all_lines=not labeled)
        parser = _build_file_parser(reader, schema, required_columns, labeled=labeled)
        conventions = FileConventions(
            reader, schema, parser.index_by_name, lambda: (block.columns for block in reader.read_blocks())
        )
        for block in reader.read_blocks():
            for start in range(0, len(block), rows_per_batch):
                yield _parse_file_block(reader, parser, conventions, block.take(slice(start, start + rows_per_batch)))


def read_labeled_rows(
    file: BinaryIO,
    schema: Schema,
    options: ReadOptions,
    limits: ReadLimits,
    *,
    progress: ProgressCallback = ignore_progress,
    reject_unknown_columns: bool = False,
    keep_unlabeled: bool = False,
    required_columns: Collection[str] = (),
) -> LabeledRows:
    """Read a whole file of rows to append or evaluate. Summary rows and unlabeled rows are skipped with a note.

    Args:
        keep_unlabeled: Whether rows without a label stay in the result, with a null label.

    Raises:
        InvalidInputError: For the first invalid line, or if no row has a label.
    """
    with translate_read_errors():
        reader = TableReader(file, _build_request(schema, options, limits))
        parser = _build_file_parser(reader, schema, required_columns, labeled=True)
        if reject_unknown_columns and parser.unknown_columns:
            message = f"The model has no column {format_values(parser.unknown_columns)}. Remove it, or upload again."
            raise InvalidInputError("unknown_column", message, column=parser.unknown_columns[0])
        loaded = LoadedTable(reader, (), options.decimal, progress=progress)
        block = Block([combine_chunks(column.values) for column in loaded.columns], loaded.line_numbers)
        conventions = FileConventions(reader, schema, parser.index_by_name, lambda: [block.columns])
        batch = _parse_file_block(reader, parser, conventions, block)
    if batch.errors:
        raise batch.errors[min(batch.errors)]
    is_labeled = to_mask(pc.is_valid(batch.data[schema.label.name]))
    if not is_labeled.any():
        raise InvalidInputError("no_rows", "The file has no row with a label. Fill in the label column.")
    if is_labeled.all():
        return LabeledRows(batch.data, batch.line_numbers, batch.notes)
    note = describe_unlabeled_rows(reader.row_label, batch.line_numbers[~is_labeled].tolist())
    if keep_unlabeled:
        return LabeledRows(batch.data, batch.line_numbers, (*batch.notes, note))
    return LabeledRows(batch.data.filter(is_labeled), batch.line_numbers[is_labeled], (*batch.notes, note))


def read_arrow_stream(body: bytes, limits: ReadLimits) -> pa.Table:
    """Decode and validate an Arrow IPC stream or file. `limits` hold for the decompressed data."""
    file = pa.BufferReader(body)
    with translate_read_errors():
        schema = check_arrow_stream(file, limits)
        return pa.Table.from_batches(list(read_arrow_batches(file, limits)), schema)


def read_query_table(
    table: pa.Table, schema: Schema, limits: ReadLimits, *, required_columns: Collection[str] = ()
) -> Batch:
    """Convert an Arrow table of queries to the types of `schema`. Columns of floats are not copied.

    The messages in `Batch.errors` have no prefix, and `Batch.line_numbers` counts the rows from 0.

    Args:
        required_columns: Further columns that must be present and valid, besides the features.
    """
    with translate_read_errors():
        arrays = zip(table.column_names, map(combine_chunks, table.columns), strict=True)
        flattened = flatten_columns(arrays, {column.name for column in schema.columns}, limits)
        names = [name for name, _ in flattened]
        if len(set(names)) < len(names):
            raise InvalidInputError("bad_point", "The table has two columns with the same name. Rename or remove one.")
        for name, array in flattened:
            if isinstance(array, pa.StringArray):
                size = pc.max(pc.binary_length(array)).as_py() or 0
                check_limit(
                    size, limits, "max_cell_bytes", f"A cell in column {format_value(name)} is too long", column=name
                )
        required = _list_required_columns(schema, required_columns, labeled=False)
        parser = _RowParser(
            schema, names, _match_by_name(names, schema, required), {column.name for column in required}
        )
        block = Block([array for _, array in flattened], np.arange(len(table)))
        return parser.parse_block(block, lambda cells, column, _: parse_column(cells, column))


@dataclass(frozen=True)
class _RowParser:
    """Maps input columns to the schema. An invalid cell is an error only in the columns of `validated_names`."""

    schema: Schema
    input_names: list[str]
    index_by_name: dict[str, int]
    validated_names: set[str]

    @cached_property
    def unknown_columns(self) -> list[str]:
        matched_indices = set(self.index_by_name.values())
        return [name for index, name in enumerate(self.input_names) if index not in matched_indices]

    def parse_block(self, block: Block, parse: _ColumnParser) -> Batch:
        data = {}
        errors: dict[int, InvalidInputError] = {}
        for column in self.schema.columns:
            index = self.index_by_name.get(column.name)
            if index is None:
                data[column.name] = pa.nulls(len(block), get_arrow_type(column))
                continue
            if column.type == "category":
                parsed = parse_distinct_values(block.columns[index], column, get_value_parser(column, self.schema))
            else:
                parsed = parse(block.columns[index], column, index)
            data[column.name] = parsed.values
            if parsed.errors and column.name in self.validated_names:
                errors = parsed.errors | errors
        input_columns = pa.table(block.columns, self.input_names)
        return Batch(
            input_columns, pa.table(data), dict(sorted(errors.items())), block.line_numbers, self.unknown_columns
        )


def _build_request(schema: Schema, options: ReadOptions, limits: ReadLimits) -> ReadRequest:
    return ReadRequest(options, limits, frozenset(column.name for column in schema.columns))


def _list_required_columns(schema: Schema, names: Collection[str], *, labeled: bool) -> list[Column]:
    roles = ("feature", "label") if labeled else ("feature",)
    return [column for column in schema.columns if column.role in roles or column.name in names]


def _build_file_parser(
    reader: TableReader, schema: Schema, required_names: Collection[str], *, labeled: bool
) -> _RowParser:
    required = _list_required_columns(schema, required_names, labeled=labeled)
    validated_names = {column.name for column in (schema.columns if labeled else required)}
    if reader.has_header:
        return _RowParser(schema, reader.names, _match_by_name(reader.names, schema, required), validated_names)
    names = _match_by_position(len(reader.names), schema, required)
    return _RowParser(schema, names, {name: index for index, name in enumerate(names)}, validated_names)


def _parse_file_block(reader: TableReader, parser: _RowParser, conventions: FileConventions, block: Block) -> Batch:
    validated_indices = [index for name, index in parser.index_by_name.items() if name in parser.validated_names]
    reader.check_formulas(validated_indices, block.line_numbers)
    batch = parser.parse_block(block, conventions.parse_column)
    errors = {
        row: locate_error(error, reader.row_label, block.line_numbers[row]) for row, error in batch.errors.items()
    }
    errors |= reader.get_line_errors(block)
    return replace(batch, errors=dict(sorted(errors.items())), notes=tuple(reader.notes))


def _match_by_name(input_names: Sequence[str], schema: Schema, required: Sequence[Column]) -> dict[str, int]:
    """Return the input index of each model column, matching exactly, else ignoring case and word separators."""
    model_names = {column.name for column in schema.columns}
    index_by_name = {name: index for index, name in enumerate(input_names) if name in model_names}
    unmatched = {index: name for index, name in enumerate(input_names) if name not in model_names}
    for get_key in (normalize_name, split_words):
        index_by_key = {get_key(name): index for index, name in unmatched.items()}
        for column in schema.columns:
            if index_by_key and column.name not in index_by_name and get_key(column.name) in index_by_key:
                index_by_name[column.name] = index_by_key.pop(get_key(column.name))
                del unmatched[index_by_name[column.name]]
    for column in required:
        if column.name not in index_by_name:
            hint = format_suggestion(column.name, unmatched.values())
            hint = hint or f" Its columns are {format_values(input_names)}. Add it, or set 'header' to false."
            message = f"The input has no column {format_value(column.name)}, which is required.{hint}"
            raise InvalidInputError("missing_column", message, column=column.name, field="header")
    return index_by_name


def _match_by_position(column_count: int, schema: Schema, required: Sequence[Column]) -> list[str]:
    """Return the names of the columns of a file without a header: all or only the required, with or without label."""
    all_names = [column.name for column in schema.columns]
    required_names = [column.name for column in required]
    required_set = set(required_names)
    label = schema.label.name
    layouts = [
        all_names,
        [name for name in all_names if name != label or name in required_set],
        [name for name in all_names if name == label or name in required_set],
        required_names,
    ]
    for names in layouts:
        if len(names) == column_count:
            return names
    message = (
        f"The file has no header and {column_count} columns, but the model needs {len(required_names)}: "
        f"{format_values(required_names)}. Give those in that order, or name the columns in a first line."
    )
    raise InvalidInputError("missing_column", message, field="header")
