"""Prose. It has no slots: it stays a string array, and the model's transform turns it into numbers."""

from typing import Any

import pyarrow as pa

from app.core.schema import Column
from app.model.columns.base import ColumnCodec
from app.model.features import Features
from app.model.statistics import RowStatistics


class TextCodec(ColumnCodec):
    storage = "text"

    @staticmethod
    def get_width(column: Column) -> int:
        return 0

    def encode_value(self, value: Any) -> Any:
        return value

    def decode(self, features: Features) -> pa.Array:
        return features.texts[self.start].cast(pa.string())

    def format(self, features: Features) -> list[Any]:
        texts: list[str | None] = features.texts[self.start].to_pylist()
        return texts

    def count_missing(self, statistics: RowStatistics) -> int:
        return int(statistics.missing_by_text[self.start])
