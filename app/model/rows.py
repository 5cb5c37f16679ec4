"""Whole rows in encoded form."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from app.core.arrays import Int64Array
from app.model.features import Examples, Features, RowSelector, take_array


@dataclass(frozen=True)
class RowBatch:
    """Labeled rows with the columns that are stored but not measured.

    Attributes:
        ignored: One array per ignored column of the schema: float64 or large_string.
    """

    examples: Examples
    ignored: tuple[pa.Array, ...]

    def __len__(self) -> int:
        return len(self.examples)

    @property
    def ids(self) -> Int64Array:
        return self.examples.ids

    @classmethod
    def concatenate(cls, batches: Sequence[RowBatch]) -> RowBatch:
        if len(batches) == 1:
            return batches[0]
        parts = [batch.examples for batch in batches]
        sample_weights = [part.sample_weights for part in parts if part.sample_weights is not None]
        examples = Examples(
            ids=np.concatenate([part.ids for part in parts]),
            features=Features.concatenate([part.features for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
            sample_weights=np.concatenate(sample_weights) if sample_weights else None,
        )
        ignored = zip(*(batch.ignored for batch in batches), strict=True)
        return cls(examples, tuple(map(pa.concat_arrays, ignored)))

    def take(self, rows: RowSelector) -> RowBatch:
        return RowBatch(self.examples.take(rows), tuple(take_array(column, rows) for column in self.ignored))
