"""Raw rows beside the index of their search vectors."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from app.core.arrays import BoolArray, Float64Array, FloatMatrix, Int32Array, Int64Array
from app.model.features import Examples, Features
from app.model.filters import ColumnReference, FilterEvaluator
from app.model.fitted_model import FittedModel
from app.model.labeled_index import LabeledIndex, Neighbors
from app.model.row_store.interface import SearchOptions
from app.model.rows import RowBatch
from app.model.statistics import RowStatistics
from app.model.voting import NeighborLabelCounts, RowLabels
from app.search import INDEX_TYPES, NO_INDICES


@dataclass(frozen=True)
class IndexedRows:
    """At least one row, in ascending order of id.

    Attributes:
        raw_values: As `Features.values`. None if they equal the search vectors, which the index holds.
    """

    labeled_index: LabeledIndex
    raw_values: FloatMatrix | None
    texts: tuple[pa.Array, ...]
    ignored: tuple[pa.Array, ...]
    statistics: RowStatistics

    @classmethod
    def build(cls, rows: RowBatch, model: FittedModel, vectors: FloatMatrix | None = None) -> IndexedRows:
        """Index `rows`, whose search vectors are computed unless they are given."""
        features = rows.examples.features
        transform = model.fit.transform
        if vectors is None:
            vectors = transform.transform(features)
        return cls(
            labeled_index=LabeledIndex.build(
                transform.distance_spec, vectors, rows.examples, is_regression=model.encoder.is_regression
            ),
            raw_values=None if model.fit.is_identity else features.values,
            texts=features.texts,
            ignored=rows.ignored,
            statistics=model.compute_statistics(rows),
        )

    @property
    def ids(self) -> Int64Array:
        return self.labeled_index.ids

    def search(self, queries: Float64Array, options: SearchOptions, deleted: Int32Array = NO_INDICES) -> Neighbors:
        """See `RowStore.search`. `deleted` holds indices of unique search vectors, ascending."""
        row_filter = self.filter_evaluator.get_row_filter(options.filter, len(queries)) if options.filter else None
        return self.labeled_index.search(
            queries, options.k, deleted=deleted, row_filter=row_filter, limits=options.limits
        )

    def find_row_indices(self, ids: Int64Array) -> tuple[Int64Array, BoolArray]:
        """Return the position of each id, and whether the id is present."""
        row_indices = np.minimum(self.ids.searchsorted(ids), len(self.ids) - 1)
        return row_indices, self.ids[row_indices] == ids

    def get_rows(self, row_indices: Int64Array) -> RowBatch:
        row_labels = self.labeled_index.row_labels
        values = self.get_vectors(row_indices) if self.raw_values is None else self.raw_values.take(row_indices, axis=0)
        examples = Examples(
            ids=self.ids[row_indices],
            features=Features(values, tuple([text.take(row_indices) for text in self.texts])),
            labels=row_labels.labels[row_indices],
            sample_weights=row_labels.sample_weights[row_indices] if len(row_labels.sample_weights) else None,
        )
        return RowBatch(examples, tuple([column.take(row_indices) for column in self.ignored]))

    def get_vectors(self, row_indices: Int64Array) -> FloatMatrix:
        return self.labeled_index.index.get_values(row_indices)

    def read_slots(self, slots: tuple[int, ...] | Int64Array, rows: slice = slice(None)) -> Float64Array:
        """Return a copy of some slots of the raw values, shape (row_count, slot_count)."""
        index = self.labeled_index.index
        if self.raw_values is None:
            values = index.unique_values[index.unique_index_by_row[rows, None], slots]
        else:
            values = self.raw_values[rows][:, slots]
        return np.ascontiguousarray(values, np.float64)

    def _read_column(self, reference: ColumnReference) -> Float64Array | pa.Array:
        if reference.source == "labels":
            return self.labeled_index.row_labels.labels
        if reference.source == "values":
            return self.read_slots((reference.index,))[:, 0]
        cells = (self.texts if reference.source == "texts" else self.ignored)[reference.index]
        return cells.to_numpy(zero_copy_only=False) if cells.type == pa.float64() else cells

    @cached_property
    def filter_evaluator(self) -> FilterEvaluator:
        reader = replace(self)  # a copy without this cached property, which avoids a reference cycle
        return FilterEvaluator(self.ids, reader._read_column, reader.read_slots)


INDEXED_ROWS_TYPES = (IndexedRows, LabeledIndex, RowLabels, NeighborLabelCounts, RowStatistics, *INDEX_TYPES)
"""Every class that `IndexedRows` consists of, besides arrays."""
