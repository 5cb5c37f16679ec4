"""The reported quality equals scikit-learn's metrics, and is not inflated by tuning."""

import json
from dataclasses import asdict, replace

import numpy as np
import pytest
from pydantic import TypeAdapter
from sklearn import metrics
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from app.core.errors import InvalidInputError
from app.core.progress import ignore_progress
from app.model import Evaluation, cross_validate, evaluate_test_set, locate_point_error
from tests.support.models import BASELINE_SETTINGS, build_manual_predictor, fit_table, make_table


def run_cross_validation(values, labels, task="classification", **options):
    return cross_validate(*fit_table(make_table(values, labels, task=task), **options), ignore_progress)


def test_manual_classifier_reports_leave_one_out_metrics():
    labels = np.repeat([0, 1], [60, 20])
    values = np.random.default_rng(0).normal(size=(80, 3)) + labels[:, None]
    evaluation = run_cross_validation(values, labels, k=3, **BASELINE_SETTINGS)
    predicted = cross_val_predict(KNeighborsClassifier(3), values, labels, cv=LeaveOneOut())

    assert evaluation.method == "leave-one-out"
    assert evaluation.scored == evaluation.rows == 80
    assert evaluation.baseline == 0.75
    assert evaluation.accuracy == metrics.accuracy_score(labels, predicted)
    assert evaluation.balanced_accuracy == pytest.approx(metrics.balanced_accuracy_score(labels, predicted))
    assert evaluation.per_class["1"].precision == metrics.precision_score(labels, predicted)
    assert evaluation.per_class["1"].recall == metrics.recall_score(labels, predicted)
    confusion = [[evaluation.confusion[true_class][predicted_class] for predicted_class in "01"] for true_class in "01"]
    assert confusion == metrics.confusion_matrix(labels, predicted).tolist()
    assert {point.k: point.accuracy for point in evaluation.by_k}[3] == evaluation.accuracy
    assert evaluation.duplicates == 0
    assert evaluation.accuracy_without_twins is None


def test_manual_regressor_reports_leave_one_out_metrics():
    values = np.random.default_rng(0).normal(size=(80, 2))
    labels = values.sum(axis=1)
    labels[7] += 30
    evaluation = run_cross_validation(values, labels, "regression", k=6, **BASELINE_SETTINGS)
    predicted = cross_val_predict(KNeighborsRegressor(6), values, labels, cv=LeaveOneOut())

    assert evaluation.rmse == pytest.approx(metrics.root_mean_squared_error(labels, predicted))
    assert evaluation.mae == pytest.approx(metrics.mean_absolute_error(labels, predicted))
    assert evaluation.r2 == pytest.approx(metrics.r2_score(labels, predicted))
    assert evaluation.baseline == pytest.approx(labels.std())
    assert evaluation.interval[0] < evaluation.rmse < evaluation.interval[1]
    assert {point.k: point.rmse for point in evaluation.by_k}[6] == evaluation.rmse
    assert evaluation.suspects[0].id == 7


def test_accuracy_interval_is_wilson_interval():
    evaluation = run_cross_validation([0, 1, 2, 3, 4, 10, 11, 12, 13, 14], [0] * 5 + [1] * 5, k=1, **BASELINE_SETTINGS)
    assert evaluation.accuracy == 1
    assert evaluation.interval == pytest.approx((0.7225, 1), abs=1e-4)


@pytest.mark.parametrize("options", [{}, {"k": 5, "metric": "manhattan", "scale": "learned", "weights": "uniform"}])
def test_tuned_model_scores_noise_at_chance(options):
    accuracies = []
    for seed in range(6):
        random = np.random.default_rng(seed)
        accuracies.append(
            run_cross_validation(random.normal(size=(120, 30)), random.integers(0, 2, 120), **options).accuracy
        )
    assert np.mean(accuracies) < 0.55


def test_duplicates_are_counted_and_held_out():
    values = np.repeat(np.arange(50) ** 1.5, 2)
    evaluation = run_cross_validation(values, np.repeat(np.arange(50) % 2, 2), k=1, **BASELINE_SETTINGS)
    assert evaluation.duplicates == 50
    assert evaluation.accuracy == 1
    assert evaluation.accuracy_without_twins == 0


def test_row_is_held_out_by_id_among_its_duplicates():
    assert run_cross_validation([0, 0, 5, 5], [0, 1, 0, 1], k=1, **BASELINE_SETTINGS).accuracy == 0


@pytest.mark.parametrize("options", [{}, {"k": 1}])
def test_mislabeled_row_is_first_suspect(options):
    labels = np.repeat([0, 1], 60)
    values = np.random.default_rng(0).normal(size=(120, 2)) + 20 * labels[:, None]
    labels[37] = 1
    assert asdict(run_cross_validation(values, labels, **options).suspects[0]) == {"id": 37, "label": 1, "predicted": 0}


@pytest.mark.parametrize("unique_row_count", [4, 30_000])
def test_large_table_is_scored_on_unbiased_sample(unique_row_count):
    values = np.arange(30_000) % unique_row_count
    evaluation = run_cross_validation(values, (values < unique_row_count / 4).astype(int), **BASELINE_SETTINGS)
    assert evaluation.scored < evaluation.rows == 30_000
    assert f"a sample of {evaluation.scored:,} rows" in evaluation.method
    assert evaluation.baseline == pytest.approx(0.75, abs=0.02)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("is_k_row_count", [False, True])
@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([0, 1], [0, 1]),
        ([0, 0], [0, 1]),
        ([0, 1, 5, 6], [0, 0, 1, 1]),
        ([3] * 30, [0] * 30),
        ([0] * 29 + [1], [1] * 30),
    ],
)
def test_degenerate_table_gives_valid_evaluation(values, labels, is_k_row_count, task):
    evaluation = run_cross_validation(values, labels, task, k=len(labels) if is_k_row_count else "auto")
    assert evaluation.scored == len(labels)
    assert TypeAdapter(Evaluation).validate_json(json.dumps(asdict(evaluation), allow_nan=False)) == evaluation


def test_cross_validation_rejects_single_row():
    with pytest.raises(InvalidInputError, match="at least two rows"):
        run_cross_validation([1], [0])


def test_test_set_may_have_class_that_model_lacks():
    predictor = build_manual_predictor(make_table([0, 1, 10, 11], [0, 0, 1, 1]))
    data = make_table([0.2, 10.2, 9, 20], [0, 1, 0, 2]).data
    evaluation = evaluate_test_set(predictor, data, locate_point_error, ignore_progress)
    assert evaluation.accuracy == 0.5
    assert evaluation.confusion == {"0": {"0": 1, "1": 1}, "1": {"1": 1}, "2": {"1": 1}}
    assert asdict(evaluation.per_class["2"]) == {"rows": 1, "precision": None, "recall": 0}
    assert [point.k for point in evaluation.by_k] == [1, 2, 3, 4]


@pytest.mark.parametrize("class_sizes", [[60, 20], [30, 30, 20]])
def test_probability_metrics_equal_reference(class_sizes):
    labels = np.repeat(np.arange(len(class_sizes)), class_sizes)
    values = np.random.default_rng(0).normal(size=(80, 3)) + labels[:, None]
    evaluation = run_cross_validation(values, labels, k=3, **BASELINE_SETTINGS)
    matrix = cross_val_predict(KNeighborsClassifier(3), values, labels, cv=LeaveOneOut(), method="predict_proba")
    scores = matrix[:, 1] if len(class_sizes) == 2 else matrix

    assert evaluation.log_loss == pytest.approx(metrics.log_loss(labels, scores))
    assert evaluation.brier == pytest.approx(metrics.brier_score_loss(labels, scores))
    assert evaluation.auc == pytest.approx(metrics.roc_auc_score(labels, scores, multi_class="ovr"))
    assert bool(evaluation.thresholds) == (len(class_sizes) == 2)


def test_two_class_metrics_describe_rarer_class():
    labels = np.repeat([1, 0], [60, 20])
    values = np.random.default_rng(0).normal(size=(80, 3)) + labels[:, None]
    evaluation = run_cross_validation(values, labels, k=5, **BASELINE_SETTINGS)
    scores = cross_val_predict(KNeighborsClassifier(5), values, labels, cv=LeaveOneOut(), method="predict_proba")[:, 0]
    (entry,) = [entry for entry in evaluation.thresholds if entry.threshold == 0.3]

    assert evaluation.positive_class == 0
    assert evaluation.average_precision == pytest.approx(metrics.average_precision_score(labels == 0, scores))
    assert entry.precision == metrics.precision_score(labels == 0, scores >= 0.3)
    assert entry.recall == metrics.recall_score(labels == 0, scores >= 0.3)


@pytest.mark.parametrize(("minority_fraction", "separation"), [(0.06, 0.3), (0.1, 1.5), (0.5, 1.5), (0.5, 20)])
def test_correct_labels_have_no_suspects(minority_fraction, separation):
    random = np.random.default_rng(0)
    labels = (random.random(2000) < minority_fraction).astype(int)
    values = random.normal(size=(2000, 2)) + separation * labels[:, None]
    assert run_cross_validation(values, labels, k=5, **BASELINE_SETTINGS).suspects == []


def test_correct_targets_have_no_suspects():
    values = np.random.default_rng(0).normal(size=(1000, 2))
    assert run_cross_validation(values[:, 0], values.sum(axis=1), "regression", k=5, **BASELINE_SETTINGS).suspects == []


def test_flipped_labels_are_suspects():
    labels = np.arange(600) % 2
    values = np.random.default_rng(0).normal(size=(600, 2)) + 3.5 * labels[:, None]
    labels[:15] = 1 - labels[:15]
    suspect_ids = {suspect.id for suspect in run_cross_validation(values, labels, k=5, **BASELINE_SETTINGS).suspects}
    assert len(suspect_ids & set(range(15))) >= 13
    assert len(suspect_ids) <= 17


def test_evaluation_after_append_describes_served_settings():
    values = np.random.default_rng(0).random((1008, 2)) * [1, 1e5]
    table = make_table(values, (values[:, 0] > 0.5).astype(int))
    model, _ = fit_table(replace(table, ids=table.ids[:8], data=table.data[:8]))
    assert model.fit.hyperparameters.scale == "none"
    assert cross_validate(model, model.encode_rows(table.ids, table.data), ignore_progress).accuracy < 0.6


def test_learned_weights_without_stored_folds_score_noise_at_chance():
    accuracies = []
    for seed in range(4):
        random = np.random.default_rng(seed)
        table = make_table(random.normal(size=(120, 30)), random.integers(0, 2, 120))
        model, rows = fit_table(table, k=5, metric="manhattan", scale="learned", weights="uniform")
        model = replace(model, fit=replace(model.fit, fold_weights=None))
        accuracies.append(cross_validate(model, rows, ignore_progress).accuracy)
    assert np.mean(accuracies) < 0.56
