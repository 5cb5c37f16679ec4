"""Converts files to typed tables, and tables to CSV.

The public names are imported on first use, so that importing `app.tables.options` does not load pyarrow.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from app.tables.column_resolver import ColumnResolver
    from app.tables.csv_writer import format_date_columns, write_csv
    from app.tables.limits import ReadLimits, check_limit
    from app.tables.options import ColumnOptions, ReadOptions
    from app.tables.records import read_records
    from app.tables.retype import RetypedTable, retype_table
    from app.tables.rows import Batch, LabeledRows, read_arrow_stream, read_labeled_rows, read_query_table, read_rows
    from app.tables.upload import Upload, read_table

__all__ = [
    "Batch",
    "ColumnOptions",
    "ColumnResolver",
    "LabeledRows",
    "ReadLimits",
    "ReadOptions",
    "RetypedTable",
    "Upload",
    "check_limit",
    "format_date_columns",
    "read_arrow_stream",
    "read_labeled_rows",
    "read_query_table",
    "read_records",
    "read_rows",
    "read_table",
    "retype_table",
    "write_csv",
]

_PUBLIC_MODULES = ("options", "limits", "column_resolver", "csv_writer", "records", "upload", "rows", "retype")

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for module_name in _PUBLIC_MODULES:
                module = import_module(f"{__name__}.{module_name}")
                if hasattr(module, name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
