"""Counts and ranges that describe a set of rows, and can be merged across indexes and shards."""

from dataclasses import dataclass

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.model.rows import RowBatch


@dataclass(frozen=True)
class RowStatistics:
    """A count array may be shorter than its vocabulary: no row has the later codes.

    Attributes:
        class_counts: Rows by class code. Empty in regression.
        category_counts: Rows by code, for each category slot.
        missing_by_slot: Shape (numeric_width,).
        missing_by_text, missing_by_ignored: One count per text column, and per ignored column.
        minimum, maximum: Shape (numeric_width,), NaN where a slot has no value.
    """

    row_count: int
    class_counts: Int64Array
    category_counts: tuple[Int64Array, ...]
    missing_by_slot: Int64Array
    missing_by_text: Int64Array
    missing_by_ignored: Int64Array
    minimum: Float64Array
    maximum: Float64Array

    @classmethod
    def from_rows(cls, rows: RowBatch, numeric_width: int, *, is_regression: bool) -> RowStatistics:
        """Describe at least one row, whose first `numeric_width` slots are numeric."""
        features = rows.examples.features
        numbers = features.values[:, :numeric_width]
        has_missing = numeric_width > 0 and np.isnan(features.values.max())
        class_codes = np.empty(0) if is_regression else rows.examples.labels
        return cls(
            row_count=len(rows),
            class_counts=np.bincount(class_codes.astype(np.int64)),
            category_counts=tuple(np.bincount(codes.astype(np.int64)) for codes in features.values.T[numeric_width:]),
            missing_by_slot=np.isnan(numbers).sum(axis=0) if has_missing else np.zeros(numeric_width, np.int64),
            missing_by_text=np.array([text.null_count for text in features.texts], np.int64),
            missing_by_ignored=np.array([column.null_count for column in rows.ignored], np.int64),
            minimum=np.fmin.reduce(numbers).astype(np.float64),
            maximum=np.fmax.reduce(numbers).astype(np.float64),
        )

    def get_category_counts(self, slot: int) -> Int64Array:
        return self.category_counts[slot - len(self.minimum)]

    def merge(self, other: RowStatistics, *, sign: int = 1) -> RowStatistics:
        """Add the rows of `other`. With `sign=-1`, subtract them from the counts, but not from the ranges."""

        def add_counts(left: Int64Array, right: Int64Array) -> Int64Array:
            counts = np.zeros(max(len(left), len(right)), np.int64)
            counts[: len(right)] = right if sign > 0 else -right
            counts[: len(left)] += left
            return counts

        return RowStatistics(
            row_count=self.row_count + sign * other.row_count,
            class_counts=add_counts(self.class_counts, other.class_counts),
            category_counts=tuple(map(add_counts, self.category_counts, other.category_counts, strict=True)),
            missing_by_slot=add_counts(self.missing_by_slot, other.missing_by_slot),
            missing_by_text=add_counts(self.missing_by_text, other.missing_by_text),
            missing_by_ignored=add_counts(self.missing_by_ignored, other.missing_by_ignored),
            minimum=np.fmin(self.minimum, other.minimum),
            maximum=np.fmax(self.maximum, other.maximum),
        )
