"""The quality of the served model, on its own rows or on a held-out file. docs/validation.md gives the method."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from app.core.arrays import Float64Array, Int64Array
from app.core.errors import InvalidInputError
from app.core.messages import format_value
from app.core.progress import ProgressCallback
from app.model.features import Examples
from app.model.fitted_model import Fit, FittedModel, Split
from app.model.heads import Head, RegressionHead, resolve_class_weights
from app.model.predictor import Predictor
from app.model.row_store import SearchOptions
from app.model.row_validation import ErrorLocator, validate_features
from app.model.rows import RowBatch
from app.model.selection import label_errors
from app.model.selection.dataset import K_CANDIDATES, Dataset
from app.model.selection.evaluation_types import Evaluation
from app.model.selection.metrics import (
    EvaluationScope,
    NeighborVerdicts,
    ValidationPredictions,
    compute_main_metric,
    compute_metrics,
)
from app.model.selection.out_of_fold import OutOfFoldSearch
from app.model.selection.splitters import Splitter
from app.model.voting import NeighborLabelCounts

CELL_BUDGET = 4e10
MAX_SCORED_ROW_COUNT = 20_000
PERIOD_COUNT = 10


def cross_validate(model: FittedModel, rows: RowBatch, progress: ProgressCallback) -> Evaluation:
    """Predict stored rows from the others under each of the model's splits, with the settings that are served.

    Args:
        rows: The model's rows, or a sample of them.
    """
    if len(rows) < 2:
        message = "Cross-validation needs at least two rows. Add rows, or evaluate on a file."
        raise InvalidInputError("too_few_rows", message)
    fit = model.fit
    dataset = Dataset(rows.examples, model.encoder, Splitter.build_random(rows.examples.features))
    search = OutOfFoldSearch(dataset, rows, fit)
    class_counts = np.bincount(dataset.strata)
    class_weights = resolve_class_weights(fit.options.class_weights, model.encoder, class_counts, strict=False)
    head = dataset.build_head(fit.weighting, fit.calibrator, class_weights)
    k_values = _list_k_values(fit, len(rows) - 1)
    verdict_k = label_errors.get_neighbor_count(len(rows))
    max_k = max(k_values[-1], verdict_k)
    size = dataset.compute_validation_size(fit.transform, max_k, cell_budget=CELL_BUDGET, max_size=MAX_SCORED_ROW_COUNT)

    # After deletions, a group or time split may have no row left to score. The random split always has one.
    neighbors_by_split = {}
    splitter_by_split = dict(zip(fit.splits, search.build_splitters(), strict=True))
    for split, splitter in splitter_by_split.items():
        progress(f"Evaluating the {split.kind} split")
        if neighbors := search.find_neighbors(splitter, search.sample_rows(splitter, size), max_k):
            neighbors_by_split[split] = neighbors

    def compute_metric(scored_rows: Int64Array, counts: NeighborLabelCounts) -> float:
        labels = head.predict(counts, fit.k).labels
        return compute_main_metric(labels, dataset.examples.labels[scored_rows], is_regression=dataset.is_regression)

    split, headline = next(iter(neighbors_by_split.items()))
    random = next(neighbors for each, neighbors in neighbors_by_split.items() if each.kind == "random")
    duplicate_count = len(rows) - dataset.splitter.unique_row_count
    without_duplicates = None
    if duplicate_count:
        without_duplicates = search.find_neighbors(dataset.splitter, random.rows, fit.k, include_duplicates=False)
    scope = EvaluationScope(
        method=_describe_method(split, search, len(headline.rows)),
        row_count=len(rows),
        duplicate_count=duplicate_count,
        k_values=k_values,
        class_counts=class_counts,
        metric_by_split={each: compute_metric(*neighbors) for each, neighbors in neighbors_by_split.items()},
        metric_without_duplicates=compute_metric(*without_duplicates) if without_duplicates else None,
        cluster_ids=_get_cluster_ids(splitter_by_split[split].take(headline.rows)),
    )
    predictions = _predict(dataset.examples.labels[headline.rows], headline.counts, head, fit.k, k_values)
    verdicts = _judge_labels(dataset.examples.take(random.rows), random.counts, head, verdict_k)
    return compute_metrics(predictions, verdicts, scope, model.encoder)


def evaluate_test_set(
    predictor: Predictor, data: pa.Table, locate_error: ErrorLocator, progress: ProgressCallback
) -> Evaluation:
    """Score every row of a typed table, which has the features and a label in each row."""
    if not data.num_rows:
        message = "The file has no labelled rows to score. Send one with the label column filled."
        raise InvalidInputError("too_few_rows", message)
    model = predictor.model
    label_name = model.schema.label.name
    new_classes = {
        name: values for name, values in model.encoder.find_new_categories(data).items() if name == label_name
    }
    encoder = model.encoder.add_categories(new_classes)
    labels = np.array(encoder.label_codec.encode_cells(data[label_name]).to_numpy(), np.float64)
    examples = Examples(np.arange(data.num_rows), encoder.encode_features(data), labels)
    validate_features(model.fit, examples.features, locate_error)

    statistics = predictor.rows.statistics
    head = predictor.get_head()
    k_values = _list_k_values(model.fit, statistics.row_count)
    verdict_k = min(label_errors.get_neighbor_count(statistics.row_count), k_values[-1])
    prediction_batches = []
    verdict_batches = []
    for rows, _, neighbors in predictor.search(examples.features, SearchOptions(k_values[-1])):
        progress("Searching")
        prediction_batches.append(_predict(labels[rows], neighbors.counts, head, model.fit.k, k_values))
        verdict_batches.append(_judge_labels(examples.take(rows), neighbors.counts, head, verdict_k))
    verdicts = NeighborVerdicts(*map(np.concatenate, zip(*verdict_batches, strict=True)))
    duplicate_count = len(examples) - Splitter.build_random(examples.features).unique_row_count
    scope = EvaluationScope("held-out file", len(examples), duplicate_count, k_values, statistics.class_counts, {})
    return compute_metrics(ValidationPredictions.concatenate(prediction_batches), verdicts, scope, encoder)


def _list_k_values(fit: Fit, voter_count: int) -> list[int]:
    return sorted({fit.k, *(k for k in K_CANDIDATES if k <= voter_count)})


def _get_cluster_ids(splitter: Splitter) -> Int64Array | None:
    """Return each row's group or period, within which errors are correlated."""
    if splitter.kind == "random":
        return None
    return splitter.group_ids if splitter.kind == "group" else splitter.assign_periods(PERIOD_COUNT)


def _describe_method(split: Split, search: OutOfFoldSearch, scored_count: int) -> str:
    method = "leave-one-out"
    if split.kind == "group":
        method = f"each row is predicted from the rows with another value of {format_value(split.column)}"
    elif split.kind == "time":
        method = f"each later row, by {format_value(split.column)}, is predicted from earlier rows"
        if group_column := search.fit.options.group:
            method += f" with another value of {format_value(group_column)}"
    if search.has_folds:
        method += ", under a distance that was learned without it"
    if scored_count < len(search.dataset):
        method += f", on a sample of {scored_count:,} rows"
    return method


def _predict(
    true_labels: Float64Array, counts: NeighborLabelCounts, head: Head, k: int, k_values: list[int]
) -> ValidationPredictions:
    output = head.predict(counts, k)
    labels_by_k = np.column_stack([head.predict(counts, each_k).labels for each_k in k_values])
    return ValidationPredictions(true_labels, output.labels, output.probabilities, labels_by_k)


def _judge_labels(examples: Examples, counts: NeighborLabelCounts, head: Head, k: int) -> NeighborVerdicts:
    """Take a plain vote, because the served one may follow a single neighbor or favor a class."""
    if isinstance(head, RegressionHead):
        votes = RegressionHead("uniform").predict(counts, k).votes
        return NeighborVerdicts(examples.ids, examples.labels, votes.labels, votes.target_stds, np.empty(0))
    labels, _, fractions, _ = replace(head, weighting="uniform", calibrator=None, class_weights=None).predict(counts, k)
    assert fractions
    return NeighborVerdicts(
        examples.ids, examples.labels, labels, fractions.get_values(labels), fractions.get_values(examples.labels)
    )
