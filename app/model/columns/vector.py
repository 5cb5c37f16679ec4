"""Vectors of one length: one slot per element. A missing vector is NaN in every slot."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from app.core.arrays import FloatMatrix
from app.core.schema import Column
from app.model.columns.base import ColumnCodec
from app.model.features import Features
from app.model.statistics import RowStatistics


class VectorCodec(ColumnCodec):
    @staticmethod
    def get_width(column: Column) -> int:
        return column.vector_length

    def to_slots(self, encoded_cells: pa.ChunkedArray) -> FloatMatrix:
        cells = encoded_cells.chunk(0) if encoded_cells.num_chunks == 1 else encoded_cells.combine_chunks()
        present: FloatMatrix = cells.flatten().to_numpy(zero_copy_only=False).reshape(-1, self.width)
        if not cells.null_count:
            return present.T
        vectors = np.full((len(cells), self.width), np.nan, present.dtype)
        vectors[cells.is_valid().to_numpy(zero_copy_only=False)] = present
        return vectors.T

    def encode_value(self, value: Any) -> Any:
        return np.full(self.width, np.nan) if value is None else value

    def decode(self, features: Features) -> pa.Array:
        vectors = features.values[:, self.start : self.start + self.width]
        is_missing = np.isnan(vectors[:, 0])
        mask = pa.array(is_missing) if is_missing.any() else None
        return pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), self.width, mask=mask)

    def format(self, features: Features) -> list[Any]:
        vectors = features.values[:, self.start : self.start + self.width].tolist()
        return [None if math.isnan(vector[0]) else vector for vector in vectors]

    def describe(self, statistics: RowStatistics) -> dict[str, Any]:
        return {"length": self.width}
