"""Encoded feature values, and the position of each column among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pyarrow as pa

from app.core.arrays import BoolArray, Float64Array, FloatMatrix, Int64Array

type RowSelector = Int64Array | BoolArray | slice
type FeatureType = Literal["number", "date", "vector", "category", "text"]


@dataclass(frozen=True)
class FeatureColumn:
    """One feature column.

    Attributes:
        start: Index of its first slot in `Features.values`, or for text its index in `Features.texts`.
        width: Number of slots: the length of a vector, 0 for text, and 1 otherwise.
    """

    name: str
    type: FeatureType
    start: int
    width: int

    @property
    def slots(self) -> slice:
        return slice(self.start, self.start + self.width)


@dataclass(frozen=True)
class FeatureLayout:
    """The feature columns, in table order. Numeric slots (numbers, dates, vectors) precede category slots."""

    columns: tuple[FeatureColumn, ...]

    @cached_property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @cached_property
    def numeric_width(self) -> int:
        return sum(column.width for column in self.columns if column.type != "category")

    @cached_property
    def column_index_by_slot(self) -> Int64Array:
        """Shape (width,): the index in `columns` of the column that owns each slot."""
        indices = np.empty(self.width, np.int64)
        for index, column in enumerate(self.columns):
            indices[column.slots] = index
        return indices

    def get_columns(self, feature_type: FeatureType) -> list[FeatureColumn]:
        return [column for column in self.columns if column.type == feature_type]


@dataclass(frozen=True)
class Features:
    """The encoded, unscaled features of rows or queries.

    Attributes:
        values: Shape (row_count, layout.width). A missing number is NaN, and a date is in seconds. A category is
            a code from 0, or negative if unknown. Appended rows may have codes that the fit never saw.
        texts: One string array of length row_count per text column, with null for a missing text.
    """

    values: FloatMatrix
    texts: tuple[pa.Array, ...] = ()

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def concatenate(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        texts = zip(*(batch.texts for batch in batches), strict=True)
        return cls(np.concatenate([batch.values for batch in batches]), tuple(map(pa.concat_arrays, texts)))

    def take(self, rows: RowSelector) -> Features:
        return Features(self.values[rows], tuple(take_array(text, rows) for text in self.texts))


@dataclass(frozen=True)
class Examples:
    """Labeled rows, in ascending order of id.

    Attributes:
        ids: Shape (row_count,).
        labels: Shape (row_count,): class codes, or the targets of a regression.
        sample_weights: Shape (row_count,): the multiplier of each row's vote. None means 1.
    """

    ids: Int64Array
    features: Features
    labels: Float64Array
    sample_weights: Float64Array | None = None

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: RowSelector) -> Examples:
        sample_weights = None if self.sample_weights is None else self.sample_weights[rows]
        return Examples(self.ids[rows], self.features.take(rows), self.labels[rows], sample_weights)


def take_array(array: pa.Array, rows: RowSelector) -> pa.Array:
    """Index an Arrow array as numpy would."""
    if isinstance(rows, slice):
        return array[rows]
    return array.filter(rows) if rows.dtype == bool else array.take(rows)
