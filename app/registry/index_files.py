"""The file format of an index: aligned arrays, a MessagePack manifest, its offset and length, and a checksum."""

import dataclasses
import math
import mmap
import os
import struct
from collections.abc import Buffer
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa

from app.core.jit import get_source_hash
from app.model.row_store import INDEXED_ROWS_TYPES, IndexedRows
from app.storage.checksums import CHECKSUM_BYTES, INITIAL_CHECKSUM, encode_checksum, update_checksum, verify_checksum

ALIGNMENT_BYTES = 64
_MANIFEST_LOCATION = struct.Struct("<QQ")
CLASS_BY_NAME = {stored_class.__name__: stored_class for stored_class in INDEXED_ROWS_TYPES}


def get_layout_hash() -> str:
    """Return a hash of the kernels' source and of the stored classes' names and fields."""
    layout = [(name, list(stored_class.__annotations__)) for name, stored_class in CLASS_BY_NAME.items()]
    return f"{get_source_hash()}{update_checksum(repr(layout).encode()):08x}"


def count_array_bytes(value: object) -> int:
    """Return the size of all the arrays in a tree of dataclasses and tuples."""
    if isinstance(value, np.ndarray | pa.Array):
        return int(value.nbytes)
    return sum(map(count_array_bytes, _get_members(value) or ()))


def write_index_file(path: Path, rows: IndexedRows) -> None:
    with path.open("wb") as file:
        writer = _ArrayWriter(file)
        manifest = msgspec.msgpack.encode(writer.write_tree(rows))
        manifest_offset = writer.write_aligned(manifest)
        writer.write(_MANIFEST_LOCATION.pack(manifest_offset, len(manifest)))
        file.write(encode_checksum(writer.checksum))


def map_index_file(path: Path, *, verify: bool) -> IndexedRows:
    """Map a file into memory. Raise ValueError if it is empty or, with `verify`, corrupt."""
    with path.open("rb") as file:
        # Copy-on-write, since numba would compile again for read-only arrays. Nothing writes, so pages stay shared.
        data = memoryview(mmap.mmap(file.fileno(), os.fstat(file.fileno()).st_size, access=mmap.ACCESS_COPY))
    if verify and verify_checksum(data) is None:
        raise ValueError(f"The index file {path.name} fails its checksum.")
    offset, length = _MANIFEST_LOCATION.unpack_from(data, len(data) - CHECKSUM_BYTES - _MANIFEST_LOCATION.size)
    rows: IndexedRows = _read_tree(msgspec.msgpack.decode(data[offset : offset + length]), data)
    return rows


class _ArrayWriter:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.checksum = INITIAL_CHECKSUM

    def write(self, content: Buffer) -> None:
        self._file.write(content)
        self.checksum = update_checksum(content, self.checksum)

    def write_aligned(self, content: Buffer) -> int:
        """Write `content` and its padding, and return its offset."""
        offset = self._file.tell()
        self.write(content)
        self.write(bytes(-self._file.tell() % ALIGNMENT_BYTES))
        return offset

    def write_tree(self, value: Any) -> Any:
        """Write the arrays in `value`, and return its manifest."""
        if isinstance(value, np.ndarray):
            return ["numpy", self.write_aligned(value.ravel().data), value.dtype.str, value.shape]
        if isinstance(value, pa.Array):
            message = pa.record_batch([value], ["cells"]).serialize()
            return ["arrow", self.write_aligned(message), message.size, str(value.type)]
        members = _get_members(value)
        return value if members is None else [type(value).__name__, *map(self.write_tree, members)]


def _read_tree(manifest: Any, data: memoryview) -> Any:
    match manifest:
        case ["numpy", offset, dtype, shape]:
            return np.frombuffer(data, dtype, math.prod(shape), offset).reshape(shape)
        case ["arrow", offset, length, type_name]:
            schema = pa.schema([("cells", pa.type_for_alias(type_name))])
            return pa.ipc.read_record_batch(pa.py_buffer(data[offset : offset + length]), schema).column(0)
        case ["tuple", *members]:
            return tuple(_read_tree(member, data) for member in members)
        case [class_name, *members]:
            return CLASS_BY_NAME[class_name](*(_read_tree(member, data) for member in members))
    return manifest


def _get_members(value: Any) -> list[Any] | None:
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return list(value) if isinstance(value, tuple) else None
