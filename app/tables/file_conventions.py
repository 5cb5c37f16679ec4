"""Decides how a further file for a model writes numbers and dates, which may differ from the uploaded file."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property

import pyarrow as pa

from app.core.number_parsing import AMBIGUOUS_NUMBER_PATTERN, split_quantity
from app.core.schema import Column, Schema
from app.core.values import make_ambiguous_number_error, parse_value, requires_plain_numbers
from app.tables.arrays import try_cast_numeric
from app.tables.column_parsing import ParsedColumn, parse_column, parse_distinct_values
from app.tables.conventions import (
    Evidence,
    choose_date_order,
    choose_decimal,
    count_date_evidence,
    count_decimal_evidence,
    has_ambiguous_date,
    has_ambiguous_number,
)
from app.tables.raw_table import HEAD_ROW_COUNT
from app.tables.reader import TableReader


class FileConventions:
    """Parses the number and date columns of one file.

    An ambiguous value is resolved by the first of: the option, its column in the whole file, the file's other columns,
    and the model's convention if the file has the dialect of the upload. Otherwise it is an error.

    Args:
        index_by_name: The file's column index for each model column that it has.
        read_columns: Yields the columns of each block of the file. It is called only if a value is ambiguous.
    """

    def __init__(
        self,
        reader: TableReader,
        schema: Schema,
        index_by_name: Mapping[str, int],
        read_columns: Callable[[], Iterable[list[pa.Array]]],
    ) -> None:
        self._reader = reader
        self._read_columns = read_columns
        self._columns = {
            index_by_name[column.name]: column
            for column in schema.columns
            if column.name in index_by_name and column.type in ("number", "date") and not requires_plain_numbers(column)
        }
        self._is_single_column = len(reader.names) == 1
        # Format 1 did not record the dialect.
        upload_dialect = schema.dialect or (";" if any(column.decimal == "," for column in schema.columns) else ",")
        self._has_upload_dialect = self._is_single_column or reader.dialect == upload_dialect
        # Commas as delimiters, as in exports, and typed formats go with decimal points.
        self._has_point_dialect = reader.delimiter is None or (reader.delimiter == "," and not self._is_single_column)

    def parse_column(self, cells: pa.Array, column: Column, index: int) -> ParsedColumn:
        """Parse the cells of the file's column `index`."""
        if index not in self._columns or not isinstance(cells, pa.StringArray):
            return parse_column(cells, column)
        return (
            self._parse_dates(cells, column, index)
            if column.type == "date"
            else self._parse_numbers(cells, column, index)
        )

    def _parse_dates(self, cells: pa.Array, column: Column, index: int) -> ParsedColumn:
        order = self._reader.options.date_order
        if order is None and has_ambiguous_date(cells):
            evidence = self._file_evidence[index]
            if not evidence.total() and len(other_evidence := self._sum_evidence("date")) == 1:
                evidence = other_evidence
            order = choose_date_order(evidence)
            if not evidence.total() and self._has_upload_dialect:
                order = column.date_order
        return parse_column(cells, replace(column, date_order=order))

    def _parse_numbers(self, cells: pa.Array, column: Column, index: int) -> ParsedColumn:
        if decimal := self._reader.options.decimal:
            return parse_column(cells, replace(column, decimal=decimal))
        is_point_expected = self._has_point_dialect or (column.decimal != "," and self._reader.delimiter != ";")
        if (
            is_point_expected
            and not self._has_decimal_commas
            and (numbers := try_cast_numeric(cells, None)) is not None
        ):
            return ParsedColumn(numbers, {})
        if not has_ambiguous_number(cells):
            decimal = choose_decimal(count_decimal_evidence(cells[:HEAD_ROW_COUNT]))  # only selects the fastest parser
            return parse_column(cells, replace(column, decimal=decimal))
        decimal = choose_decimal(self._file_evidence[index]) or choose_decimal(self._sum_evidence("number"))
        if decimal is None and self._has_upload_dialect and not self._is_single_column:
            decimal = column.decimal
        column = replace(column, decimal=decimal)
        if decimal or is_point_expected:
            return parse_column(cells, column)
        return parse_distinct_values(cells, column, _reject_ambiguous_number)

    @cached_property
    def _has_decimal_commas(self) -> bool:
        indices = [index for index, column in self._columns.items() if column.type == "number"]
        cells = [row.cells[index] for row in self._reader.head for index in indices if "," in row.cells[index]]
        return choose_decimal(count_decimal_evidence(pa.array(cells, pa.string()))) == ","

    @cached_property
    def _file_evidence(self) -> dict[int, Evidence]:
        evidence = {index: Counter[str]() for index in self._columns}
        for columns in self._read_columns():
            for index, column in self._columns.items():
                if isinstance(columns[index], pa.StringArray):
                    count_evidence = count_date_evidence if column.type == "date" else count_decimal_evidence
                    evidence[index] += count_evidence(columns[index])
        return evidence

    def _sum_evidence(self, column_type: str) -> Evidence:
        return sum(
            (self._file_evidence[index] for index, column in self._columns.items() if column.type == column_type),
            Counter(),
        )


def _reject_ambiguous_number(value: object, column: Column) -> object:
    if AMBIGUOUS_NUMBER_PATTERN.fullmatch(split_quantity(str(value)).number):
        raise make_ambiguous_number_error(str(value), column)
    return parse_value(value, column)
