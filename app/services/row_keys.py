"""The user's own row keys: their canonical form, and the checks that they are present and unique."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.arrays import BoolArray, Int64Array
from app.core.errors import ConflictError, InvalidInputError
from app.core.messages import format_value
from app.core.schema import Column, Schema
from app.core.values import get_arrow_type, parse_value
from app.model import ErrorLocator

type KeyValue = str | int | float


def normalize_keys(cells: pa.Array | pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a key column as strings or float64, so that equal keys have equal bytes."""
    cells = pa.chunked_array([cells]) if isinstance(cells, pa.Array) else cells
    # Adding 0 turns -0.0 into 0.0.
    return pc.add(cells.cast(pa.float64()), 0.0) if pa.types.is_floating(cells.type) else cells


def format_keys(cells: pa.Array | pa.ChunkedArray) -> list[str]:
    """Return the text under which each key is stored. Changing it needs a database migration."""
    return list(map(str, normalize_keys(cells).to_pylist()))


def parse_keys(values: Sequence[KeyValue], column: Column) -> pa.Array:
    """Parse the keys in the request field `delete` as cells of `column`."""
    keys = []
    for index, value in enumerate(values):
        try:
            keys.append(parse_value(value, column))
            if keys[-1] is None:
                raise _make_missing_key_error(column.name)
        except InvalidInputError as error:
            raise error.with_location(f"Item {index} of 'delete'", field="delete") from None
    return pa.array(keys, get_arrow_type(column))


def has_key_or_label(data: pa.Table, key_name: str, schema: Schema) -> BoolArray:
    """Return a mask of shape (row_count,). A line with neither, such as a footnote, is not a row."""
    return np.asarray(pc.or_(pc.is_valid(data[key_name]), pc.is_valid(data[schema.label.name])))


def validate_keys_present(data: pa.Table, key_name: str, locate_error: ErrorLocator) -> None:
    if data[key_name].null_count:
        index = pc.index(pc.is_null(data[key_name]), True).as_py()
        raise locate_error(index, _make_missing_key_error(key_name))


def validate_keys(data: pa.Table, key_name: str, locate_error: ErrorLocator, *, is_append: bool = False) -> None:
    """Raise an error for the first missing or repeated key. A repetition in an append is a ConflictError."""
    validate_keys_present(data, key_name, locate_error)
    keys = normalize_keys(data[key_name])
    repeated_indices = np.flatnonzero(find_key_indices(keys, keys) != np.arange(len(keys)))
    if len(repeated_indices):
        index = int(repeated_indices[0])
        reason = "occurs in an earlier row too. Each row needs its own key"
        raise make_duplicate_key_error(data, key_name, index, reason, locate_error, is_conflict=is_append)


def find_key_indices(keys: pa.ChunkedArray, candidates: pa.ChunkedArray) -> Int64Array:
    """Return the first index in `candidates` of each of `keys`, or -1. Both come from `normalize_keys`."""
    indices: Int64Array = pc.index_in(keys, value_set=candidates).fill_null(-1).to_numpy().astype(np.int64)
    return indices


def make_duplicate_key_error(
    data: pa.Table, key_name: str, index: int, reason: str, locate_error: ErrorLocator, *, is_conflict: bool
) -> InvalidInputError | ConflictError:
    """Return the error "The key ... `reason`." for the row at `index` of `data`."""
    key = data[key_name][index].as_py()
    formatted_key = format_value(int(key) if isinstance(key, float) and key.is_integer() else key)
    message = f"The key {formatted_key} in column {format_value(key_name)} {reason}."
    error = locate_error(index, InvalidInputError("duplicate_key", message, column=key_name))
    return ConflictError(error.code, error.message, **error.location) if is_conflict else error


def _make_missing_key_error(key_name: str) -> InvalidInputError:
    message = f"The key column {format_value(key_name)} has no value. Each row needs a key."
    return InvalidInputError("missing_key", message, column=key_name)
