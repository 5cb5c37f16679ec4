"""The notes on a model's card that question its quality."""

from collections.abc import Collection

import numpy as np

from app.core.arrays import Float64Array, compute_root_mean_square, sample_indices
from app.core.messages import format_value, format_values
from app.core.schema import Diagnostic
from app.model.heads import HeadOutput
from app.model.selection.dataset import Dataset
from app.model.selection.probability_metrics import compute_brier_scores

MIN_SCORED_ROW_COUNT = 100
MIN_UNPREDICTED_CLASS_SIZE = 3  # scored rows
MIN_SKILL = 0.01  # the fraction by which the loss must be below the baseline's
LEAKAGE_SAMPLE_SIZE = 1000
MIN_ROWS_PER_LEAKED_CLASS = 20
MAX_LEAKAGE_LOSS = 0.01  # relative to that of a column that is unrelated to the label
MAX_LEAKAGE_NOTE_COUNT = 3


def find_prediction_notes(dataset: Dataset, output: HeadOutput, true_labels: Float64Array) -> list[Diagnostic]:
    """Return the notes that follow from the predictions for held-out rows of `dataset`."""
    if len(true_labels) < MIN_SCORED_ROW_COUNT or (true_labels == true_labels[0]).all():
        return []
    notes = []
    if not _beats_baseline(dataset, output, true_labels):
        baseline = "the mean" if dataset.is_regression else "the largest class"
        message = (
            f"On held-out rows, the model is no better than always answering {baseline}. "
            "Check that 'label' names the right column, and that the features can predict it."
        )
        notes.append(Diagnostic("no_better_than_baseline", message))
    if not dataset.is_regression:
        class_sizes = np.bincount(true_labels.astype(np.int64))
        codes = np.setdiff1d(np.flatnonzero(class_sizes >= MIN_UNPREDICTED_CLASS_SIZE), output.labels)
        if len(codes):
            names = format_values([dataset.encoder.classes[code] for code in codes])
            message = (
                f"No held-out row was predicted as {names}. "
                "To predict rare classes more often, set class_weights=balanced, or use the probabilities."
            )
            notes.append(Diagnostic("class_never_predicted", message))
    return notes


def find_leakage_notes(dataset: Dataset, skipped_names: Collection[str | None]) -> list[Diagnostic]:
    """Return a note for each column under whose order neighboring rows have almost the same label."""
    layout = dataset.encoder.layout
    if len(dataset) < MIN_SCORED_ROW_COUNT or len(layout.columns) < 2:
        return []
    rows = np.random.default_rng(0).permutation(sample_indices(len(dataset), LEAKAGE_SAMPLE_SIZE, seed=0))
    _, label_ids, label_counts = np.unique(dataset.examples.labels[rows], return_inverse=True, return_counts=True)
    class_count = len(label_counts)
    if class_count < 2 or (not dataset.is_regression and class_count * MIN_ROWS_PER_LEAKED_CLASS > len(rows)):
        return []
    columns = [column for column in layout.columns if column.type in ("number", "date", "category")]
    columns = [column for column in columns if column.name not in skipped_names]
    values = dataset.examples.features.values[rows].T[[column.start for column in columns]]
    order = np.argsort(values, axis=1)
    if dataset.is_regression:
        ranks = (label_counts.cumsum() - label_counts / 2)[label_ids]
        is_leak = np.square(np.diff(ranks[order])).mean(axis=1) <= MAX_LEAKAGE_LOSS * 2 * ranks.var()
    else:
        change_counts = np.count_nonzero(np.diff(label_ids[order]), axis=1) - (class_count - 1)
        chance_count = len(rows) - np.square(label_counts).sum() / len(rows)
        is_leak = (change_counts <= MAX_LEAKAGE_LOSS * chance_count) & (chance_count >= MIN_ROWS_PER_LEAKED_CLASS)
    names = [
        columns[index].name
        for index in np.flatnonzero(is_leak)
        # A column that corresponds one to one to the classes got its note when the table was read.
        if dataset.is_regression or len(np.unique(values[index])) > class_count
    ]
    advice = "If it is unknown at prediction time, name it in 'ignore'."
    return [
        Diagnostic("label_leakage", f"Column {format_value(name)} alone predicts the label almost perfectly. {advice}")
        for name in names[:MAX_LEAKAGE_NOTE_COUNT]
    ]


def _beats_baseline(dataset: Dataset, output: HeadOutput, true_labels: Float64Array) -> bool:
    """A classifier that ranks well beats the baseline even if it always names the largest class."""
    if output.probabilities is None:
        baseline_rmse = compute_root_mean_square(true_labels - dataset.examples.labels.mean())
        return bool(compute_root_mean_square(output.labels - true_labels) < np.sqrt(1 - MIN_SKILL) * baseline_rmse)
    fractions = np.bincount(true_labels.astype(np.int64)) / len(true_labels)
    brier_score = compute_brier_scores(output.probabilities, true_labels).mean()
    standard_error = np.sqrt(fractions.max() * (1 - fractions.max()) / len(true_labels))
    is_more_accurate = np.mean(output.labels == true_labels) > fractions.max() + 2 * standard_error
    return bool(is_more_accurate or brier_score < (1 - MIN_SKILL) * (1 - fractions @ fractions))
