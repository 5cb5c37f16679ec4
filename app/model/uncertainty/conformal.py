"""Conformal prediction: sets and intervals whose size is a quantile of the errors on held-out rows."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Self

import msgspec
import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.core.errors import InvalidInputError
from app.model.heads import HeadOutput
from app.model.uncertainty.conformal_kernels import compute_intervals, score_true_classes, select_classes

COVERAGE_STEPS = 1000  # a coverage is rounded up to a multiple of 1 / COVERAGE_STEPS
MIN_COVERAGE_STEP = 500
SCALE_FIT_COVERAGE = 0.9
SPREAD_FRACTIONS = (0.0, 0.15, 0.3, 0.45, 0.6, 0.75, 0.9)
DISTANCE_FRACTIONS = (0.05, 0.2, 0.4, 0.6, 0.8)
MIN_CONSTANT_FRACTION = 0.04
MIN_SCALE_FIT_ROW_COUNT = 100  # fewer rows would overfit the fractions, and so understate the scores
DEFAULT_FRACTIONS = (0.3, 0.2)  # of the spread and the distance
MIN_STRATUM_SIZE = 50
MIN_UNIT = 1e-150


class PredictionSets(msgspec.Struct, frozen=True):
    """The class codes in the set of query q, most probable first, are at `offsets[q]:offsets[q + 1]`."""

    offsets: Int64Array
    classes: Int64Array


class ConformalState(msgspec.Struct, frozen=True):
    row_count: int
    thresholds: list[float]
    coefficients: tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class ConformalPredictor:
    """A label is in the set or the interval if its nonconformity score is at most the threshold of the coverage.

    A target's score is its absolute error over a local scale. A class's score is minus its probability.

    Attributes:
        row_count: The number of held-out rows.
        thresholds: One per coverage step from `MIN_COVERAGE_STEP`, as far as `row_count` supports.
        coefficients: The local scale is their dot product with 1, the spread of the neighbors' targets, and the
            nearest distance. In classification, only the last is used, to order equally probable classes.
    """

    row_count: int
    thresholds: Float64Array
    coefficients: tuple[float, float, float]

    @classmethod
    def fit(
        cls,
        output: HeadOutput,
        nearest_distances: Float64Array,
        true_labels: Float64Array,
        class_counts: Int64Array,
        strata: Int64Array,
    ) -> Self:
        """Fit to the predictions for held-out rows, each of which has a voter.

        Args:
            nearest_distances, true_labels: Shape (row_count,).
            strata: Shape (row_count,), from 0. The coverage is reached in each stratum, not only overall.
        """
        if output.probabilities is None:
            errors = np.abs(output.labels - true_labels)
            terms = np.stack([np.ones(len(errors)), output.votes.target_stds, nearest_distances])
            coefficients = _fit_scale(errors, terms)
            scores = errors / (coefficients @ terms)
        else:
            coefficients = np.array([1, 0, _invert_mean(nearest_distances)])
            scaled_distances = coefficients[2] * nearest_distances
            scores = score_true_classes(
                *output.probabilities, output.labels, scaled_distances, class_counts, true_labels
            )
        thresholds = _compute_thresholds(scores)
        for stratum in np.flatnonzero(np.bincount(strata) >= MIN_STRATUM_SIZE):
            stratum_thresholds = _compute_thresholds(scores[strata == stratum])
            thresholds[: len(stratum_thresholds)] = np.maximum(
                thresholds[: len(stratum_thresholds)], stratum_thresholds
            )
        constant, spread_factor, distance_factor = coefficients.tolist()
        return cls(len(scores), np.maximum.accumulate(thresholds), (constant, spread_factor, distance_factor))

    def get_threshold(self, coverage: float) -> float:
        """Return the largest score that `coverage` includes, or raise an error if too few rows were held out."""
        step = math.ceil(round(coverage * COVERAGE_STEPS, 6))
        if step - MIN_COVERAGE_STEP >= len(self.thresholds):
            message = (
                f"'coverage' of {coverage:g} needs at least {math.ceil(step / (COVERAGE_STEPS - step)):,} held-out "
                f"rows, but the model was fitted with {self.row_count:,}. Lower it, or add rows and refit the model."
            )
            raise InvalidInputError("too_few_rows", message, field="coverage")
        return float(self.thresholds[step - MIN_COVERAGE_STEP])

    def predict_intervals(self, output: HeadOutput, nearest_distances: Float64Array, threshold: float) -> Float64Array:
        """Return shape (query_count, 2), with NaN where there is no label."""
        return compute_intervals(
            output.labels, output.votes.target_stds, nearest_distances, self.coefficients, threshold
        )

    def predict_sets(
        self, output: HeadOutput, nearest_distances: Float64Array, threshold: float, class_counts: Int64Array
    ) -> PredictionSets:
        """Each set has the most probable class. That of a query with no voter has every class."""
        assert output.probabilities
        scaled_distances = self.coefficients[2] * nearest_distances
        offsets, queries, classes, scores = select_classes(
            *output.probabilities, output.labels, scaled_distances, class_counts, threshold
        )
        return PredictionSets(offsets, classes[np.lexsort((scores, queries))])

    def to_state(self) -> ConformalState:
        return ConformalState(self.row_count, self.thresholds.tolist(), self.coefficients)

    @classmethod
    def from_state(cls, state: ConformalState) -> Self:
        """Restore a predictor, or raise ValueError if `state` is invalid."""
        if not np.isfinite([*state.thresholds, *state.coefficients]).all() or min(state.coefficients) < 0:
            raise ValueError("thresholds and coefficients must be finite, and coefficients must not be negative.")
        return cls(state.row_count, np.array(state.thresholds, np.float64), state.coefficients)


def _compute_thresholds(scores: Float64Array) -> Float64Array:
    """Return the score of rank ceil((row_count + 1) * coverage) for each coverage step that has one."""
    ranks = -(-(len(scores) + 1) * np.arange(MIN_COVERAGE_STEP, COVERAGE_STEPS) // COVERAGE_STEPS)
    return np.sort(scores)[ranks[ranks <= len(scores)] - 1]


def _invert_mean(values: Float64Array) -> float:
    mean = float(values.mean())
    return 1 / mean if mean > MIN_UNIT else 0.0


def _fit_scale(errors: Float64Array, terms: Float64Array) -> Float64Array:
    """Return the coefficients of `terms`, shape (3, row_count), that best predict a high quantile of `errors`."""
    inverse_means = np.array([_invert_mean(term) for term in terms])
    pairs = (
        product(SPREAD_FRACTIONS, DISTANCE_FRACTIONS) if len(errors) >= MIN_SCALE_FIT_ROW_COUNT else [DEFAULT_FRACTIONS]
    )
    fractions = np.array([(1 - sum(pair), *pair) for pair in pairs if 1 - sum(pair) >= MIN_CONSTANT_FRACTION])
    candidates = fractions * inverse_means
    scales = candidates @ terms
    excesses = errors - scales * np.quantile(errors / scales, SCALE_FIT_COVERAGE, axis=1, keepdims=True)
    pinball_losses = (excesses * (SCALE_FIT_COVERAGE - (excesses < 0))).mean(axis=1)
    return np.asarray(candidates[pinball_losses.argmin()])
