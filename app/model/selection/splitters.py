"""Which rows are held out together in validation, and which rows may vote for a held-out row."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from app.core.arrays import BoolArray, Float64Array, Int64Array
from app.model.features import Features, RowSelector
from app.model.fitted_model import SplitKind
from app.model.labeled_index import LabeledIndex
from app.model.voting import NeighborLabelCounts
from app.search import RangeCondition, RowFilter, RowKeys, find_unique_rows

MAX_GAP_FRACTION = 0.45  # of a row's predecessors, the latest of which do not vote for it
FIRST_SCORED_QUANTILE = 0.5  # of the times; earlier rows have too few predecessors to represent the model
MIN_LAST_PERIOD_FRACTION = 0.3  # of the rows; only the last fold is a true forecast for what was trained without it
FIRST_MIXED_QUANTILE = 0.2
_SEED = 3


class Exclusion(NamedTuple):
    """Row v may not vote for row q if `lower[q] <= keys[v] <= upper[q]`. Each array has shape (row_count,)."""

    keys: Float64Array
    lower: Float64Array
    upper: Float64Array

    @classmethod
    def build_equal(cls, ids: Int64Array) -> Exclusion:
        """Exclude the rows that have the same id."""
        keys = ids.astype(np.float64)
        return cls(keys, keys, keys)


@dataclass(frozen=True)
class Splitter:
    """The one interface through which tuning, training, calibration and evaluation hold rows out.

    Every array has shape (row_count,).

    Attributes:
        duplicate_ids: From 0, and equal for rows with identical features.
        group_ids: From 0. Rows with one id share a fold, and count as one observation. In a random split they are
            the `duplicate_ids`, and in a time split the ranks of the distinct times.
        is_scored: The rows that may be validation rows. All rows are voters.
        exclusions: None in a random split, in which only a row's duplicates are excluded.
    """

    kind: SplitKind
    duplicate_ids: Int64Array
    group_ids: Int64Array
    is_scored: BoolArray
    exclusions: tuple[Exclusion, ...] = ()

    @classmethod
    def build_random(cls, features: Features) -> Splitter:
        duplicate_ids = find_duplicate_groups(features)
        return cls("random", duplicate_ids, duplicate_ids, np.ones(len(features), bool))

    def split_by_group(self, keys: Float64Array) -> Splitter:
        """Return a splitter in which rows with equal `keys` do not vote for each other. NaN equals nothing."""
        group_ids = np.unique(keys, return_inverse=True, equal_nan=False)[1]
        is_scored = self.is_scored & (group_ids.max() > 0)
        return Splitter("group", self.duplicate_ids, group_ids, is_scored, (Exclusion.build_equal(group_ids),))

    def split_by_time(self, times: Float64Array) -> Splitter:
        """Return a splitter in which only earlier rows vote. A group split keeps its folds and its exclusion.

        A model predicts well past its last row, so each row is also denied a random number of its latest
        predecessors. Rows whose time is NaN neither vote nor are scored.
        """
        is_known = ~np.isnan(times)
        ranks = np.unique(times, return_inverse=True)[1]  # NaN has the last rank
        sorted_ranks = np.sort(ranks)
        predecessor_counts = sorted_ranks.searchsorted(ranks)
        gap_fractions = np.random.default_rng(_SEED).uniform(0, MAX_GAP_FRACTION, len(times))
        cutoffs = sorted_ranks[np.ceil(predecessor_counts * (1 - gap_fractions)).astype(np.int64)]
        cutoffs = np.minimum(np.maximum(cutoffs, 1), ranks)  # the earliest time votes for every later one
        exclusion = Exclusion(ranks.astype(np.float64), cutoffs.astype(np.float64), np.full(len(times), np.inf))
        first_scored_rank = max(sorted_ranks[int(FIRST_SCORED_QUANTILE * is_known.sum())], 1)
        is_scored = self.is_scored & is_known & (ranks >= first_scored_rank)
        if self.kind == "group":
            return replace(self, is_scored=is_scored, exclusions=(*self.exclusions, exclusion))
        return Splitter("time", self.duplicate_ids, ranks, is_scored, (exclusion,))

    def mix_with_random(self) -> Splitter:
        """Return a splitter that treats half of the rows as this one does, and the rest as random."""
        (exclusion,) = self.exclusions
        random = np.random.default_rng(_SEED + 1)
        group_ids = self.group_ids
        if self.kind == "group":
            is_strict = random.permutation(self.group_count)[group_ids] < self.group_count / 2
            group_ids = _renumber(np.where(is_strict, group_ids, self.group_count + self.duplicate_ids))
        else:
            is_strict = random.random(len(group_ids)) < 0.5 / (1 - FIRST_MIXED_QUANTILE)
            is_strict &= group_ids > np.quantile(group_ids, FIRST_MIXED_QUANTILE)
        relaxed = exclusion._replace(upper=np.where(is_strict, exclusion.upper, -np.inf))
        exclusions = (relaxed, Exclusion.build_equal(self.duplicate_ids))
        return Splitter(self.kind, self.duplicate_ids, group_ids, np.ones(len(group_ids), bool), exclusions)

    @cached_property
    def group_count(self) -> int:
        return int(self.group_ids.max()) + 1

    @cached_property
    def unique_row_count(self) -> int:
        return int(self.duplicate_ids.max()) + 1

    @cached_property
    def has_duplicates(self) -> BoolArray:
        """Shape (row_count,): whether a new point like this row would find identical rows, in a random split."""
        return (np.bincount(self.duplicate_ids)[self.duplicate_ids] > 1) & (self.kind == "random")

    def take(self, rows: RowSelector) -> Splitter:
        exclusions = tuple(Exclusion(*(array[rows] for array in exclusion)) for exclusion in self.exclusions)
        duplicate_ids = _renumber(self.duplicate_ids[rows])
        group_ids = duplicate_ids if self.kind == "random" else _renumber(self.group_ids[rows])
        return Splitter(self.kind, duplicate_ids, group_ids, self.is_scored[rows], exclusions)

    def assign_folds(self, fold_count: int, *, seed: int = 0) -> Int64Array:
        """Return each row's fold, shape (row_count,). A group is in one fold, and a time split's folds are periods."""
        if self.kind == "time":
            last_start = 1 - max(1 / fold_count, MIN_LAST_PERIOD_FRACTION)
            fold_by_group = np.linspace(0, last_start, fold_count)[1:].searchsorted(
                self._compute_group_positions(), "right"
            )
        else:
            fold_by_group = np.random.default_rng(seed).permutation(self.group_count) % fold_count
        return fold_by_group[self.group_ids]

    def assign_periods(self, period_count: int) -> Int64Array:
        """Return shape (row_count,): the period of each row of a time split. Periods have about equally many rows."""
        return (period_count * self._compute_group_positions()).astype(np.int64)[self.group_ids]

    def can_vote(self, query_rows: Int64Array, voter_rows: Int64Array) -> BoolArray:
        """Return shape (query_count, voter_count): whether each voter may be a neighbor of each held-out row."""
        if not self.exclusions:
            return np.asarray(self.duplicate_ids[query_rows, None] != self.duplicate_ids[voter_rows])
        is_allowed = np.ones((len(query_rows), len(voter_rows)), bool)
        for keys, lower, upper in self.exclusions:
            voter_keys = keys[voter_rows]
            is_allowed &= (voter_keys < lower[query_rows, None]) | (voter_keys > upper[query_rows, None])
        return is_allowed

    def count_neighbor_labels(
        self, index: LabeledIndex, rows: Int64Array, k: int, *, include_duplicates: bool = False
    ) -> NeighborLabelCounts:
        """Count the labels of the k nearest rows that may vote for each of `rows`. There may be fewer, or none.

        Args:
            index: Of all this splitter's rows, in order.
            include_duplicates: In a random split, whether identical rows vote too.
        """
        if not self.exclusions:
            return index.count_leave_one_out(rows, k) if include_duplicates else index.count_without_duplicates(rows, k)
        conditions = [
            RangeCondition(keys, exclusion.lower[rows], exclusion.upper[rows], is_negated=True)
            for keys, exclusion in zip(self._row_keys, self.exclusions, strict=True)
        ]
        return index.count_filtered(rows, k, RowFilter(None, conditions))

    def _compute_group_positions(self) -> Float64Array:
        """Return the fraction of the rows that precede the middle of each group."""
        sizes = np.bincount(self.group_ids)
        return np.asarray((sizes.cumsum() - sizes / 2) / sizes.sum())

    @cached_property
    def _row_keys(self) -> list[RowKeys]:
        return [RowKeys(exclusion.keys) for exclusion in self.exclusions]


def find_duplicate_groups(features: Features) -> Int64Array:
    """Return shape (row_count,): ids from 0 that are equal for rows with identical features."""
    values = features.values
    if features.texts:
        codes = [text.dictionary_encode("encode").indices.cast(pa.float64()) for text in features.texts]
        values = np.column_stack([values, *codes])
    return find_unique_rows(np.ascontiguousarray(values))[1].astype(np.int64)


def _renumber(ids: Int64Array) -> Int64Array:
    """Return consecutive ids from 0, in the same order."""
    return np.unique(ids, return_inverse=True)[1]
