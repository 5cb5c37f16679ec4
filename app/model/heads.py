"""The last step of a prediction: from the neighbors' label counts to a label."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.core.arrays import Float64Array, Int64Array
from app.core.errors import InvalidInputError
from app.core.messages import format_suggestion, format_value, format_values
from app.core.model_options import VoteWeighting
from app.model.calibration import Calibrator, ClassProbabilities
from app.model.encoder import FeatureEncoder
from app.model.voting import NeighborLabelCounts, Votes, aggregate_neighbors, select_best_classes

NO_CLASSES = np.empty(0, np.int64)


class HeadOutput(NamedTuple):
    """The predictions for a batch of queries.

    Attributes:
        labels: Shape (query_count,): class codes or targets, NaN where no row voted.
        probabilities: None in regression. They equal the vote fractions unless `is_calibrated`.
    """

    labels: Float64Array
    votes: Votes
    probabilities: ClassProbabilities | None = None
    is_calibrated: bool = False


@dataclass(frozen=True)
class RegressionHead:
    weighting: VoteWeighting

    def predict(self, counts: NeighborLabelCounts, k: int, max_distance: float = np.inf) -> HeadOutput:
        """Predict the weighted mean of the voters' targets. See `aggregate_neighbors` for the arguments."""
        votes = aggregate_neighbors(counts, k, self.weighting, NO_CLASSES, max_distance)
        return HeadOutput(votes.labels, votes)


@dataclass(frozen=True)
class ClassificationHead:
    """Predicts the class with the largest probability, or the largest weight x probability.

    Attributes:
        class_ranks: As in `FeatureEncoder`.
        class_counts: The number of rows of each class code.
        class_weights: Shape (class_count,), or None for equal weights.
    """

    weighting: VoteWeighting
    class_ranks: Int64Array
    class_counts: Int64Array
    calibrator: Calibrator | None = None
    class_weights: Float64Array | None = None

    def predict(self, counts: NeighborLabelCounts, k: int, max_distance: float = np.inf) -> HeadOutput:
        """See `aggregate_neighbors` for the arguments."""
        votes = aggregate_neighbors(counts, k, self.weighting, self.class_ranks, max_distance)
        if self.calibrator is None:
            probabilities = ClassProbabilities(votes.offsets, votes.classes, votes.fractions)
            if self.class_weights is None:
                return HeadOutput(votes.labels, votes, probabilities)
        else:
            probabilities = self.calibrator.calibrate(votes, counts, self.class_counts)
        scores = probabilities.values
        if self.class_weights is not None:
            scores = scores * self.class_weights[probabilities.classes]
        labels = select_best_classes(votes, probabilities.offsets, probabilities.classes, scores)
        return HeadOutput(labels, votes, probabilities, self.calibrator is not None)


type Head = ClassificationHead | RegressionHead


def resolve_class_weights(
    class_weights: str | Mapping[str, float] | None, encoder: FeatureEncoder, class_counts: Int64Array, *, strict: bool
) -> Float64Array | None:
    """Convert the `class_weights` option to a weight per class code.

    Args:
        strict: Whether an unknown class is an error. A model's own option may name a class that was since purged.
    """
    if class_weights is None:
        return None
    if encoder.is_regression:
        message = "'class_weights' is for classification, and this model predicts a number."
        raise InvalidInputError("bad_option", message, field="class_weights")
    weights = np.ones(len(encoder.class_names))
    if isinstance(class_weights, str):
        weights[: len(class_counts)] /= np.maximum(class_counts, 1)
        return weights
    for name, weight in class_weights.items():
        code = encoder.vocabularies[encoder.label_codec.name].get_code(name)
        if code >= 0:
            weights[code] = weight
        elif strict:
            names = [known for known in encoder.class_names if known]
            hint = format_suggestion(name, names) or f" The classes are {format_values(names)}."
            message = f"'class_weights' names {format_value(name)}, which is not a class.{hint}"
            raise InvalidInputError("bad_option", message, field="class_weights")
    return weights
