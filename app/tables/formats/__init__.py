"""Opens a file of any supported format as a `RawTable`."""

from app.tables.formats.detect import open_raw_table, translate_read_errors

__all__ = ["open_raw_table", "translate_read_errors"]
