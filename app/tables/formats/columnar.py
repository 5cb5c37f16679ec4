"""Converts Arrow record batches, from Parquet or Arrow IPC, to a raw table."""

from collections.abc import Callable, Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.tables.arrays import is_list_type, is_numeric_type, to_text
from app.tables.limits import ReadLimits, check_limit
from app.tables.raw_table import HEAD_ROW_COUNT, Block, RawTable, ReadPlan, ReadRequest, Row

BYTES_PER_VALUE = 4  # the least that a value takes once decoded, however well it is compressed
INT32S_PER_STRING_VIEW = 4

type BatchReader = Callable[[], Iterator[pa.RecordBatch]]


def build_columnar_table(
    read_batches: BatchReader, schema: pa.Schema, format_name: str, request: ReadRequest
) -> RawTable:
    """Build a raw table from a function that reads the file's batches from the start."""

    def flatten(batch: pa.RecordBatch) -> list[tuple[str, pa.Array]]:
        return flatten_columns(zip(schema.names, batch.columns, strict=True), request.expected_names, request.limits)

    first_batch = next((batch for batch in read_batches() if batch.num_rows), None)
    if first_batch is None:
        return RawTable({"format": format_name}, [], lambda _: iter(()))
    head_columns = flatten(first_batch[:HEAD_ROW_COUNT])
    names = [name for name, _ in head_columns]
    is_nested = names != schema.names
    type_by_name: dict[str, pa.DataType] = {}
    if is_nested:  # a later row may have a longer list, and so more columns
        for batch in read_batches():
            type_by_name |= {name: array.type for name, array in flatten(batch)}
            check_limit(len(type_by_name), request.limits, "max_columns", "The file has too many columns")
        root_indices = {name: index for index, name in enumerate(schema.names)}
        names = sorted(type_by_name, key=lambda name: root_indices.get(name, root_indices.get(name.split(".")[0], 0)))

    def get_columns(batch: pa.RecordBatch) -> list[pa.Array]:
        if not is_nested:
            return [array for _, array in flatten(batch)]
        array_by_name = dict(flatten(batch))
        return [
            array_by_name[name] if name in array_by_name else _normalize_array(pa.nulls(len(batch), type_by_name[name]))
            for name in names
        ]

    def read_blocks(_: ReadPlan) -> Iterator[Block]:
        line_number = 1
        for batch in read_batches():
            if batch.num_rows:
                yield Block(get_columns(batch), np.arange(line_number, line_number + batch.num_rows))
                line_number += batch.num_rows

    head_cells = [to_text(array).to_pylist() for array in get_columns(first_batch[:HEAD_ROW_COUNT])]
    head = [Row(line_number, list(cells)) for line_number, cells in enumerate(zip(*head_cells, strict=True), 1)]
    return RawTable({"format": format_name}, head, read_blocks, names, row_label="row")


def flatten_columns(
    columns: Iterable[tuple[str, pa.Array]], expected_names: Collection[str], limits: ReadLimits
) -> list[tuple[str, pa.Array]]:
    """Flatten nested columns as `flatten_record` does, and convert each to a type that a `Block` allows."""
    flattened = []
    for name, array in columns:
        if isinstance(array, pa.ExtensionArray):
            array = array.storage
        if pa.types.is_map(array.type):
            array = pa.ListArray.from_arrays(array.offsets, array.values)
        if pa.types.is_struct(array.type):
            children = [
                (f"{name}.{field.name}", child) for field, child in zip(array.type, array.flatten(), strict=True)
            ]
            flattened += flatten_columns(children, expected_names, limits)
        elif is_list_type(array.type) and not _is_vector_column(name, array.type, expected_names):
            flattened += flatten_columns(_split_list_column(name, array, limits), expected_names, limits)
        elif pa.types.is_nested(array.type) and not is_list_type(array.type):
            message = (
                f"Column {format_value(name)} has the unsupported type {format_value(str(array.type))}. Convert it."
            )
            raise InvalidInputError("unknown_format", message, column=name)
        else:
            flattened.append((name, _normalize_array(array)))
    return flattened


def _is_vector_column(name: str, list_type: pa.DataType, expected_names: Collection[str]) -> bool:
    return is_numeric_type(list_type.value_type) and f"{name}.0" not in expected_names


def _split_list_column(name: str, lists: pa.Array, limits: ReadLimits) -> Iterator[tuple[str, pa.Array]]:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    max_length = int(lengths.max(initial=0))
    check_limit(max_length, limits, "max_columns", f"The lists in column {format_value(name)} are too long")
    check_unpacked_size(BYTES_PER_VALUE * max_length * len(lists), limits)
    elements = pc.list_flatten(lists)
    offsets = np.cumsum(lengths) - lengths
    for index in range(max_length):
        yield f"{name}.{index}", elements.take(pa.array(offsets + index, mask=lengths <= index))


def _normalize_array(array: pa.Array) -> pa.Array:
    if pa.types.is_float16(array.type):
        return array.cast(pa.float32())
    if pa.types.is_dictionary(array.type):
        return to_text(array.dictionary).take(array.indices).fill_null("")
    return array if is_numeric_type(array.type) or is_list_type(array.type) else to_text(array)


def check_unpacked_size(size: int, limits: ReadLimits) -> None:
    """Raise `too_large` if `size` bytes exceed `max_unpacked_bytes`."""
    check_limit(size, limits, "max_unpacked_bytes", "The data is too large when unpacked")


def limit_text_size(batches: Iterable[pa.RecordBatch], limits: ReadLimits) -> Iterator[pa.RecordBatch]:
    """Yield `batches` until their text, with dictionaries and views expanded, exceeds `max_unpacked_bytes`."""
    size = 0
    for batch in batches:
        size += sum(map(_count_text_bytes, batch.columns))
        check_unpacked_size(size, limits)
        yield batch


def _count_text_bytes(array: pa.Array) -> int:
    if isinstance(array, pa.ExtensionArray):
        return _count_text_bytes(array.storage)
    if isinstance(array, pa.StructArray):
        return sum(map(_count_text_bytes, array.flatten()))
    if isinstance(array, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return _count_text_bytes(array.values)
    if isinstance(array, pa.DictionaryArray):
        lengths = _get_text_lengths(array.dictionary)
        return 0 if lengths is None else int(pc.sum(lengths.take(array.indices)).as_py() or 0)
    lengths = _get_text_lengths(array)
    return 0 if lengths is None else int(pc.sum(lengths).as_py() or 0)


def _get_text_lengths(array: pa.Array) -> pa.Array | None:
    if isinstance(array, pa.StringViewArray | pa.BinaryViewArray) and len(array):
        views = np.frombuffer(array.buffers()[1], np.uint32, (array.offset + len(array)) * INT32S_PER_STRING_VIEW)
        return pa.array(views[::INT32S_PER_STRING_VIEW][array.offset :], mask=array.is_null().to_numpy(False))
    is_text = isinstance(array, pa.StringArray | pa.LargeStringArray | pa.BinaryArray | pa.LargeBinaryArray)
    return pc.binary_length(array) if is_text or type(array) is pa.FixedSizeBinaryArray else None
