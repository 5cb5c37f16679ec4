"""Scores candidate settings on held-out rows, through the same search and vote as a prediction."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.core.model_options import VoteWeighting
from app.core.parallel import parallel_map_slices
from app.model.calibration import (
    Calibrator,
    ClassProbabilities,
    HeldOutVotes,
    compute_smoothed_log_losses,
    fit_calibrator,
)
from app.model.embedding import MEMBER_COUNT, NeuralEmbedding
from app.model.fitted_model import Fit, FoldWeights
from app.model.labeled_index import LabeledIndex
from app.model.nca import learn_log_weights, round_weights
from app.model.sampling import compute_sampling_weights
from app.model.selection.comparison import Candidate, select_k
from app.model.selection.dataset import K_CANDIDATES, Dataset
from app.model.voting import NeighborLabelCounts, Votes, aggregate_neighbors, concatenate_counts

FOLD_COUNT = 3
MIN_CALIBRATED_ROW_COUNT = 100
CELL_BUDGET = 4e9
MAX_VALIDATION_SIZE = 4000
EMBEDDING_K_CANDIDATES = (16, 24, 32, 48, 64, 96, 128)
SHARPNESSES = (0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8)
SHARPNESS_PENALTY = 0.015  # relative loss per squared logarithm of the sharpness
MAX_ALL_MEMBERS_ROW_COUNT = 100_000  # a larger table is indexed in one member's space only
SMALL_CLASS_ROW_COUNTS = range(3, 26)

type Search = tuple[LabeledIndex, Int64Array]
"""An index of all the rows, and the rows that are scored in it."""


class _HeldOutRows(NamedTuple):
    """Row indices, the label counts of their neighbors, and the weight of each row's loss."""

    rows: Int64Array
    counts: NeighborLabelCounts
    weights: Float64Array

    def scale_distances(self, factor: float) -> _HeldOutRows:
        return self._replace(counts=self.counts._replace(distances=self.counts.distances * factor))


@dataclass(frozen=True)
class CandidateScorer:
    """Scores every candidate on the same rows.

    Attributes:
        dataset: In regression, with standardized labels.
        validation_rows: Ascending row indices.
        sampling_weights: For each validation row, the weight that undoes the oversampling of rare classes.
    """

    dataset: Dataset
    validation_rows: Int64Array
    sampling_weights: Float64Array
    requested_k: int | None

    @classmethod
    def build(cls, dataset: Dataset, fit: Fit, requested_k: int | None) -> CandidateScorer:
        """Choose the validation rows. The cost of a search under `fit` determines how many."""
        max_k = requested_k or min(K_CANDIDATES[-1], max(1, dataset.splitter.unique_row_count // 2))
        size = dataset.compute_validation_size(
            fit.transform, max_k, cell_budget=CELL_BUDGET, max_size=MAX_VALIDATION_SIZE
        )
        is_eligible = None
        if fit.embedding and len(dataset) > MAX_ALL_MEMBERS_ROW_COUNT:
            folds = fit.embedding.get_folds(dataset.examples.ids)
            is_eligible = folds == np.bincount(folds[dataset.splitter.is_scored]).argmax()
        rows = dataset.sample_validation_rows(size, is_eligible)
        return cls(dataset.standardize_labels(), rows, compute_sampling_weights(dataset.strata, rows), requested_k)

    def score_fixed_distance(self, fit: Fit, weightings: Sequence[VoteWeighting]) -> list[Candidate]:
        """Return the fit with its best k under each vote weighting."""
        return self._score_searches(fit, [(self.dataset.build_index(fit.transform), self.validation_rows)], weightings)

    def score_learned_distance(self, fit: Fit, weightings: Sequence[VoteWeighting]) -> list[Candidate]:
        """The same with learned column weights. A row is scored under weights that were fitted without its fold.

        The candidates take the folds' geometric mean, which varies less than another fit to all the rows.
        """
        folds = self.dataset.splitter.assign_folds(FOLD_COUNT)

        def learn_without_fold(fold: slice) -> Float64Array:
            is_training_row = folds != fold.start
            training = self.dataset.take(is_training_row) if is_training_row.any() else self.dataset
            return learn_log_weights(
                training.examples,
                fit.scaling,
                is_regression=training.is_regression,
                can_vote=training.splitter.can_vote,
            )

        logs_by_fold = parallel_map_slices(learn_without_fold, FOLD_COUNT, 1)
        weights_by_fold = np.array(list(map(round_weights, logs_by_fold)))
        searches = []
        for fold, weights in enumerate(weights_by_fold):
            index = self.dataset.build_index(replace(fit.scaling, column_weights=weights))
            searches.append((index, self.validation_rows[folds[self.validation_rows] == fold]))
        scaling = replace(fit.scaling, column_weights=round_weights(np.mean(logs_by_fold, axis=0)))
        fold_weights = FoldWeights(weights_by_fold, self.dataset.examples.ids, folds)
        return self._score_searches(replace(fit, scaling=scaling, fold_weights=fold_weights), searches, weightings)

    def score_embedding(self, fit: Fit, embedding: NeuralEmbedding) -> Candidate:
        """Score each row in the space of the member that did not train on it, and fit the softmax temperature."""
        folds = embedding.get_folds(self.dataset.examples.ids[self.validation_rows])
        searches = [
            (self.dataset.build_index(embedding.get_member(fold)), self.validation_rows[folds == fold])
            for fold in range(MEMBER_COUNT)
            if fold in folds
        ]
        k_values = self._list_k_values(EMBEDDING_K_CANDIDATES)
        held_out = self._find_neighbors(searches, k_values[-1])

        def compute_penalized_loss(sharpness: float) -> float:
            losses, _ = self._compute_losses(held_out[0].scale_distances(sharpness), k_values[-1], "softmax")
            return float(losses.mean()) * (1 + SHARPNESS_PENALTY * math.log(sharpness) ** 2)

        sharpness = min(SHARPNESSES, key=compute_penalized_loss) if fit.weighting == "softmax" else 1.0
        held_out = [batch.scale_distances(sharpness) for batch in held_out]
        return self._score_k_values(replace(fit, embedding=embedding.scale_distances(sharpness)), held_out, k_values)

    @property
    def can_calibrate(self) -> bool:
        return not self.dataset.is_regression and len(self.dataset) >= MIN_CALIBRATED_ROW_COUNT

    @property
    def group_ids(self) -> Int64Array:
        """The group of each validation row."""
        return self.dataset.splitter.group_ids[self.validation_rows]

    @property
    def constant_loss(self) -> float:
        """The squared error of predicting the mean target, or the log loss of predicting the class frequencies."""
        if self.dataset.is_regression:
            return 1.0
        priors = self._class_counts[self._class_counts > 0] / len(self.dataset)
        return float(-priors @ np.log(priors))

    def fit_calibrator(self, candidate: Candidate) -> Calibrator:
        return fit_calibrator(candidate.votes, self._class_counts)

    @cached_property
    def _class_counts(self) -> Int64Array:
        return np.bincount(self.dataset.strata)

    def _list_k_values(self, k_candidates: Sequence[int]) -> list[int]:
        if self.requested_k:
            return [self.requested_k]
        max_k = max(1, self.dataset.splitter.unique_row_count // 2)
        return [k for k in k_candidates if k <= max_k] or [max_k]

    def _score_searches(self, fit: Fit, searches: list[Search], weightings: Sequence[VoteWeighting]) -> list[Candidate]:
        k_values = self._list_k_values(K_CANDIDATES)
        held_out = self._find_neighbors(searches, k_values[-1])
        return [self._score_k_values(replace(fit, weighting=each), held_out, k_values) for each in weightings]

    def _find_neighbors(self, searches: list[Search], k: int) -> list[_HeldOutRows]:
        """Return every validation row without its duplicates, and then any rows that have duplicates, with them."""
        splitter = self.dataset.splitter
        duplicated_searches = [(index, rows[splitter.has_duplicates[rows]]) for index, rows in searches]
        batches = []
        for include_duplicates, batch_searches in ((False, searches), (True, duplicated_searches)):
            rows = np.concatenate([rows for _, rows in batch_searches])
            counts = [
                splitter.count_neighbor_labels(
                    index, search_rows, min(k, len(self.dataset)), include_duplicates=include_duplicates
                )
                for index, search_rows in batch_searches
                if len(search_rows)
            ]
            if counts:
                weights = self.sampling_weights[self.validation_rows.searchsorted(rows)]
                batches.append(_HeldOutRows(rows, concatenate_counts(counts), weights))
        return batches

    def _score_k_values(self, fit: Fit, held_out: list[_HeldOutRows], k_values: list[int]) -> Candidate:
        """Return `fit` with the best of `k_values`.

        k is chosen without a row's duplicates, since with them 1 always looks best. But new points may repeat
        stored rows as often as stored rows do, so half of such a row's loss is computed with its duplicates.
        """
        by_k = [self._score(replace(fit, k=k), held_out[:1]) for k in k_values]
        best = select_k(by_k, prefers_smallest=len(self.dataset) >= MIN_CALIBRATED_ROW_COUNT)
        if len(held_out) == 1:
            return best
        has_duplicates = self.dataset.splitter.has_duplicates
        halved = [batch._replace(weights=batch.weights / (1 + has_duplicates[batch.rows])) for batch in held_out]
        return self._score(best.fit, halved)

    def _score(self, fit: Fit, held_out: list[_HeldOutRows]) -> Candidate:
        losses = np.zeros(len(self.validation_rows))
        errors = np.zeros(len(self.validation_rows))
        true_labels = self.dataset.examples.labels
        held_out_votes = []
        recalls = np.empty(0)
        for batch in held_out:
            batch_losses, votes = self._compute_losses(batch, fit.k, fit.weighting)
            positions = self.validation_rows.searchsorted(batch.rows)
            losses[positions] += batch_losses
            if self.dataset.is_regression:
                continue
            errors[positions] += batch.weights * (votes.labels != true_labels[batch.rows])
            if self.can_calibrate:
                held_out_votes.append(HeldOutVotes.build(votes, batch.counts, true_labels[batch.rows], batch.weights))
            if batch is held_out[0]:
                recalls = self._compute_small_class_recalls(batch.rows, votes)
        return Candidate(fit, losses, errors, recalls, held_out_votes)

    def _compute_losses(self, batch: _HeldOutRows, k: int, weighting: VoteWeighting) -> tuple[Float64Array, Votes]:
        """Return each row's weighted loss, and the votes.

        The loss is the squared error or the log loss. On a table that is too small to calibrate, it is 1 for a wrong
        class plus the Brier score, which separates close candidates.
        """
        true_labels = self.dataset.examples.labels[batch.rows]
        if self.dataset.is_regression:
            votes = aggregate_neighbors(batch.counts, k, weighting, np.empty(0, np.int64))
            return batch.weights * (np.nan_to_num(votes.labels) - true_labels) ** 2, votes
        votes = aggregate_neighbors(batch.counts, k, weighting, self.dataset.encoder.class_ranks)
        if self.can_calibrate:
            held_out_votes = HeldOutVotes.build(votes, batch.counts, true_labels, batch.weights)
            return compute_smoothed_log_losses(held_out_votes, self._class_counts), votes
        fractions = ClassProbabilities(votes.offsets, votes.classes, votes.fractions)
        squares = np.bincount(fractions.query_indices, fractions.values**2, len(true_labels))
        brier_scores = 1 - 2 * fractions.get_values(true_labels) + squares
        return batch.weights * ((votes.labels != true_labels) + brier_scores), votes

    def _compute_small_class_recalls(self, rows: Int64Array, votes: Votes) -> Float64Array:
        """A hit needs a majority of the vote, since calibration can reverse a smaller lead of a rare class."""
        if not np.isin(self._class_counts, SMALL_CLASS_ROW_COUNTS).any():
            return np.empty(0)
        classes = self.dataset.strata[rows]
        class_count = len(self._class_counts)
        row_counts = np.bincount(classes, minlength=class_count)
        true_fractions = ClassProbabilities(votes.offsets, votes.classes, votes.fractions).get_values(classes)
        hit_counts = np.bincount(classes, true_fractions > 0.5, class_count)
        is_small = (row_counts >= SMALL_CLASS_ROW_COUNTS.start) & (self._class_counts < SMALL_CLASS_ROW_COUNTS.stop)
        return np.asarray(hit_counts[is_small] / row_counts[is_small])
