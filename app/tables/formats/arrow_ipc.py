"""Reads Arrow IPC streams and files. Sizes are checked from the metadata, before any buffer is decompressed."""

import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from app.core.errors import InvalidInputError
from app.tables.formats.columnar import BYTES_PER_VALUE, build_columnar_table, check_unpacked_size, limit_text_size
from app.tables.limits import ReadLimits, check_limit
from app.tables.raw_table import RawTable, ReadRequest

ARROW_FILE_MAGIC = b"ARROW1\0\0"
ARROW_STREAM_MAGIC = b"\xff\xff\xff\xff"
MAX_FILE_HEADER_BYTES = 128  # the magic number, and padding to the writer's alignment

# Field indices in Arrow's Message.fbs. pyarrow does not expose these fields.
_MESSAGE_HEADER = 2
_DICTIONARY_BATCH_DATA = 1
_RECORD_BATCH_LENGTH = 0
_RECORD_BATCH_NODES = 1
_RECORD_BATCH_BUFFERS = 2
_RECORD_BATCH_COMPRESSION = 3


def open_arrow(file: BinaryIO, request: ReadRequest) -> RawTable:
    """Open `file` as an Arrow IPC stream, or as an IPC file (Feather), which contains one."""
    schema = check_arrow_stream(file, request.limits)
    return build_columnar_table(lambda: read_arrow_batches(file, request.limits), schema, "arrow", request)


def check_arrow_stream(file: BinaryIO, limits: ReadLimits) -> pa.Schema:
    """Check the declared sizes of the stream in `file` against `limits`, and return its schema."""
    _seek_stream_start(file)
    size = 0
    row_count = 0
    for message in pa.ipc.MessageReader.open_stream(file):
        if message.type != "schema":
            message_size = _measure_message(message)
            size += message_size.byte_count
            row_count += message_size.row_count
            check_limit(row_count, limits, "max_rows", "The data has too many rows")
            check_unpacked_size(size, limits)
    _seek_stream_start(file)
    schema = pa.ipc.open_stream(file).schema
    check_limit(len(schema), limits, "max_columns", "The data has too many columns")
    return schema


def read_arrow_batches(file: BinaryIO, limits: ReadLimits) -> Iterator[pa.RecordBatch]:
    """Yield the validated batches of a stream that passed `check_arrow_stream`. Calls may be interleaved."""

    def read_batches() -> Iterator[pa.RecordBatch]:
        _seek_stream_start(file)
        for batch in pa.ipc.open_stream(file):
            batch.validate(full=True)
            offset = file.tell()
            yield batch
            file.seek(offset)

    return limit_text_size(read_batches(), limits)


def _seek_stream_start(file: BinaryIO) -> None:
    file.seek(0)
    header = file.read(MAX_FILE_HEADER_BYTES)
    file.seek(max(0, header.find(ARROW_STREAM_MAGIC)) if header.startswith(ARROW_FILE_MAGIC) else 0)


class _MessageSize(NamedTuple):
    row_count: int
    byte_count: int


class _FlatBufferTable(NamedTuple):
    """A table at `position` in the FlatBuffers message `data`."""

    data: bytes
    position: int

    def _read(self, code: str, position: int) -> int:
        return int(struct.unpack_from(code, self.data, position)[0])

    def find_field(self, index: int) -> int | None:
        vtable = self.position - self._read("<i", self.position)
        entry = 4 + 2 * index
        offset = self._read("<H", vtable + entry) if entry < self._read("<H", vtable) else 0
        return self.position + offset if offset else None

    def get_int64(self, index: int) -> int:
        position = self.find_field(index)
        return 0 if position is None else self._read("<q", position)

    def get_table(self, index: int) -> _FlatBufferTable:
        position = self.find_field(index)
        if position is None:
            raise struct.error("a required field is absent")
        return _FlatBufferTable(self.data, position + self._read("<I", position))

    def get_int64_pairs(self, index: int) -> list[tuple[int, int]]:
        start = self.get_table(index).position
        return list(struct.iter_unpack("<qq", self.data[start + 4 : start + 4 + 16 * self._read("<I", start)]))


def _measure_message(message: pa.ipc.Message) -> _MessageSize:
    metadata = message.metadata.to_pybytes()
    is_dictionary = message.type == "dictionary"
    try:
        batch = _FlatBufferTable(metadata, struct.unpack_from("<I", metadata)[0]).get_table(_MESSAGE_HEADER)
        if is_dictionary:
            batch = batch.get_table(_DICTIONARY_BATCH_DATA)
        value_count = sum(abs(length) for length, _ in batch.get_int64_pairs(_RECORD_BATCH_NODES))
        is_compressed = batch.find_field(_RECORD_BATCH_COMPRESSION) is not None
        byte_count = 0
        for offset, length in batch.get_int64_pairs(_RECORD_BATCH_BUFFERS):
            byte_count += abs(length)
            if is_compressed and length:  # the buffer starts with its uncompressed length, or with -1
                byte_count += max(0, struct.unpack_from("<q", message.body or b"", offset)[0] - length)
        row_count = 0 if is_dictionary else abs(batch.get_int64(_RECORD_BATCH_LENGTH))
    except struct.error:
        raise InvalidInputError("unreadable_file", "The Arrow data has invalid metadata. Write it again.") from None
    return _MessageSize(row_count, max(byte_count, value_count * BYTES_PER_VALUE))
