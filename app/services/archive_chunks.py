"""The rows in an archive, as MessagePack. Unlike Arrow's own format, plain arrays cannot expand when they are read."""

from collections.abc import Callable
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.arrays import Int64Array
from app.core.messages import format_value
from app.core.schema import Column, Schema
from app.core.values import get_arrow_type
from app.model import Examples, FeatureEncoder, Features, RowBatch
from app.services.archive_frames import require
from app.storage import NO_IDS, Segment

type _FloatType = Literal["<f4", "<f8"]

_NULL_LENGTH = -1


class _NumericCells(msgspec.Struct, frozen=True, tag="numbers"):
    """Numbers, dates, or vectors end to end. A missing value is NaN, in every element of a vector."""

    value_type: _FloatType
    values: bytes


class _StringCells(msgspec.Struct, frozen=True, tag="strings"):
    """UTF-8 strings end to end, and the int32 length of each."""

    lengths: bytes
    content: bytes


class _Chunk(msgspec.Struct, frozen=True):
    """Format 2: int64 ids, and the typed cells of each column of the schema."""

    ids: bytes
    columns: list[_NumericCells | _StringCells]


class _Format1Chunk(msgspec.Struct, frozen=True):
    """Format 1: a matrix of encoded features, float64 labels or class codes, and the cells of the ignored columns."""

    ids: bytes
    value_type: _FloatType
    values: bytes
    labels: bytes
    ignored: list[list[str | float | None]]


def encode_chunk(ids: Int64Array, data: pa.Table) -> bytes:
    """Serialize the rows of a typed table."""
    columns = [_encode_cells(cells.combine_chunks()) for cells in data.columns]
    return msgspec.msgpack.encode(_Chunk(ids.astype("<i8").tobytes(), columns))


def decode_chunk(content: bytes, schema: Schema) -> Segment:
    """Restore the result of `encode_chunk`. Raise ValueError if its shapes or types do not match `schema`."""
    chunk = msgspec.msgpack.decode(content, type=_Chunk)
    ids = np.frombuffer(chunk.ids, "<i8").astype(np.int64)
    columns = zip(schema.columns, chunk.columns, strict=True)
    return Segment(
        ids, pa.table({column.name: _decode_cells(cells, column, len(ids)) for column, cells in columns}), NO_IDS
    )


def decode_format1_chunk(content: bytes, encoder: FeatureEncoder, check_size: Callable[[int], None]) -> Segment:
    """As `decode_chunk`. `check_size` receives the bytes that a column of codes will take as strings."""
    chunk = msgspec.msgpack.decode(content, type=_Format1Chunk)
    ids = np.frombuffer(chunk.ids, "<i8").astype(np.int64)
    values = np.frombuffer(chunk.values, chunk.value_type).reshape(len(ids), encoder.layout.width)
    labels = np.frombuffer(chunk.labels, "<f8").reshape(len(ids))
    for name, vocabulary in encoder.vocabularies.items():
        codec = encoder.codec_by_name.get(name)
        codes = values[:, codec.start] if codec else labels
        is_listed = (codes >= 0) & (codes < len(vocabulary)) & (np.floor(codes) == codes)
        require(is_listed.all(), f"column {format_value(name)} has a value that it does not list")
        byte_counts = pc.binary_length(vocabulary.arrow_values).take(codes.astype(np.int64))
        check_size(pc.sum(byte_counts).as_py() or 0)
    columns = zip(encoder.schema.ignored, chunk.ignored, strict=True)
    ignored = tuple(pa.array(cells, get_arrow_type(column), from_pandas=True) for column, cells in columns)
    return Segment(ids, encoder.decode_rows(RowBatch(Examples(ids, Features(values), labels), ignored)), NO_IDS)


def _encode_cells(cells: pa.Array) -> _NumericCells | _StringCells:
    if cells.type == pa.string():
        lengths = pc.binary_length(cells).fill_null(_NULL_LENGTH).to_numpy().astype("<i4")
        present = cells.drop_null()
        joined = pc.binary_join(pa.ListArray.from_arrays([0, len(present)], present), "")
        return _StringCells(lengths.tobytes(), joined.cast(pa.binary())[0].as_py())
    if pa.types.is_fixed_size_list(cells.type):
        elements = cells.flatten().to_numpy(zero_copy_only=False)
        values = np.full((len(cells), cells.type.list_size), np.nan, elements.dtype)
        values[np.asarray(cells.is_valid())] = elements.reshape(-1, cells.type.list_size)
    else:
        values = cells.to_numpy(zero_copy_only=False)
    value_type: _FloatType = "<f4" if values.dtype == np.float32 else "<f8"
    return _NumericCells(value_type, values.astype(value_type).tobytes())


def _decode_cells(cells: _NumericCells | _StringCells, column: Column, row_count: int) -> pa.Array:
    if isinstance(cells, _StringCells) != (get_arrow_type(column) == pa.string()):
        raise ValueError("The cells do not have their column's type.")
    if isinstance(cells, _StringCells):
        return _decode_strings(cells, row_count)
    values = np.frombuffer(cells.values, cells.value_type).reshape(row_count, max(column.vector_length, 1))
    if column.type != "vector":
        return pa.array(values[:, 0], from_pandas=True)
    is_missing = pa.array(np.isnan(values).all(axis=1))
    return pa.FixedSizeListArray.from_arrays(pa.array(values.ravel()), column.vector_length, mask=is_missing)


def _decode_strings(cells: _StringCells, row_count: int) -> pa.Array:
    lengths = np.frombuffer(cells.lengths, "<i4").reshape(row_count)
    offsets = np.concatenate([[0], np.maximum(lengths, 0).cumsum(dtype=np.int64)])
    if offsets[-1] != len(cells.content):
        raise ValueError("The lengths of the strings do not match their content.")
    validity = np.packbits(lengths >= 0, bitorder="little")
    strings = pa.Array.from_buffers(
        pa.large_string(), row_count, list(map(pa.py_buffer, (validity, offsets, cells.content)))
    )
    strings.validate(full=True)
    return strings.cast(pa.string())
