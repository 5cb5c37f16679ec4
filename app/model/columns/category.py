"""Categories and class labels: one slot that holds a code."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from app.core.schema import Column
from app.model.columns.base import ColumnCodec
from app.model.features import Features
from app.model.statistics import RowStatistics
from app.model.vocabulary import Vocabulary

MAX_EXACT_FLOAT32_INTEGER = 2**24
MAX_DESCRIBED_VALUE_COUNT = 50


class CategoryCodec(ColumnCodec):
    storage = "category"

    def __init__(self, column: Column, start: int, vocabularies: Mapping[str, Vocabulary]) -> None:
        super().__init__(column, start, vocabularies)
        self.vocabulary = vocabularies[column.name]

    def encode_cells(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        distinct_values = pc.unique(cells)
        arrow_type = pa.float32() if len(self.vocabulary) <= MAX_EXACT_FLOAT32_INTEGER else pa.float64()
        codes = pa.array([float(self.encode_value(value)) for value in distinct_values.to_pylist()], arrow_type)
        return pa.chunked_array([codes]).take(pc.index_in(cells, distinct_values))

    def encode_value(self, value: Any) -> int:
        return self.vocabulary.get_code(value)

    def decode(self, features: Features) -> pa.Array:
        return self.vocabulary.arrow_values.take(features.values[:, self.start].astype(np.int64))

    def format(self, features: Features) -> list[Any]:
        return [self.vocabulary.get_value(int(code)) for code in features.values[:, self.start].tolist()]

    def count_missing(self, statistics: RowStatistics) -> int:
        counts = statistics.get_category_counts(self.start)
        code = self.vocabulary.get_code(None)
        return int(counts[code]) if 0 <= code < len(counts) else 0

    def list_used_values(self, statistics: RowStatistics, max_count: int) -> list[str]:
        """Return the first values that some row has. They were the most frequent at the fit."""
        codes = np.flatnonzero(statistics.get_category_counts(self.start))[: max_count + 1]
        values = map(self.vocabulary.get_value, codes.tolist())
        return [value for value in values if value is not None][:max_count]

    def describe(self, statistics: RowStatistics) -> dict[str, Any]:
        used_count = int(np.count_nonzero(statistics.get_category_counts(self.start)))
        return {
            "distinct": used_count - (self.count_missing(statistics) > 0),
            "values": self.list_used_values(statistics, MAX_DESCRIBED_VALUE_COUNT),
        }
