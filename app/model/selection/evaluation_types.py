"""The result of an evaluation. The field names are those of the API."""

from dataclasses import dataclass

from app.model.encoder import Label
from app.model.fitted_model import SplitKind
from app.model.selection.probability_metrics import ThresholdMetrics


@dataclass(frozen=True)
class LabelErrorCandidate:
    """A row whose label is improbable, with the label that its neighbours give it."""

    id: int
    label: Label
    predicted: Label


@dataclass(frozen=True)
class AccuracyAtK:
    k: int
    accuracy: float


@dataclass(frozen=True)
class ErrorAtK:
    k: int
    rmse: float


@dataclass(frozen=True)
class SplitAccuracy:
    """The accuracy on random rows, on new values of `column`, or on rows that are later by `column`."""

    kind: SplitKind
    column: str | None
    accuracy: float


@dataclass(frozen=True)
class SplitError:
    """The RMSE on random rows, on new values of `column`, or on rows that are later by `column`."""

    kind: SplitKind
    column: str | None
    rmse: float


@dataclass(frozen=True)
class ClassMetrics:
    """Precision is null for a class that was never predicted, and recall for one that had no rows."""

    rows: int
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class ClassificationEvaluation:
    """`interval` is a 95% one for the accuracy. `baseline` is the accuracy of always naming the largest class.

    `confusion` counts rows by true and then predicted label. The figures come from `scored` of the `rows`, held out
    as `split` says. `average_precision`, `positive_class` and `thresholds` are for models with two classes.
    """

    method: str
    rows: int
    scored: int
    split: SplitAccuracy | None
    splits: list[SplitAccuracy]
    accuracy: float
    interval: tuple[float, float]
    baseline: float
    balanced_accuracy: float
    log_loss: float
    brier: float
    auc: float | None
    average_precision: float | None
    positive_class: Label | None
    thresholds: list[ThresholdMetrics]
    by_k: list[AccuracyAtK]
    per_class: dict[str, ClassMetrics]
    confusion: dict[str, dict[str, int]]
    duplicates: int
    accuracy_without_twins: float | None
    suspects: list[LabelErrorCandidate]


@dataclass(frozen=True)
class RegressionEvaluation:
    """`interval` is a 95% one for the RMSE. `baseline` is the RMSE of always answering the mean.

    The figures come from `scored` of the `rows`, held out as `split` says.
    """

    method: str
    rows: int
    scored: int
    split: SplitError | None
    splits: list[SplitError]
    rmse: float
    mae: float
    r2: float
    interval: tuple[float, float]
    baseline: float
    by_k: list[ErrorAtK]
    duplicates: int
    rmse_without_twins: float | None
    suspects: list[LabelErrorCandidate]


Evaluation = ClassificationEvaluation | RegressionEvaluation
