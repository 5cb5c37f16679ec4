"""Finds the neighbors of stored rows under the served settings, each in a space that the row did not train."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from app.core.arrays import BoolArray, Float64Array, Int64Array, sample_indices
from app.model.fitted_model import Fit, FoldWeights
from app.model.labeled_index import LabeledIndex
from app.model.nca import learn_log_weights, round_weights
from app.model.rows import RowBatch
from app.model.selection.dataset import Dataset
from app.model.selection.split_columns import build_splitter
from app.model.selection.splitters import Splitter
from app.model.transforms.base import FeatureTransform
from app.model.voting import NeighborLabelCounts, concatenate_counts

NO_FOLD = -1  # of a row that trained nothing, and so is scored in the served space
MIXED_FOLDS = -2  # of a group whose rows are in several folds
RELEARNED_FOLD_COUNT = 3
MAX_ALL_FOLDS_ROW_COUNT = 100_000  # a larger table is indexed for one fold only


class HeldOutNeighbors(NamedTuple):
    """Row indices, and the label counts of each row's neighbors. Every row has at least one."""

    rows: Int64Array
    counts: NeighborLabelCounts

    @property
    def nearest_distances(self) -> Float64Array:
        distances = np.where(self.counts.counts > 0, self.counts.distances, np.inf)
        return np.minimum.reduceat(distances, self.counts.offsets[:-1])


class OutOfFoldSearch:
    """Searches a model's own rows. It trains nothing, except for learned weights that were stored in format 1.

    Args:
        dataset: The examples of `rows`, with a random splitter.
        served_index: Of `dataset` under `fit.transform`, if that has been built.
    """

    def __init__(self, dataset: Dataset, rows: RowBatch, fit: Fit, served_index: LabeledIndex | None = None) -> None:
        self.dataset = dataset
        self.fit = fit
        self._rows = rows
        self._transforms, self._folds = _get_fold_transforms(dataset, fit)
        self._index_by_fold = {} if served_index is None else {NO_FOLD: served_index}

    @property
    def has_folds(self) -> bool:
        """Whether some rows are scored in another space than the served one."""
        return bool((self._folds != NO_FOLD).any())

    def build_splitters(self) -> list[Splitter]:
        """Return the splitter of each of `fit.splits`. It scores only rows for which there is a suitable space."""
        dataset = self.dataset
        fit = self.fit
        splitters = [
            build_splitter(dataset.splitter, self._rows, dataset.encoder, each, fit.options) for each in fit.splits
        ]
        if fit.embedding and splitters[0].kind == "time":
            # The member of any earlier period trained on later rows, and so has seen the future.
            splitters[0] = _restrict(splitters[0], np.isin(self._folds, [NO_FOLD, int(self._folds.max())]))
        group_splitter = next((splitter for splitter in splitters if splitter.kind == "group"), None)
        if fit.embedding is None or group_splitter is None or fit.options.group:
            return splitters
        # Under a mixed splitter, the groups that were held out whole stand for new ones, and the rest for known ones.
        is_new = self._find_group_folds(group_splitter.group_ids) != MIXED_FOLDS
        return [_restrict(splitter, is_new == (splitter is group_splitter)) for splitter in splitters]

    def sample_rows(self, splitter: Splitter, size: int) -> Int64Array:
        """Return a uniform sample of the rows that `splitter` scores."""
        rows = np.flatnonzero(splitter.is_scored)
        if self._transforms and len(self.dataset) > MAX_ALL_FOLDS_ROW_COUNT and len(rows):
            folds = self._get_folds(splitter)[rows]
            folds = np.where(folds == NO_FOLD, rows % len(self._transforms), folds)
            rows = rows[folds == np.bincount(folds).argmax()]
        return rows[sample_indices(len(rows), size, seed=1)]

    def find_neighbors(
        self, splitter: Splitter, rows: Int64Array, k: int, *, include_duplicates: bool = True, is_served: bool = False
    ) -> HeldOutNeighbors | None:
        """Search for the k nearest rows that may vote for each of `rows`. Return None if no row has any.

        Args:
            is_served: Whether to search the served space, even for rows that trained it.
        """
        folds = np.full(len(rows), NO_FOLD) if is_served else self._get_folds(splitter)[rows]
        if not len(rows):
            return None
        batches = [
            splitter.count_neighbor_labels(
                self._get_index(fold), rows[folds == fold], k, include_duplicates=include_duplicates
            )
            for fold in np.unique(folds).tolist()
        ]
        counts = concatenate_counts(batches)
        has_voters = np.diff(counts.offsets) > 0
        if not has_voters.any():
            return None
        ordered_rows = rows[np.argsort(folds, kind="stable")]
        return HeldOutNeighbors(ordered_rows[has_voters], counts._replace(offsets=np.unique(counts.offsets)))

    def _get_index(self, fold: int) -> LabeledIndex:
        if fold not in self._index_by_fold:
            transform = self.fit.transform if fold == NO_FOLD else self._transforms[fold]
            self._index_by_fold[fold] = self.dataset.build_index(transform)
        return self._index_by_fold[fold]

    def _get_folds(self, splitter: Splitter) -> Int64Array:
        """In a group split, a row that was added to a known group needs the space that held that group out."""
        if splitter.kind != "group" or (self._folds != NO_FOLD).all() or not self.has_folds:
            return self._folds
        group_folds = self._find_group_folds(splitter.group_ids)
        return np.where(group_folds >= 0, group_folds, self._folds)

    def _find_group_folds(self, group_ids: Int64Array) -> Int64Array:
        """Return, for each row, the one fold that its group is in, or else NO_FOLD or MIXED_FOLDS."""
        has_fold = self._folds != NO_FOLD
        is_in_fold = np.zeros((group_ids.max() + 1, len(self._transforms)), bool)
        is_in_fold[group_ids[has_fold], self._folds[has_fold]] = True
        fold_counts = is_in_fold.sum(axis=1)
        return np.select([fold_counts == 0, fold_counts > 1], [NO_FOLD, MIXED_FOLDS], is_in_fold.argmax(axis=1))[
            group_ids
        ]


def _restrict(splitter: Splitter, is_eligible: BoolArray) -> Splitter:
    is_scored = splitter.is_scored & is_eligible
    return replace(splitter, is_scored=is_scored) if is_scored.any() else splitter


def _get_fold_transforms(dataset: Dataset, fit: Fit) -> tuple[list[FeatureTransform], Int64Array]:
    """Return the transform that was trained without each fold, and the fold of each row."""
    ids = dataset.examples.ids
    if embedding := fit.embedding:
        members: list[FeatureTransform] = [embedding.get_member(fold) for fold in range(len(embedding.members))]
        return members, _look_up_folds(ids, embedding.row_ids, embedding.row_folds.astype(np.int64))
    fold_weights = fit.fold_weights or _relearn_fold_weights(dataset, fit)
    if fold_weights is None:
        return [], np.full(len(ids), NO_FOLD)
    scalings: list[FeatureTransform] = [
        replace(fit.scaling, column_weights=weights) for weights in fold_weights.column_weights
    ]
    return scalings, _look_up_folds(ids, fold_weights.row_ids, fold_weights.row_folds)


def _look_up_folds(ids: Int64Array, row_ids: Int64Array, row_folds: Int64Array) -> Int64Array:
    positions = np.minimum(row_ids.searchsorted(ids), len(row_ids) - 1)
    return np.where(row_ids[positions] == ids, row_folds[positions], NO_FOLD)


def _relearn_fold_weights(dataset: Dataset, fit: Fit) -> FoldWeights | None:
    """Format 1 stored only the mean of the folds' weights. Return None if the fit learned no weights."""
    weights = fit.scaling.column_weights
    has_learned_weights = fit.scaling.scale == "learned" and not np.isin(weights, (0, 1)).all()
    if not has_learned_weights or dataset.splitter.group_count < RELEARNED_FOLD_COUNT:
        return None
    folds = dataset.splitter.assign_folds(RELEARNED_FOLD_COUNT)
    examples = dataset.standardize_labels().examples
    logs_by_fold = [
        learn_log_weights(examples.take(folds != fold), fit.scaling, is_regression=dataset.is_regression)
        for fold in range(RELEARNED_FOLD_COUNT)
    ]
    return FoldWeights(np.array([round_weights(logs) for logs in logs_by_fold]), examples.ids, folds)
