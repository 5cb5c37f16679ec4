"""Converts a typed table to the types that data frame libraries expect."""

import pyarrow as pa
import pyarrow.compute as pc

from app.core.schema import Column, Schema

_MICROSECONDS_PER_SECOND = 1e6


def convert_for_export(schema: Schema, data: pa.Table) -> pa.Table:
    """Return `data` with timestamps for dates and integers for integer labels. Other columns are kept.

    Numbers become float64, because one model's batches can differ in precision, and a file has one schema.
    """
    column_by_name = {column.name: column for column in schema.columns}
    arrays = [
        _convert_column(cells, column_by_name[name], schema) if name in column_by_name else cells
        for name, cells in zip(data.column_names, data.columns, strict=True)
    ]
    return pa.table(arrays, data.column_names)


def _convert_column(cells: pa.ChunkedArray, column: Column, schema: Schema) -> pa.ChunkedArray:
    if column.role == "label" and schema.integer_labels:
        return cells.cast(pa.int64())
    if pa.types.is_fixed_size_list(cells.type):
        return cells.cast(pa.list_(pa.float64()))
    if not pa.types.is_floating(cells.type):
        return cells
    numbers = cells.cast(pa.float64())
    if column.type != "date":
        return numbers
    return (
        pc.round(pc.multiply(numbers, _MICROSECONDS_PER_SECOND)).cast(pa.int64(), safe=False).cast(pa.timestamp("us"))
    )
