"""Encoded query points, from JSON values or from a typed table."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from app.core.arrays import Float64Array
from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value, format_values
from app.core.schema import Column
from app.core.values import flatten_record, parse_value
from app.model.columns import ColumnCodec
from app.model.encoder import FeatureEncoder
from app.model.features import Features
from app.model.vocabulary import UNKNOWN_CODE

NUMBER_TYPES = frozenset({int, float})
MIN_VECTORIZED_POINT_COUNT = 9


class Queries(NamedTuple):
    """A batch of query points.

    Attributes:
        features: With C-contiguous float64 values.
        filter_values: For each column that a filter reads from the queries, its parsed value in every query.
        unknown_categories: The text of each unknown category, by query index and slot, for warning messages.
    """

    features: Features
    filter_values: Mapping[str, Sequence[Any]] = {}
    unknown_categories: Mapping[tuple[int, int], str] = {}

    @classmethod
    def from_table(cls, data: pa.Table, encoder: FeatureEncoder, filter_columns: Sequence[Column] = ()) -> Queries:
        """Encode a typed table that has the features and `filter_columns`."""
        features = encoder.encode_features(data)
        filter_values = {column.name: data[column.name].to_pylist() for column in filter_columns}
        return cls(Features(features.values.astype(np.float64, copy=False), features.texts), filter_values)

    @classmethod
    def from_points(
        cls, point_batches: Iterable[list[Any]], encoder: FeatureEncoder, filter_columns: Sequence[Column] = ()
    ) -> Queries:
        """Encode JSON points: objects keyed by column, or lists in the order of the features.

        The points come in batches, so that they need not all be Python objects at once.
        """
        batches = []
        filter_values: dict[str, list[Any]] = {column.name: [] for column in filter_columns}
        unknown_categories: dict[tuple[int, int], str] = {}
        first_index = 0
        for points in point_batches:
            batches.append(_encode_points(points, encoder, first_index, unknown_categories))
            for column in filter_columns:
                filter_values[column.name] += [
                    _parse_filter_value(point, index, column, encoder)
                    for index, point in enumerate(points, first_index)
                ]
            first_index += len(points)
        return cls(Features.concatenate(batches), filter_values, unknown_categories)


def locate_point_error(point_index: int, error: InvalidInputError) -> InvalidInputError:
    return error.with_location(f"Point {point_index}", point=point_index)


def _encode_points(
    points: list[Any], encoder: FeatureEncoder, first_index: int, unknown_categories: dict[tuple[int, int], str]
) -> Features:
    """Encode points whose indices in the request start at `first_index`, and add to `unknown_categories`."""
    feature_count = len(encoder.codecs)
    rows = [
        point if type(point) is list and len(point) == feature_count else _order_by_feature(point, encoder, index)
        for index, point in enumerate(points, first_index)
    ]
    if not encoder.formatted_codecs and (values := _try_convert_numbers(rows)) is not None:
        return Features(values)

    values = np.empty((len(rows), encoder.layout.width))
    texts = []
    for codec, cells in zip(encoder.codecs, zip(*rows, strict=True), strict=True):
        if codec.column.type == "number" and len(cells) >= MIN_VECTORIZED_POINT_COUNT:
            numbers = _try_convert_numbers([cells])
            if numbers is not None:
                values[:, codec.start] = numbers[0]
                continue
        encoded_cells = _encode_cells(cells, codec, first_index, unknown_categories)
        if codec.storage == "text":
            texts.append(pa.array(encoded_cells, pa.large_string()))
        elif codec.column.type == "vector":
            values[:, codec.start : codec.start + codec.width] = encoded_cells
        else:
            values[:, codec.start] = encoded_cells
    return Features(values, tuple(texts))


def _encode_cells(
    cells: Sequence[Any], codec: ColumnCodec, first_index: int, unknown_categories: dict[tuple[int, int], str]
) -> list[Any]:
    results_by_text: dict[str, tuple[Any, Any]] = {}
    is_category = codec.storage == "category"
    encoded_cells = []
    for index, cell in enumerate(cells, first_index):
        result = results_by_text.get(cell) if type(cell) is str else None
        if result is None:
            value = _parse_cell(cell, codec.column, index)
            result = value, codec.encode_value(value)
            if type(cell) is str:
                results_by_text[cell] = result
        encoded_cells.append(result[1])
        if is_category and result[1] == UNKNOWN_CODE:
            unknown_categories[index, codec.start] = result[0]
    return encoded_cells


def _try_convert_numbers(rows: list[Any]) -> Float64Array | None:
    """Convert the rows in one step if they hold only numbers. Their magnitudes are checked later."""
    if not NUMBER_TYPES.issuperset(map(type, chain.from_iterable(rows))):
        return None
    try:
        return np.array(rows, np.float64)
    except OverflowError:
        return None


def _parse_cell(cell: object, column: Column, point_index: int) -> Any:
    try:
        return parse_value(cell, column)
    except InvalidInputError as error:
        raise locate_point_error(point_index, error) from None


def _parse_filter_value(point: Any, point_index: int, column: Column, encoder: FeatureEncoder) -> Any:
    if not isinstance(point, dict):
        point = dict(zip(encoder.feature_names, _order_by_feature(point, encoder, point_index), strict=True))
    elif column.name not in point:
        point = flatten_record(point, encoder.column_by_name)
    if column.name not in point:
        message = f"Point {point_index} lacks column {format_value(column.name)}, which 'filter' reads from it."
        raise InvalidInputError("missing_column", message, point=point_index, column=column.name)
    return _parse_cell(point[column.name], column, point_index)


def _order_by_feature(point: Any, encoder: FeatureEncoder, point_index: int) -> list[Any]:
    """Return a point's values in the order of the features."""
    names = encoder.feature_names
    columns = encoder.column_by_name
    if isinstance(point, list) and len(point) == len(names):
        return point
    if isinstance(point, list) and len(names) == 1 and columns[names[0]].type == "vector":
        return [point]  # the only feature is a vector, and this is it
    if not isinstance(point, dict):
        found = f"has {len(point)} values" if isinstance(point, list) else f"is {format_value(point)}"
        expected = f"an object or a list of {len(names)}: {format_values(names)}"
        raise InvalidInputError("bad_point", f"Point {point_index} {found}, but must be {expected}.", point=point_index)
    if not point.keys() <= columns.keys():
        point = flatten_record(point, columns)
        for name in point:
            if name not in columns:
                raise _make_unknown_column_error(name, point, encoder, point_index)
    try:
        return [point[name] for name in names]
    except KeyError as error:
        (name,) = error.args
        message = f"Point {point_index} lacks column {format_value(name)}. Give a value, or null if it is missing."
        raise InvalidInputError("missing_column", message, point=point_index, column=name) from None


def _make_unknown_column_error(
    name: str, point: Mapping[str, Any], encoder: FeatureEncoder, point_index: int
) -> InvalidInputError:
    absent_names = [feature for feature in encoder.feature_names if feature not in point]
    hint = format_suggestion(name, absent_names) or format_suggestion(name, encoder.column_by_name)
    hint = hint or f" It needs {format_values(encoder.feature_names)}."
    message = f"Point {point_index} has column {format_value(name)}, which the model lacks.{hint}"
    return InvalidInputError("unknown_column", message, point=point_index, column=name)
