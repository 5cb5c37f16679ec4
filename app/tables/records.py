"""Converts JSON objects to rows under a model's schema."""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value, format_values
from app.core.schema import Column, Schema
from app.core.values import flatten_record, get_arrow_type
from app.tables.column_parsing import get_value_parser


def read_records(records: Sequence[Mapping[str, object]], schema: Schema, first_row: int = 0) -> pa.Table:
    """Convert `records`, each with every feature and a label, to a table that is typed like `Table.data`.

    Args:
        first_row: The index by which errors refer to the first record.
    """
    values: dict[str, list[object]] = {column.name: [] for column in schema.columns}
    for row, nested_record in enumerate(records, first_row):
        record = flatten_record(nested_record, values)
        try:
            for key in record:
                if key not in values:
                    hint = format_suggestion(key, values) or f" The columns are {format_values(list(values))}."
                    message = f"The model has no column {format_value(key)}.{hint}"
                    raise InvalidInputError("unknown_column", message, column=key.encode(errors="replace").decode())
            for column in schema.columns:
                values[column.name].append(_parse_field(record, column, schema))
        except InvalidInputError as error:
            raise error.with_location(f"Row {row}", row=row) from None
    return pa.table({column.name: pa.array(values[column.name], get_arrow_type(column)) for column in schema.columns})


def _parse_field(record: Mapping[str, object], column: Column, schema: Schema) -> object:
    value = get_value_parser(column, schema)(record.get(column.name), column)
    if value is None and column.role == "label":
        message = f"The label {format_value(column.name)} is missing. Give one."
        raise InvalidInputError("missing_label", message, column=column.name)
    if column.role == "feature" and column.name not in record:
        message = f"Column {format_value(column.name)} is absent. Give a value, or null if it is missing."
        raise InvalidInputError("missing_column", message, column=column.name)
    return value
