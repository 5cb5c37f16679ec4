"""Chooses the settings that were left to `auto`. docs/tuning.md gives the method."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from app.core.model_options import FitOptions, Metric, Scale, VoteWeighting
from app.core.progress import ProgressCallback
from app.model.embedding import MEMBER_COUNT, train_embedding
from app.model.fitted_model import Fit
from app.model.sampling import sample_stratified
from app.model.selection.baseline import replace_distance
from app.model.selection.candidate_scoring import CandidateScorer
from app.model.selection.comparison import Candidate, compute_standard_error, is_clearly_better, select_best
from app.model.selection.dataset import Dataset

type Distance = tuple[Scale, Metric]

# Each starts with the baseline's value.
METRICS: tuple[Metric, ...] = ("euclidean", "manhattan")
SCALES: tuple[Scale, ...] = ("none", "standard", "minmax")
WEIGHTINGS: tuple[VoteWeighting, ...] = ("uniform", "distance")

# If the embedding beats the baseline and these distances, even without credit for merging, no others are tried.
SCREENING_DISTANCES: tuple[Distance, ...] = (("standard", "manhattan"), ("none", "cosine"))
MERGE_GAIN_PER_COLUMN = 0.02
MAX_MERGE_GAIN = 0.12
EMBEDDING_STANDARD_ERROR_COUNT = 0.5
ERROR_STANDARD_ERROR_COUNT = 2.0  # an embedding with this many more wrong labels loses, whatever its log loss
MIN_CONCENTRATED_IMPORTANCE = 0.8  # of the two most important columns

MIN_COMPARISON_ROW_COUNT = 10  # with fewer, no gain is significant
MIN_LEARNING_ROW_COUNT = 20
MIN_EMBEDDING_ROW_COUNT = 100
MIN_SAMPLE_SIZE = 1000
MAX_SAMPLE_SIZE = 40_000
MAX_SAMPLE_CELL_COUNT = 4_000_000


def select_fit(dataset: Dataset, baseline: Fit, requested: FitOptions, progress: ProgressCallback) -> Fit:
    """Return the best fit that has the requested settings, with a calibrator if the model is to have one.

    Args:
        baseline: The result of `build_baseline_fit` for these rows.
        requested: The settings that are not `auto` here are fixed. They may be more than `baseline.options` fixes,
            which alone decides whether the model is manual.
    """
    if not (requested.depends_on_labels or baseline.options.depends_on_labels):
        return baseline
    tuner = _Tuner(dataset, baseline, requested, progress)
    fit = tuner.train_embedding_fit() if requested.scale == "embedding" else baseline
    if np.bincount(dataset.strata).max() == 1 or not dataset.splitter.is_scored.any():
        return fit  # no row can be held out without removing its whole class

    best = None
    has_choice = requested.scale != "embedding" and requested.model_copy(update={"k": 1}).depends_on_labels
    if has_choice and len(dataset) >= MIN_COMPARISON_ROW_COUNT:
        scorer = tuner.sample_scorer
        best = tuner.select_distance()
        fit = best.fit
    if best is None or len(scorer.dataset) < len(dataset):
        progress("Choosing k")  # it depends on the density of the rows, so it is never taken from a sample
        scorer = CandidateScorer.build(dataset, fit, tuner.requested_k)
        if fit.embedding:
            best = scorer.score_embedding(fit, fit.embedding)
        else:
            (best,) = scorer.score_fixed_distance(fit, [fit.weighting])
    if scorer.can_calibrate and not baseline.options.is_manual:
        return replace(best.fit, calibrator=scorer.fit_calibrator(best))
    return best.fit


@dataclass(frozen=True)
class _Tuner:
    """The arguments of `select_fit`."""

    dataset: Dataset
    baseline: Fit
    requested: FitOptions
    progress: ProgressCallback

    @property
    def requested_k(self) -> int | None:
        return None if self.requested.k == "auto" else self.requested.k

    @cached_property
    def sample_scorer(self) -> CandidateScorer:
        size = max(MAX_SAMPLE_CELL_COUNT // self.baseline.scaling.distance_spec.width, MIN_SAMPLE_SIZE)
        sample = self.dataset.take(sample_stratified(self.dataset.strata, min(size, MAX_SAMPLE_SIZE)))
        return CandidateScorer.build(sample, self.baseline, self.requested_k)

    def train_embedding_fit(self) -> Fit:
        dataset = self.dataset
        embedding = train_embedding(
            dataset.examples,
            dataset.encoder.layout,
            is_regression=dataset.is_regression,
            folds=dataset.splitter.assign_folds(MEMBER_COUNT),
            can_vote=dataset.splitter.can_vote,
            progress=self.progress,
        )
        fit = replace_distance(
            self.baseline, dataset.examples.features, "standard", "euclidean", use_geo=bool(self.requested.geo)
        )
        weighting = "softmax" if self.requested.weights == "auto" else self.requested.weights
        return replace(fit, embedding=embedding, weighting=weighting)

    def select_distance(self) -> Candidate:
        """Return the simplest candidate that no other clearly beats: the baseline, a plain one, or the embedding."""
        if self._can_embed:
            return self._select_plain_or_embedding()
        distances = self._list_distances()
        if self.requested.scale == "auto" and self._can_learn_weights:  # learning under Euclidean too gained nothing
            distances.append(("learned", self.requested.requested_metric or "manhattan"))
        return self._select_plain(self._score_distances(distances))

    def _select_plain_or_embedding(self) -> Candidate:
        distances = self._list_distances()
        screening_distances = [each for each in distances if each == distances[0] or each in SCREENING_DISTANCES]
        candidates = self._score_distances(screening_distances)
        screened = self._select_plain(candidates)
        if screened.loss <= screened.tolerance:
            return screened
        fit = self.train_embedding_fit()
        assert fit.embedding
        embedded = self.sample_scorer.score_embedding(fit, fit.embedding)
        if self._may_have_sharp_boundaries(fit):
            learned = select_best(self._score_distance(("learned", self.requested.requested_metric or "manhattan")))
            if self._has_more_errors(embedded, learned):
                return self._select_plain([*candidates, learned])
        if embedded.loss < screened.loss and self._is_embedding_better(embedded, screened):
            return embedded
        candidates += self._score_distances([each for each in distances if each not in screening_distances])
        plain = self._select_plain(candidates)
        return embedded if self._is_embedding_better(embedded, plain) else plain

    def _is_embedding_better(self, embedded: Candidate, plain: Candidate) -> bool:
        """Compare them after crediting the embedding with the gain from merging its members.

        A row is scored by one member alone, which did not see all the rows. The merged network is better by a
        margin that cannot be measured on its own training rows. It is larger with more columns, and absent on noise.
        """
        scorer = self.sample_scorer
        if self._has_more_errors(embedded, plain):
            return False
        width = self.baseline.scaling.distance_spec.width
        explained_fraction = max(1 - embedded.loss / max(scorer.constant_loss, embedded.tolerance), 0)
        merge_gain = min(MERGE_GAIN_PER_COLUMN * max(width - 2, 0), MAX_MERGE_GAIN) * math.sqrt(explained_fraction)
        credited = embedded._replace(losses=embedded.losses * (1 - merge_gain))
        return is_clearly_better(credited, plain, scorer.group_ids, standard_error_count=EMBEDDING_STANDARD_ERROR_COUNT)

    def _has_more_errors(self, embedded: Candidate, plain: Candidate) -> bool:
        extra_errors = embedded.errors - plain.errors
        standard_error = compute_standard_error(extra_errors, self.sample_scorer.group_ids)
        return bool(extra_errors.mean() > ERROR_STANDARD_ERROR_COUNT * standard_error)

    def _may_have_sharp_boundaries(self, embedding_fit: Fit) -> bool:
        """Whether two columns decide the class, as on a map. Weighting them keeps detail that a network smooths."""
        top_importance = np.sort(embedding_fit.transform.importances)[-2:].sum()
        is_concentrated = bool(top_importance > MIN_CONCENTRATED_IMPORTANCE)
        return is_concentrated and self._can_learn_weights and not self.dataset.is_regression

    @property
    def _can_embed(self) -> bool:
        requested = self.requested
        return (
            requested.scale == "auto"
            and requested.requested_metric in (None, "euclidean")
            and not (requested.column_weights or requested.geo)
            and self.dataset.splitter.unique_row_count >= MIN_EMBEDDING_ROW_COUNT
        )

    @property
    def _can_learn_weights(self) -> bool:
        return (
            self.sample_scorer.dataset.splitter.unique_row_count >= MIN_LEARNING_ROW_COUNT
            and int(np.count_nonzero(self.baseline.scaling.column_weights)) > 1
            and not self.requested.column_weights
        )

    def _select_plain(self, candidates: list[Candidate]) -> Candidate:
        """Return the best candidate if it is clearly better than the first. Then try it with a geographic pair."""
        best = select_best(candidates)
        if not is_clearly_better(best, candidates[0], self.sample_scorer.group_ids):
            best = candidates[0]
        baseline = self.baseline
        scaling = best.fit.scaling
        if baseline.geo_slots and not (self.requested.geo or baseline.options.is_manual or scaling.metric == "cosine"):
            return select_best([best, *self._score_distance((scaling.scale, scaling.metric), use_geo=True)])
        return best

    def _score_distances(self, distances: list[Distance]) -> list[Candidate]:
        return [candidate for distance in distances for candidate in self._score_distance(distance)]

    def _score_distance(self, distance: Distance, *, use_geo: bool = False) -> list[Candidate]:
        scale, metric = distance
        scorer = self.sample_scorer
        weightings = WEIGHTINGS if self.requested.weights == "auto" else [self.requested.weights]
        features = scorer.dataset.examples.features
        fit = replace_distance(self.baseline, features, scale, metric, use_geo=use_geo or bool(self.requested.geo))
        if scale == "learned" and self._can_learn_weights:
            self.progress("Learning column weights")
            return scorer.score_learned_distance(fit, weightings)
        self.progress(f"Trying {metric} distance with scale {scale}")
        return scorer.score_fixed_distance(fit, weightings)

    def _list_distances(self) -> list[Distance]:
        requested = self.requested
        layout = self.baseline.scaling.layout
        metrics = [requested.requested_metric] if requested.requested_metric else METRICS
        is_single_vector = [column.type for column in layout.columns] == ["vector"]  # whose elements share a scale
        scales = SCALES if layout.numeric_width and not is_single_vector else SCALES[:1]
        if requested.scale != "auto":
            scales = (self.baseline.scaling.scale,)
        distances = [(scale, metric) for scale in scales for metric in metrics]
        if not requested.requested_metric and self._can_use_cosine:
            distances.append((scales[0], "cosine"))
        return distances

    @property
    def _can_use_cosine(self) -> bool:
        """Whether the only features are vectors, and none is zero or missing."""
        if any(column.type != "vector" for column in self.baseline.scaling.layout.columns):
            return False
        values = self.dataset.examples.features.values
        return bool(values.any(axis=1).all() and not np.isnan(values[:, 0]).any())
