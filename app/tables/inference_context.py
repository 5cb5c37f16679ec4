"""The state that the inference of all columns of one table shares."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from app.core.arrays import Int64Array
from app.core.errors import InvalidInputError
from app.core.schema import Column, DateOrder, DecimalSeparator, Diagnostic
from app.core.values import get_arrow_type
from app.tables.column_parsing import parse_column
from app.tables.conventions import choose_date_order, choose_decimal, count_date_evidence, count_decimal_evidence
from app.tables.options import ReadOptions
from app.tables.raw_column import RawColumn
from app.tables.raw_table import locate_error


class TypedColumn(NamedTuple):
    column: Column
    values: pa.Array


class Remedy(NamedTuple):
    """A sentence for the end of an error message, and the option that it names."""

    sentence: str
    option: str


@dataclass(frozen=True)
class InferenceContext:
    """The properties of a table that affect the types of its columns.

    Attributes:
        line_numbers: Shape (row_count,): the number by which messages refer to each row.
        evidence_columns: The text columns whose values may show the file's conventions.
        head_decimal: The decimal separator that the first rows show.
        get_numeric_null_tokens: Returns the tokens that the file uses for missing numbers. It may read the file again.
        notes: Inference adds to it.
    """

    line_numbers: Int64Array
    row_label: str
    match_case: bool | None
    read_options: ReadOptions = field(default_factory=ReadOptions)
    delimiter: str | None = None
    evidence_columns: Sequence[RawColumn] = ()
    head_decimal: DecimalSeparator | None = None
    get_numeric_null_tokens: Callable[[], set[str]] = set
    notes: list[Diagnostic] = field(default_factory=list)

    @cached_property
    def file_decimal(self) -> DecimalSeparator | None:
        columns = (column for column in self.evidence_columns if column.has_match(r"\d[.,]\d"))
        evidence = (count_decimal_evidence(column.values) for column in columns)
        return self.head_decimal or choose_decimal(sum(evidence, Counter[str]()))

    @cached_property
    def file_date_order(self) -> DateOrder | None:
        evidence = (count_date_evidence(column.value_counts.field("values")) for column in self.evidence_columns)
        counts = sum(evidence, Counter[str]())
        return choose_date_order(counts) if len(counts) == 1 else None

    def add_note(self, code: str, message: str) -> None:
        """Add a note. It must not quote a cell, because notes outlive deleted rows."""
        self.notes.append(Diagnostic(code, message))

    def describe_row(self, row_index: int) -> str:
        return f"{self.row_label} {self.line_numbers[row_index]}"

    def locate(self, error: InvalidInputError, row_index: int) -> InvalidInputError:
        return locate_error(error, self.row_label, self.line_numbers[row_index])

    def parse(self, raw: RawColumn, column: Column, remedy: Remedy | None = None) -> TypedColumn:
        """Convert `raw` to the type of `column`, or raise the error of its first invalid cell."""
        is_chunked = isinstance(raw.values, pa.ChunkedArray)
        chunks = []
        offset = 0
        for cells in raw.values.chunks if is_chunked else [raw.values]:
            values, errors = parse_column(cells, column)
            if errors:
                error = errors[min(errors)]
                if remedy and "field" not in error.location:
                    message = f"{error.message} {remedy.sentence}"
                    error = InvalidInputError(error.code, message, **error.location, field=remedy.option)
                raise self.locate(error, offset + min(errors))
            chunks.append(values)
            offset += len(cells)
        if len({chunk.type for chunk in chunks}) > 1:
            chunks = [chunk.cast(get_arrow_type(column)) for chunk in chunks]
        return TypedColumn(column, pa.chunked_array(chunks) if is_chunked else chunks[0])
