"""The rules by which one scored candidate is preferred to another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.model.calibration import HeldOutVotes
from app.model.fitted_model import Fit

DEFAULT_K = 5
MIN_RELATIVE_GAIN = 0.01
MIN_LOG_LOSS_GAIN = 0.002  # a smaller one reflects only the smoothing of unanimous votes
LOSS_DECIMALS = 9
MIN_SEPARATED_RECALL = 0.9
MAX_LOST_RECALL = 0.5


class Candidate(NamedTuple):
    """A fit, and its results on the validation rows.

    Attributes:
        losses: Shape (validation_row_count,).
        errors: The same for the 0/1 loss of the vote. All 0 in regression.
        small_class_recalls: Shape (small_class_count,). Such classes barely affect the mean loss.
        votes: What a calibrator is fitted to. Empty unless the loss is the log loss.
    """

    fit: Fit
    losses: Float64Array
    errors: Float64Array
    small_class_recalls: Float64Array
    votes: list[HeldOutVotes]

    @property
    def loss(self) -> float:
        return round(float(self.losses.mean()), LOSS_DECIMALS)

    @property
    def tolerance(self) -> float:
        """The largest difference from this loss that is negligible."""
        return max(MIN_RELATIVE_GAIN * self.loss, MIN_LOG_LOSS_GAIN if self.votes else 10**-LOSS_DECIMALS)


def select_best(candidates: Sequence[Candidate]) -> Candidate:
    """Return the first candidate with the least loss, among those that keep the small classes predictable."""
    return min(_keep_small_classes(candidates), key=lambda candidate: candidate.loss)


def select_k(by_k: Sequence[Candidate], *, prefers_smallest: bool) -> Candidate:
    """Choose among candidates that are in ascending order of k.

    Args:
        prefers_smallest: Whether to reduce k while the extra loss, plus its standard error, is under 1%. Otherwise
            the least loss wins, and among equal losses the k nearest to `DEFAULT_K`.
    """
    by_k = _keep_small_classes(by_k)
    best = min(by_k, key=lambda candidate: (candidate.loss, abs(candidate.fit.k - DEFAULT_K)))
    if not prefers_smallest:
        return best
    # A softmax vote already discounts distant voters, so a minimum at a smaller k is sampling noise.
    if best.fit.embedding and best.fit.weighting == "softmax":
        best = by_k[-1]
    selected = best
    for candidate in reversed([candidate for candidate in by_k if candidate.fit.k < best.fit.k]):
        extra_losses = candidate.losses - best.losses
        if extra_losses.mean() + extra_losses.std() / math.sqrt(len(extra_losses)) > best.tolerance:
            break
        selected = candidate
    return selected


def is_clearly_better(
    candidate: Candidate, other: Candidate, group_ids: Int64Array, *, standard_error_count: float = 1
) -> bool:
    """Whether `candidate` keeps more small classes predictable, or as many with a significant gain of over 1%.

    Args:
        group_ids: For each validation row. A group counts as one observation.
        standard_error_count: How many standard errors make a gain significant.
    """
    kept = _keep_small_classes([candidate, other])
    if len(kept) == 1:
        return kept[0] is candidate
    gains = other.losses - candidate.losses
    return bool(gains.mean() > max(standard_error_count * compute_standard_error(gains, group_ids), other.tolerance))


def compute_standard_error(values: Float64Array, group_ids: Int64Array) -> float:
    """Return the standard error of the mean of `values`, which may be correlated within a group."""
    return float(np.linalg.norm(np.bincount(group_ids, values - values.mean())) / len(values))


def _keep_small_classes(candidates: Sequence[Candidate]) -> list[Candidate]:
    """Return the candidates that lose the fewest of the small classes that any of them predicts reliably."""
    recalls = np.array([candidate.small_class_recalls for candidate in candidates])
    is_separated = recalls.max(axis=0) >= MIN_SEPARATED_RECALL
    lost_counts = (is_separated & (recalls < MAX_LOST_RECALL)).sum(axis=1)
    return [candidate for candidate, count in zip(candidates, lost_counts, strict=True) if count == lost_counts.min()]
