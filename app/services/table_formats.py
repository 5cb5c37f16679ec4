"""Writes a sequence of Arrow tables as one file, chunk by chunk."""

import codecs
import io
from collections.abc import Iterator
from itertools import chain
from typing import Any

import msgspec
import pyarrow as pa

from app.services.options import TableFormat
from app.tables import write_csv

_JSON_VALUES_PER_CHUNK = 50_000  # creating Python objects holds the GIL


def write_tables(tables: Iterator[pa.Table], table_format: TableFormat) -> Iterator[bytes]:
    """Yield the bytes of the file. There must be at least one table, and all must have the same schema."""
    first_table = next(tables)
    schema = first_table.schema
    tables = chain([first_table], tables)
    if table_format is TableFormat.CSV:
        yield from _write_csv(tables)
    elif table_format is TableFormat.JSON_LINES:
        yield from _write_json_lines(tables)
    else:
        sink = _DrainableSink()
        with _open_writer(sink, schema, table_format) as writer:
            for table in tables:
                writer.write_table(table)
                yield sink.drain()
        yield sink.drain()


class _DrainableSink(io.RawIOBase):
    """A write-only file whose content is taken out as it is written."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(self._chunks[-1])

    def drain(self) -> bytes:
        data = b"".join(self._chunks)
        self._chunks.clear()
        return data


def _open_writer(sink: _DrainableSink, schema: pa.Schema, table_format: TableFormat) -> Any:
    if table_format is TableFormat.ARROW:
        return pa.ipc.new_stream(sink, schema)
    import pyarrow.parquet  # slow to import

    return pyarrow.parquet.ParquetWriter(sink, schema)


def _write_csv(tables: Iterator[pa.Table]) -> Iterator[bytes]:
    first_chunk = write_csv(next(tables), header=True)
    # Excel misreads UTF-8 that has no byte order mark.
    yield first_chunk if first_chunk.isascii() else codecs.BOM_UTF8 + first_chunk
    for table in tables:
        yield write_csv(table, header=False)


def _write_json_lines(tables: Iterator[pa.Table]) -> Iterator[bytes]:
    encoder = msgspec.json.Encoder()
    for table in tables:
        values_per_row = max(table.num_columns, table.nbytes // (8 * max(table.num_rows, 1)))
        for batch in table.to_batches(max_chunksize=_JSON_VALUES_PER_CHUNK // values_per_row + 1):
            yield encoder.encode_lines(batch.to_pylist(maps_as_pydicts="strict"))
