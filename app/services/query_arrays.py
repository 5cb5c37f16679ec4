"""Encodes queries that arrive as arrays or as a binary table. Plain numbers never become Python objects."""

import io
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from app.core.errors import InvalidInputError, LimitExceededError
from app.core.model_options import PredictOptions
from app.model import Features, Predictor, Queries, locate_point_error
from app.services.file_predictions import list_filter_column_names
from app.services.options import TableFormat
from app.services.predictions import resolve_k
from app.settings import Settings
from app.tables import Batch, ReadOptions, read_arrow_stream, read_query_table, read_rows

_VALUES_PER_CHUNK = 20_000  # creating Python objects holds the GIL
_NUMERIC_KINDS = "fiu"


def encode_tensors(predictor: Predictor, tensors: Mapping[str, np.ndarray], options: PredictOptions) -> Queries:
    """Encode one array of shape (point_count, feature_count) under any name, or one array for each column.

    A column's array has shape (point_count,) or (point_count, 1), or (point_count, length) for a vector.
    """
    encoder = predictor.model.encoder
    first_name, first_array = next(iter(tensors.items()))
    is_matrix = len(tensors) == 1 and (first_name not in encoder.column_by_name or len(encoder.codecs) > 1)
    if is_matrix:
        matrix = first_array.reshape(len(first_array), -1)
        is_numeric = matrix.dtype.kind in _NUMERIC_KINDS
        if is_numeric and _accepts_matrix(predictor, options) and matrix.shape[1] == encoder.layout.width:
            return Queries(Features(np.array(matrix, np.float64, order="C")))
        return predictor.encode_points(_iterate_list_points(matrix), options)

    is_numeric = all(array.dtype.kind in _NUMERIC_KINDS for array in tensors.values())
    if is_numeric and _accepts_matrix(predictor, options) and tensors.keys() == encoder.codec_by_name.keys():
        columns = [tensors[codec.name].reshape(len(first_array), -1) for codec in encoder.codecs]
        if all(column.shape[1] == codec.width for column, codec in zip(columns, encoder.codecs, strict=True)):
            return Queries(Features(np.concatenate(columns, axis=1, dtype=np.float64)))
    return predictor.encode_points(_iterate_object_points(predictor, tensors), options)


def read_table_queries(
    predictor: Predictor, body: bytes, table_format: TableFormat, options: PredictOptions, settings: Settings
) -> Queries:
    """Encode a request body in Arrow or Parquet. The limits on JSON apply to it after decompression."""
    limits = settings.model_copy(update={"max_unpacked_bytes": settings.max_json_bytes})
    try:
        data = _read_typed_table(predictor, body, table_format, options, limits)
    except LimitExceededError as error:
        message = error.message.replace("KNN_MAX_UNPACKED_BYTES", "KNN_MAX_JSON_BYTES")
        raise LimitExceededError(error.code, message, **error.location) from None
    return predictor.encode_table(data, options)


def _read_typed_table(
    predictor: Predictor, body: bytes, table_format: TableFormat, options: PredictOptions, limits: Settings
) -> pa.Table:
    schema = predictor.model.schema
    required_columns = list_filter_column_names(predictor, options)
    batches: Iterable[Batch]
    if table_format is TableFormat.ARROW:
        table = read_arrow_stream(body, limits)
        if not len(table):
            raise InvalidInputError("no_points", "The table has no rows. Send one row for each point.")
        resolve_k(predictor, options, len(table), limits.max_neighbors)
        batches = [read_query_table(table, schema, limits, required_columns=required_columns)]
    else:
        batches = read_rows(io.BytesIO(body), schema, ReadOptions(), limits, required_columns=required_columns)
    tables: list[pa.Table] = []
    for batch in batches:
        for index, error in batch.errors.items():
            raise locate_point_error(sum(map(len, tables)) + index, error)
        tables.append(batch.data)
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables, promote_options="permissive")


def _accepts_matrix(predictor: Predictor, options: PredictOptions) -> bool:
    """Whether a matrix of numbers in the order of the features is already encoded."""
    encoder = predictor.model.encoder
    has_only_numbers = all(codec.column.type == "vector" for codec in encoder.formatted_codecs)
    return has_only_numbers and not predictor.get_filter_columns(options)


def _convert_to_lists(array: np.ndarray) -> list[Any]:
    """Return the values as JSON would have them, with None for NaN."""
    if array.dtype.kind == "f" and (is_missing := np.isnan(array)).any():
        array = np.where(is_missing, None, array.astype(object))  # type: ignore[call-overload]
    values: list[Any] = array.tolist()
    return values


def _iterate_list_points(matrix: np.ndarray) -> Iterator[list[Any]]:
    chunk_size = _VALUES_PER_CHUNK // matrix.shape[1] + 1
    for start in range(0, len(matrix), chunk_size):
        yield _convert_to_lists(matrix[start : start + chunk_size])


def _iterate_object_points(predictor: Predictor, tensors: Mapping[str, np.ndarray]) -> Iterator[list[Any]]:
    column_by_name = predictor.model.encoder.column_by_name
    columns = []
    for name, array in tensors.items():
        is_vector = name in column_by_name and column_by_name[name].type == "vector"
        columns.append(array[:, 0] if array.shape[1:] == (1,) and not is_vector else array)
    point_count = len(columns[0])
    chunk_size = _VALUES_PER_CHUNK * point_count // sum(column.size for column in columns) + 1
    for start in range(0, point_count, chunk_size):
        rows = zip(*(_convert_to_lists(column[start : start + chunk_size]) for column in columns), strict=True)
        yield [dict(zip(tensors, row, strict=True)) for row in rows]
