"""A fitted calibrator, and the probabilities that it returns."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import msgspec
import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.model.calibration.kernels import Parameters, compute_concentrations, compute_probabilities
from app.model.voting import NeighborLabelCounts, Votes

_RANGE_BY_PARAMETER = {"prior_vote_count": (0, 100), "min_shrinkage": (1e-6, 1), "exponent": (1, 2)}


class ClassProbabilities(NamedTuple):
    """The classes of query q, and their probabilities, are at `offsets[q]:offsets[q + 1]`."""

    offsets: Int64Array
    classes: Int64Array
    values: Float64Array

    @property
    def query_indices(self) -> Int64Array:
        """The query of each entry."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))

    def get_values(self, classes: Float64Array | Int64Array) -> Float64Array:
        """Return each query's probability of one class code. Both have shape (query_count,)."""
        queries = self.query_indices
        values = np.bincount(queries, self.values * (self.classes == classes[queries]), len(classes))
        return values.astype(np.float64)


class CalibratorState(msgspec.Struct, frozen=True):
    prior_vote_count: float
    min_shrinkage: float
    exponent: float


@dataclass(frozen=True)
class Calibrator:
    """Shrinks the vote toward the prior, which is each class's fraction of the rows, and then sharpens it.

    With mixture = (1 - shrinkage) * vote + shrinkage * prior, a class's probability is proportional to
    prior * (mixture / prior) ** exponent.

    Attributes:
        prior_vote_count: The shrinkage is that of adding this many voters, so it falls as more rows vote.
        min_shrinkage: Added to the shrinkage, for the errors that more voters do not remove.
    """

    prior_vote_count: float
    min_shrinkage: float = 1e-4
    exponent: float = 1.0

    @property
    def parameters(self) -> Parameters:
        return float(self.prior_vote_count), float(self.min_shrinkage), float(self.exponent)

    def calibrate(self, votes: Votes, counts: NeighborLabelCounts, class_counts: Int64Array) -> ClassProbabilities:
        """Return the probability of every class that has rows, or with over 100 classes of those that have votes.

        A query with no voters has no entries.
        """
        concentrations = compute_concentrations(counts.offsets, votes.entry_fractions, counts.counts)
        class_counts = np.require(class_counts, np.int64, ["C", "W"])
        fields = compute_probabilities(
            votes.offsets, votes.classes, votes.fractions, concentrations, class_counts, self.parameters
        )
        return ClassProbabilities(*fields)

    def to_state(self) -> CalibratorState:
        return CalibratorState(*self.parameters)

    @classmethod
    def from_state(cls, state: CalibratorState) -> Self:
        """Restore a calibrator, or raise ValueError if `state` is invalid."""
        for name, (low, high) in _RANGE_BY_PARAMETER.items():
            if not low <= getattr(state, name) <= high:
                raise ValueError(f"{name} must be from {low} to {high}, but is {getattr(state, name)}.")
        return cls(state.prior_vote_count, state.min_shrinkage, state.exponent)
