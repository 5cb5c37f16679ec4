"""Reads Parquet."""

import io
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa

from app.tables.formats.columnar import BYTES_PER_VALUE, build_columnar_table, check_unpacked_size, limit_text_size
from app.tables.limits import check_limit
from app.tables.raw_table import CELLS_PER_BLOCK, RawTable, ReadRequest

# The expanded size of delta-encoded text is unknown until it is read, so it is read in small batches.
DELTA_ROWS_PER_BATCH = 1024
_DELTA_ENCODINGS = {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}


def open_parquet(file: BinaryIO, request: ReadRequest) -> RawTable:
    """Open `file` as Parquet, after checking its declared size against the limits."""
    import pyarrow.parquet  # slow to import

    limits = request.limits
    metadata = pyarrow.parquet.read_metadata(file)
    check_limit(metadata.num_rows, limits, "max_rows", "The file has too many rows")
    check_limit(metadata.num_columns, limits, "max_columns", "The file has too many columns")
    _validate_column_chunks(file, metadata)
    row_groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = [row_group.column(index) for row_group in row_groups for index in range(metadata.num_columns)]
    size = sum(max(chunk.total_uncompressed_size, chunk.num_values * BYTES_PER_VALUE) for chunk in chunks)
    check_unpacked_size(size, limits)

    # Text stays dictionary-encoded until its expanded size is checked. Arrow cannot do that for delta encodings.
    delta_indices = {
        position % metadata.num_columns
        for position, chunk in enumerate(chunks)
        if _DELTA_ENCODINGS.intersection(chunk.encodings)
    }
    dictionary_indices = set(range(metadata.num_columns)) - delta_indices
    try:
        parquet = pyarrow.parquet.ParquetFile(
            file, metadata=metadata, read_dictionary=dictionary_indices, pre_buffer=False
        )
    except KeyError as error:
        raise pa.ArrowInvalid(f"The footer has an invalid column path: {error}") from None
    value_count = sum(chunk.num_values for chunk in chunks)
    rows_per_batch = max(1, CELLS_PER_BLOCK * metadata.num_rows // max(1, value_count))
    if delta_indices:
        rows_per_batch = min(rows_per_batch, DELTA_ROWS_PER_BATCH)

    def read_batches() -> Iterator[pa.RecordBatch]:
        # One row group at a time: Arrow cannot join the dictionaries of nested columns across row groups.
        for index in range(metadata.num_row_groups):
            yield from parquet.iter_batches(rows_per_batch, row_groups=[index])

    return build_columnar_table(
        lambda: limit_text_size(read_batches(), limits), parquet.schema_arrow, "parquet", request
    )


class _ReadAttemptedError(Exception):
    pass


class _UnreadableFile(io.RawIOBase):
    """Has the size of a file, but raises on the first read."""

    def __init__(self, size: int) -> None:
        self._size = size

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._size

    def read(self, size: int = -1) -> bytes:
        raise _ReadAttemptedError


def _validate_column_chunks(file: BinaryIO, metadata: Any) -> None:
    """Raise an error if a column chunk's metadata is corrupt, for which `row_group.column` would abort the process.

    Arrow parses every chunk's metadata, with error handling, when it plans a read. No value may be decoded before
    the size is checked, so the planned read is made to fail.
    """
    import pyarrow.parquet

    source = pa.PythonFile(_UnreadableFile(file.seek(0, io.SEEK_END)), "r")
    with suppress(_ReadAttemptedError):
        next(pyarrow.parquet.ParquetFile(source, metadata=metadata, pre_buffer=True).iter_batches(), None)
