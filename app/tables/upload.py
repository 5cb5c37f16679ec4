"""Reads a file as a new table."""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cache
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import InvalidInputError
from app.core.messages import format_values
from app.core.number_parsing import is_number
from app.core.scalars import NULL_TOKENS, NUMERIC_NULL_TOKENS
from app.core.schema import DecimalSeparator, Diagnostic, Table
from app.tables.arrays import to_mask
from app.tables.column_names import is_class_name
from app.tables.column_selection import ColumnSelection, ReservedColumns, resolve_selection
from app.tables.conventions import choose_decimal, count_decimal_evidence
from app.tables.formats import translate_read_errors
from app.tables.identifiers import is_named_identifier
from app.tables.inference_context import InferenceContext
from app.tables.label_inference import choose_default_label, find_named_label
from app.tables.limits import ReadLimits, check_limit
from app.tables.loading import LoadedTable
from app.tables.options import ColumnOptions, ReadOptions
from app.tables.raw_table import ReadRequest, SourceMetadata
from app.tables.reader import TYPE_SAMPLE_ROWS, TableReader
from app.tables.schema_inference import build_table_data, infer_columns

DECIMAL_SAMPLE_CELLS = 4000
MIN_CODE_DIGITS = 3

# No leading zero, and no more digits before the separator than float64 keeps.
_PLAIN_NUMBER_PATTERNS = {
    decimal: re.compile(rf"[+-]?(?!0\d)\d{{0,15}}(?:[{decimal}]\d*)?(?:[eE][+-]?\d+)?") for decimal in ".,"
}


@dataclass(frozen=True)
class Upload:
    """A table that was read from a file.

    Attributes:
        next_id: The number of data rows in the file, including those without a label.
        source: The detected format and its parameters.
    """

    table: Table
    next_id: int
    source: SourceMetadata
    notes: tuple[Diagnostic, ...]


def read_table(
    file: BinaryIO,
    read_options: ReadOptions,
    column_options: ColumnOptions,
    limits: ReadLimits,
    *,
    reserved: ReservedColumns | None = None,
    keep_unlabeled: bool = False,
) -> Upload:
    """Read the seekable `file`, and infer whatever the options leave open.

    Args:
        keep_unlabeled: Whether rows without a label stay in the table, with a null label.

    Raises:
        InvalidInputError: If the file is malformed or ambiguous.
        LimitExceededError: If it exceeds `limits`.
    """
    with translate_read_errors():
        reader = TableReader(file, ReadRequest(read_options, limits))
        if len(reader.names) < 2:
            message = (
                "Only one column was found, but a table needs a label and a feature. Set 'separator' if it has more."
            )
            raise InvalidInputError("one_column", message, field="separator")
        selection = resolve_selection(reader.names, column_options, reserved or {})
        identifiers = _find_named_identifiers(reader, selection)
        label_candidates = _list_label_candidates(reader, selection, identifiers)
        if selection.label is None:
            selection = replace(
                selection, label=find_named_label({index: reader.names[index] for index in label_candidates})
            )

        verbatim_indices = {*selection.ignored, *identifiers}
        verbatim_indices |= {index for index, column_type in selection.types.items() if column_type != "number"}
        decimal = read_options.decimal or _infer_head_decimal(reader, verbatim_indices)
        probable_label = label_candidates[-1] if selection.label is None else selection.label
        loaded = _load_columns(reader, verbatim_indices | {probable_label}, decimal)
        reader.check_formulas(set(range(len(reader.names))) - selection.ignored, loaded.line_numbers)
        context = _build_context(reader, loaded, verbatim_indices, decimal, column_options.match_case)
        if selection.label is None:
            label = choose_default_label({index: loaded.columns[index] for index in label_candidates}, context)
            selection = replace(selection, label=label)
            if label != probable_label and loaded.columns[label].is_numeric:
                loaded.reload_as_text([label])
        selection = _apply_declared_types(reader, selection, identifiers)
        typed_columns = infer_columns(loaded.columns, selection, context, identifiers=identifiers, retained={})

    schema, data = build_table_data(typed_columns, reader.dialect)
    check_limit(
        sum(column.vector_length or 1 for column in schema.columns), limits, "max_columns", "The vectors are too long"
    )
    is_labeled = to_mask(pc.is_valid(data[schema.label.name]))
    ids = np.arange(len(data), dtype=np.int64)
    if not is_labeled.all():
        reader.notes.append(describe_unlabeled_rows(reader.row_label, loaded.line_numbers[~is_labeled].tolist()))
        if not keep_unlabeled:
            ids = ids[is_labeled]
            data = data.filter(is_labeled)
    source = reader.raw_table.source | {"header": reader.has_header}
    if decimal == ",":
        source["decimal"] = decimal
    return Upload(Table(schema, ids, data), len(is_labeled), source, tuple(reader.notes))


def describe_unlabeled_rows(row_label: str, line_numbers: list[int]) -> Diagnostic:
    """Return the note for the rows at `line_numbers`, which have no label."""
    noun = row_label if len(line_numbers) == 1 else f"{row_label}s"
    return Diagnostic("row_skipped", f"Skipped for having no label: {noun} {format_values(line_numbers)}.")


def _find_named_identifiers(reader: TableReader, selection: ColumnSelection) -> dict[int, str]:
    reason_by_index = {}
    chosen_indices = {selection.label, *selection.types, *selection.ignored, *selection.reserved_indices}
    for index, name in enumerate(reader.names):
        if index in chosen_indices:
            continue
        if index == 0 and index in reader.unnamed_indices:
            reason_by_index[index] = "it is the first column and has no name, like row names"
        elif is_named_identifier(name, reader.get_head_cells(index, TYPE_SAMPLE_ROWS)):
            reason_by_index[index] = "it is named like an id"
    return reason_by_index


def _list_label_candidates(reader: TableReader, selection: ColumnSelection, identifiers: Collection[int]) -> list[int]:
    """Return the ascending indices of the columns that may be the default label."""
    text_indices = {index for index, column_type in selection.types.items() if column_type == "text"}
    available = set(range(len(reader.names))) - selection.ignored - selection.reserved_indices - text_indices
    if not available:
        message = "No column is left to be the label. Remove one from 'ignore', or add one."
        raise InvalidInputError("no_labels", message, field="label")
    preferred = (
        available - reader.unnamed_indices - {index for index in identifiers if not is_class_name(reader.names[index])}
    )
    # In `x,item_id`, the only alternative would leave nothing but the identifier to measure.
    if len(preferred) == 1 and max(available) in identifiers and len(available) == len(reader.names):
        return sorted(available)
    return sorted(preferred or available)


def _infer_head_decimal(reader: TableReader, verbatim_indices: Collection[int]) -> DecimalSeparator | None:
    rows = reader.head[: 2 + DECIMAL_SAMPLE_CELLS // len(reader.names)]
    cells = [cell for row in rows for index, cell in enumerate(row.cells) if index not in verbatim_indices]
    return choose_decimal(count_decimal_evidence(pa.array(cells, pa.string())))


def _load_columns(reader: TableReader, text_indices: Collection[int], decimal: DecimalSeparator | None) -> LoadedTable:
    """Load the table. A column that has only plain numbers is parsed at once, and its text is not kept."""
    pattern = _PLAIN_NUMBER_PATTERNS[decimal or "."]
    numeric_indices = {
        index
        for index in range(len(reader.names))
        if index not in text_indices
        and all(map(pattern.fullmatch, set(reader.get_head_cells(index, TYPE_SAMPLE_ROWS)) - NUMERIC_NULL_TOKENS))
    }
    possible_code_indices = {index for index in numeric_indices if _has_fixed_digit_count(reader, index)}
    loaded = LoadedTable(reader, numeric_indices, decimal, possible_code_indices=possible_code_indices)
    numeric_indices = {index for index in numeric_indices if loaded.columns[index].is_numeric}
    if decimal is None and reader.delimiter == ";":  # only the text shows whether a fraction is like 1.234
        loaded.reload_as_text([index for index in numeric_indices if _has_fractions(loaded.columns[index].values)])
    if decimal == ",":
        indices = sorted(index for index in numeric_indices if "," in "".join(reader.get_head_cells(index)))
        if names := [reader.names[index] for index in indices]:
            message = f"Commas are read as decimal separators in {format_values(names)}."
            reader.notes.append(Diagnostic("number_format", message))
    return loaded


def _has_fixed_digit_count(reader: TableReader, index: int) -> bool:
    """Return whether the first cells are like postal codes, of which a later one may have a leading zero."""
    cells = set(reader.get_head_cells(index, TYPE_SAMPLE_ROWS)) - NUMERIC_NULL_TOKENS
    digit_count = min(map(len, cells), default=0)
    return digit_count >= MIN_CODE_DIGITS and all(len(cell) == digit_count and cell.isdigit() for cell in cells)


def _has_fractions(numbers: pa.Array) -> bool:
    return bool(pc.any(pc.not_equal(pc.floor(numbers), numbers)).as_py())


def _build_context(
    reader: TableReader,
    loaded: LoadedTable,
    verbatim_indices: Collection[int],
    decimal: DecimalSeparator | None,
    match_case: bool | None,
) -> InferenceContext:
    @cache
    def get_numeric_null_tokens() -> set[str]:
        incomplete_indices = [
            index for index, raw in enumerate(loaded.columns) if raw.is_numeric and raw.values.null_count
        ]
        columns = list(loaded.read_text_columns(incomplete_indices).values())
        columns += [raw for raw in loaded.columns if raw.is_text and raw.matches_within_tolerance(is_number)]
        return set().union(*(raw.find_tokens(NULL_TOKENS) for raw in columns))

    return InferenceContext(
        line_numbers=loaded.line_numbers,
        row_label=reader.row_label,
        match_case=match_case,
        read_options=reader.options,
        delimiter=reader.delimiter,
        evidence_columns=[
            raw for index, raw in enumerate(loaded.columns) if raw.is_text and index not in verbatim_indices
        ],
        head_decimal=decimal,
        get_numeric_null_tokens=get_numeric_null_tokens,
        notes=reader.notes,
    )


def _apply_declared_types(
    reader: TableReader, selection: ColumnSelection, identifiers: Collection[int]
) -> ColumnSelection:
    """Treat the format's declared categories, and its declared type of the label, as requested types."""
    declared_types = {
        index: column_type
        for index, column_type in reader.raw_table.declared_types.items()
        if index == selection.label or (column_type == "category" and index not in identifiers)
    }
    return replace(selection, types=declared_types | selection.types)
