"""Fits a calibrator to the votes that held-out rows received."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.model.calibration.calibrator import Calibrator
from app.model.calibration.kernels import compute_concentrations, compute_log_losses, compute_priors
from app.model.voting import NeighborLabelCounts, Votes

PRIOR_VOTE_COUNTS = (0.01, 0.1, 0.4, 1.5)
MIN_SHRINKAGES = (0.0, 0.003, 0.02, 0.08)
EXPONENTS = (1.0, 1.15, 1.35)
SMOOTHING_VOTE_COUNTS = (0.003, 0.1, 1.0)
EXPONENT_PENALTY = 5.0  # total log loss per unit of exponent, since few rows cannot justify sharpening
UNSEEN_ERROR_COUNT = 0.5  # the errors that are assumed even if the held-out rows had none


class HeldOutVotes(NamedTuple):
    """The votes for held-out rows. Attributes that are not those of `Votes` have shape (query_count,).

    Attributes:
        concentrations: 1 over the effective number of voters.
        row_weights: The weight of each row's loss.
    """

    offsets: Int64Array
    classes: Int64Array
    fractions: Float64Array
    concentrations: Float64Array
    true_classes: Int64Array
    row_weights: Float64Array

    @classmethod
    def build(
        cls, votes: Votes, counts: NeighborLabelCounts, true_labels: Float64Array, row_weights: Float64Array
    ) -> HeldOutVotes:
        concentrations = compute_concentrations(counts.offsets, votes.entry_fractions, counts.counts)
        true_classes = true_labels.astype(np.int64)
        return cls(votes.offsets, votes.classes, votes.fractions, concentrations, true_classes, row_weights)

    def compute_log_losses(self, calibrator: Calibrator, priors: Float64Array) -> Float64Array:
        """Return each row's weighted log loss."""
        losses = compute_log_losses(
            self.offsets,
            self.classes,
            self.fractions,
            self.concentrations,
            priors,
            self.true_classes,
            calibrator.parameters,
        )
        return self.row_weights * losses


def fit_calibrator(batches: Sequence[HeldOutVotes], class_counts: Int64Array) -> Calibrator:
    """Return the calibrator on a small grid that has the least log loss."""
    priors = compute_priors(class_counts)
    floor = UNSEEN_ERROR_COUNT / len(batches[0].true_classes)
    calibrators = [
        Calibrator(prior_vote_count, max(min_shrinkage, floor), exponent)
        for prior_vote_count, min_shrinkage, exponent in itertools.product(PRIOR_VOTE_COUNTS, MIN_SHRINKAGES, EXPONENTS)
    ]

    def compute_penalized_loss(calibrator: Calibrator) -> float:
        loss = sum(float(batch.compute_log_losses(calibrator, priors).sum()) for batch in batches)
        return loss + EXPONENT_PENALTY * calibrator.exponent

    return min(calibrators, key=compute_penalized_loss)


def compute_smoothed_log_losses(votes: HeldOutVotes, class_counts: Int64Array) -> Float64Array:
    """Return each row's weighted log loss under a rough calibration, which is cheap enough for every candidate."""
    priors = compute_priors(class_counts)
    losses = (votes.compute_log_losses(Calibrator(count), priors) for count in SMOOTHING_VOTE_COUNTS)
    return min(losses, key=np.sum)
