"""A model's rows in this process: a large indexed base, and a small delta that receives the edits.

Updating or deleting a row of the base marks its whole unique search vector as deleted, and moves the other rows
with that vector to the delta. Only the delta is indexed again, so the cost of an edit is independent of the base.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from app.core.arrays import Float64Array, FloatMatrix, Int32Array, Int64Array, find_last_writes
from app.model.filters import ResolvedFilter
from app.model.fitted_model import FittedModel
from app.model.labeled_index import Neighbors
from app.model.row_store.indexed_rows import IndexedRows
from app.model.row_store.interface import SearchOptions
from app.model.rows import RowBatch
from app.model.statistics import RowStatistics
from app.search import NO_INDICES

NO_IDS = np.empty(0, np.int64)
ROWS_PER_RANGE_BLOCK = 8192
MIN_REBUILD_EDIT_COUNT = 64


@dataclass(frozen=True)
class LocalRowStore:
    """A `RowStore`. With no base it is empty, as a shard may be, and supports only counting and changes.

    Attributes:
        deleted_vectors: Ascending indices of the base's unique search vectors that no longer count.
        deleted_base_rows: The positions of the base's rows with those vectors.
        live_base_statistics: Of the base's other rows. None while none is deleted.
    """

    base: IndexedRows | None = None
    delta: IndexedRows | None = None
    deleted_vectors: Int32Array = field(default_factory=lambda: NO_INDICES)
    deleted_base_rows: Int64Array = field(default_factory=lambda: NO_IDS)
    live_base_statistics: RowStatistics | None = None

    @classmethod
    def build(cls, rows: RowBatch | None, model: FittedModel) -> LocalRowStore:
        """Index rows whose ids are ascending."""
        return cls(IndexedRows.build(rows, model) if rows else None)

    def apply_changes(self, upserts: RowBatch | None, deleted_ids: Int64Array, model: FittedModel) -> LocalRowStore:
        """Return the store after inserting or replacing `upserts` (ids ascending) and deleting `deleted_ids`.

        No id may be in both. `deleted_ids` may hold absent ids. `model` must have the fit of the existing rows.
        """
        if self.base is None:
            return LocalRowStore.build(upserts, model)
        affected_ids = np.concatenate([deleted_ids, upserts.ids]) if upserts else deleted_ids
        if not len(affected_ids):
            return self
        index = self.base.labeled_index.index
        row_indices, is_in_base = self.base.find_row_indices(affected_ids)
        newly_deleted = np.setdiff1d(index.unique_index_by_row[row_indices[is_in_base]], self.deleted_vectors)
        relocated_rows = index.get_duplicate_rows(newly_deleted).astype(np.int64)
        deleted_base_rows = np.append(self.deleted_base_rows, relocated_rows)

        batches: list[tuple[RowBatch, FloatMatrix]] = []
        if self.delta:
            delta_rows = np.arange(len(self.delta.ids))
            batches.append((self.delta.get_rows(delta_rows), self.delta.get_vectors(delta_rows)))
        live_statistics = self.live_base_statistics
        if len(relocated_rows):
            relocated = self.base.get_rows(relocated_rows)
            batches.append((relocated, self.base.get_vectors(relocated_rows)))
            live_statistics = _subtract_statistics(
                live_statistics or self.base.statistics,
                model.compute_statistics(relocated),
                self.base,
                deleted_base_rows,
            )
        if upserts:
            batches.append((upserts, model.fit.transform.transform(upserts.examples.features)))
        return LocalRowStore(
            base=self.base,
            delta=_build_delta(batches, deleted_ids, model),
            deleted_vectors=np.union1d(self.deleted_vectors, newly_deleted),
            deleted_base_rows=deleted_base_rows,
            live_base_statistics=live_statistics,
        )

    @property
    def row_count(self) -> int:
        return sum(len(part.ids) for part in self._parts) - len(self.deleted_base_rows)

    @property
    def pending_edit_count(self) -> int:
        """The number of rows by which the store differs from its base."""
        return len(self.deleted_base_rows) + (len(self.delta.ids) if self.delta else 0)

    @property
    def needs_rebuild(self) -> bool:
        """Each edit indexes the delta and a rebuild indexes every row, so the costs balance near a square root."""
        base_size = len(self.base.ids) if self.base else 0
        return self.pending_edit_count > MIN_REBUILD_EDIT_COUNT + 4 * math.sqrt(base_size)

    @cached_property
    def statistics(self) -> RowStatistics:
        assert self.base
        base_statistics = self.live_base_statistics or self.base.statistics
        return base_statistics.merge(self.delta.statistics) if self.delta else base_statistics

    def estimate_cost_ns(self, query_count: int, k: int) -> float:
        return sum([part.labeled_index.index.estimate_cost_ns(query_count, k) for part in self._parts])

    def search(self, queries: Float64Array, options: SearchOptions) -> Neighbors:
        assert self.base
        neighbors = self.base.search(queries, options, self.deleted_vectors)
        if self.delta is None:
            return neighbors
        is_regression = self.base.labeled_index.row_labels.is_regression
        return neighbors.merge(self.delta.search(queries, options), is_regression=is_regression)

    def get_rows(self, ids: Int64Array) -> RowBatch:
        assert self.base
        if self.delta is None:
            return self.base.get_rows(self.base.ids.searchsorted(ids))
        delta_rows, is_in_delta = self.delta.find_row_indices(ids)
        base_rows, _ = self.base.find_row_indices(ids[~is_in_delta])
        rows = RowBatch.concatenate([self.base.get_rows(base_rows), self.delta.get_rows(delta_rows[is_in_delta])])
        return rows.take(np.argsort(np.argsort(is_in_delta, kind="stable")))

    def contains_id(self, row_id: int) -> bool:
        if self.base is None:
            return False
        ids = np.array([row_id])
        if self.delta and self.delta.find_row_indices(ids)[1][0]:
            return True
        row_indices, is_in_base = self.base.find_row_indices(ids)
        return bool(is_in_base[0]) and row_indices[0] not in self.deleted_base_rows

    def get_ids_by_position(self, positions: Int64Array) -> Int64Array:
        return self._ids[positions]

    def find_ids(self, resolved: ResolvedFilter) -> Int64Array:
        if self.base is None:
            return NO_IDS
        base_mask = self.base.filter_evaluator.get_mask(resolved).copy()
        base_mask[self.deleted_base_rows] = False
        delta_ids = self.delta.ids[self.delta.filter_evaluator.get_mask(resolved)] if self.delta else NO_IDS
        return _merge_ids(self.base.ids[base_mask], delta_ids)

    @cached_property
    def _parts(self) -> list[IndexedRows]:
        return [part for part in (self.base, self.delta) if part]

    @cached_property
    def _ids(self) -> Int64Array:
        ids = self.base.ids if self.base else NO_IDS
        if len(self.deleted_base_rows):
            ids = np.delete(ids, self.deleted_base_rows)
        return _merge_ids(ids, self.delta.ids) if self.delta else ids


def _merge_ids(base_ids: Int64Array, delta_ids: Int64Array) -> Int64Array:
    return np.insert(base_ids, base_ids.searchsorted(delta_ids), delta_ids)


def _build_delta(
    batches: list[tuple[RowBatch, FloatMatrix]], deleted_ids: Int64Array, model: FittedModel
) -> IndexedRows | None:
    """Index the last version of each row in `batches`, which pair rows with their search vectors."""
    if not batches:
        return None
    rows = RowBatch.concatenate([batch for batch, _ in batches])
    live_rows = find_last_writes(rows.ids)
    live_rows = live_rows[~np.isin(rows.ids[live_rows], deleted_ids)]
    if not len(live_rows):
        return None
    vectors = np.concatenate([batch_vectors for _, batch_vectors in batches])
    return IndexedRows.build(rows.take(live_rows), model, vectors[live_rows])


def _subtract_statistics(
    statistics: RowStatistics, removed: RowStatistics, base: IndexedRows, deleted_rows: Int64Array
) -> RowStatistics:
    """Where a removed row held a slot's minimum or maximum, scan the base's live rows for the new one."""

    def find_extremes(reducer: np.ufunc, old_extremes: Float64Array, removed_extremes: Float64Array) -> Float64Array:
        is_stale = removed_extremes == old_extremes
        extremes = np.where(is_stale, np.nan, old_extremes)
        for start in range(0, len(base.ids), ROWS_PER_RANGE_BLOCK):
            stop = start + ROWS_PER_RANGE_BLOCK
            slots = np.flatnonzero(is_stale & (extremes != old_extremes))
            if not len(slots):
                break
            block = base.read_slots(slots, slice(start, stop))
            block[deleted_rows[(deleted_rows >= start) & (deleted_rows < stop)] - start] = np.nan
            extremes[slots] = reducer(extremes[slots], reducer.reduce(block))
        return extremes

    return replace(
        statistics.merge(removed, sign=-1),
        minimum=find_extremes(np.fmin, statistics.minimum, removed.minimum),
        maximum=find_extremes(np.fmax, statistics.maximum, removed.maximum),
    )
