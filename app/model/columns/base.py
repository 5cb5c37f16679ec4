"""The interface between a column type and the encoded features."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

import pyarrow as pa

from app.core.arrays import FloatMatrix
from app.core.schema import Column
from app.model.features import Features
from app.model.statistics import RowStatistics
from app.model.vocabulary import Vocabulary


class ColumnCodec(ABC):
    """Converts one column between typed cells, encoded features and JSON values.

    Args:
        column: The column.
        start: Index of its first slot in `Features.values`, or for text its index in `Features.texts`.
        vocabularies: The vocabulary of each category column, by name.
    """

    storage: ClassVar[Literal["numeric", "category", "text"]] = "numeric"
    unit_size: ClassVar[float] = 1.0  # the encoded size of a difference of 1 under scale=none
    has_range: ClassVar[bool] = False  # whether its minimum and maximum are meaningful to users

    def __init__(self, column: Column, start: int, vocabularies: Mapping[str, Vocabulary]) -> None:
        self.column = column
        self.name = column.name
        self.start = start
        self.width = self.get_width(column)

    @staticmethod
    def get_width(column: Column) -> int:
        """Return the column's number of slots in `Features.values`."""
        return 1

    def encode_cells(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Convert a typed table's column to floats, which `to_slots` reads in blocks."""
        return cells

    def to_slots(self, encoded_cells: pa.ChunkedArray) -> FloatMatrix:
        """Return shape (width, row_count), with NaN for a missing value."""
        slots: FloatMatrix = encoded_cells.to_numpy()[None]
        return slots

    def encode_value(self, value: Any) -> Any:
        """Convert one result of `parse_value` to what the column's slots hold."""
        return float("nan") if value is None else value

    @abstractmethod
    def decode(self, features: Features) -> pa.Array:
        """Return the column as a typed table has it."""

    @abstractmethod
    def format(self, features: Features) -> list[Any]:
        """Return the column's JSON value for each row."""

    def format_number(self, value: float) -> float | str:
        """Return the JSON value of one numeric slot's value."""
        return value

    def count_missing(self, statistics: RowStatistics) -> int:
        return int(statistics.missing_by_slot[self.start])

    def describe(self, statistics: RowStatistics) -> dict[str, Any]:
        """Return the fields of the model card that are specific to the type."""
        return {}
