"""When `auto` chooses the embedding, measures a text column, and how it calibrates."""

import numpy as np
import pytest

from app.core.model_options import FitOptions
from app.core.progress import ignore_progress
from app.model import fit_model
from tests.support.models import BASELINE_SETTINGS, build_predictor, fit_table, make_table, predict, predict_one


def make_oblique_classes(row_count, seed):
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 2)))[0]
    values = np.random.default_rng(seed).normal(size=(row_count, 8))
    return values, (np.prod(values @ directions, axis=1) > 0).astype(int)


def make_imbalanced_classes(row_count, seed):
    random = np.random.default_rng(seed)
    labels = (random.random(row_count) < 0.1).astype(int)
    return random.normal(size=(row_count, 2)) + labels[:, None], labels


def test_auto_oblique_boundary_selects_embedding():
    predictor = build_predictor(make_table(*make_oblique_classes(600, seed=1)))
    points, labels = make_oblique_classes(300, seed=2)
    assert predictor.model.fit.hyperparameters.scale == "embedding"
    assert np.mean([prediction["label"] for prediction in predict(predictor, points, detail="label")] == labels) > 0.88


def test_auto_separable_classes_selects_one_neighbor():
    labels = np.arange(200) % 2
    values = np.random.default_rng(0).normal(size=(200, 3)) + 20 * labels[:, None]
    assert fit_table(make_table(values, labels))[0].fit.k == 1


def test_auto_vectors_with_random_norms_selects_cosine():
    random = np.random.default_rng(0)
    labels = np.arange(90) % 3
    vectors = (np.eye(6)[labels] + 0.25 * random.normal(size=(90, 6))) * np.exp(3 * random.normal(size=(90, 1)))
    assert fit_table(make_table({"vector": vectors}, labels))[0].fit.hyperparameters.metric == "cosine"


@pytest.mark.parametrize("options", [{}, {"weights": "uniform"}, {"scale": "embedding"}])
@pytest.mark.parametrize("rare_count", [3, 8])
def test_auto_isolated_small_class_is_predicted(rare_count, options):
    labels = np.concatenate([np.arange(300) % 2, np.full(rare_count, 2)])
    values = np.random.default_rng(0).normal(size=(len(labels), 4))
    values[:, 0] += labels
    values[300:] = values[300:] / 10 + 12
    assert predict_one(build_predictor(make_table(values, labels), **options), [12] * 4)["label"] == 2


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    ("values", "labels"),
    [
        pytest.param([[1.0, 2.0]], [1], id="one_row"),
        pytest.param([[1.0, 2.0], [3.0, 4.0]], [0, 1], id="two_rows"),
        pytest.param(np.ones((12, 2)), np.arange(12) % 2, id="one_point"),
        pytest.param(np.arange(24.0).reshape(12, 2), np.zeros(12, int), id="one_label"),
        pytest.param(np.arange(24.0).reshape(12, 2) * [1e140, 1e-140], np.arange(12) // 6, id="extreme_units"),
        pytest.param(np.arange(24.0).reshape(12, 2) * [1, np.nan], np.arange(12) // 6, id="empty_column"),
    ],
)
def test_requested_embedding_degenerate_table_predicts(values, labels, task):
    predictor = build_predictor(make_table(values, labels, task=task), scale="embedding")
    assert predictor.model.fit.hyperparameters.scale == "embedding"
    assert min(labels) <= predict_one(predictor, [1, 2])["label"] <= max(labels)


def test_calibration_imbalanced_classes_beats_constant_prediction():
    predictor = build_predictor(make_table(*make_imbalanced_classes(1000, seed=0)), scale="none")
    points, labels = make_imbalanced_classes(2000, seed=1)
    probabilities = np.array([each["probabilities"]["1"] for each in predict(predictor, points, detail="label")])
    constant_loss = -np.log(np.where(labels, 0.1, 0.9)).mean()
    assert 0 < probabilities.min() < probabilities.max() < 1
    assert probabilities.mean() == pytest.approx(0.1, abs=0.02)
    assert -np.log(np.where(labels, probabilities, 1 - probabilities)).mean() < 0.85 * constant_loss


@pytest.mark.parametrize(
    ("row_count", "options", "is_calibrated"),
    [(100, BASELINE_SETTINGS, True), (99, BASELINE_SETTINGS, False), (100, BASELINE_SETTINGS | {"k": 5}, False)],
)
def test_calibration_applies_only_to_automatic_model_with_100_rows(row_count, options, is_calibrated):
    predictor = build_predictor(make_table(*make_imbalanced_classes(row_count, seed=0)), **options)
    assert ("votes" in predict_one(predictor, [0, 0])) == is_calibrated


@pytest.mark.parametrize(("class_count", "expected_count"), [(100, 100), (101, 1)])
def test_calibration_over_100_classes_lists_only_those_with_votes(class_count, expected_count):
    labels = np.arange(3 * class_count) // 3
    predictor = build_predictor(make_table(10 * labels + np.arange(len(labels)) % 3, labels), k=1, scale="none")
    probabilities = predict_one(predictor, [50])["probabilities"]
    assert len(probabilities) == expected_count
    assert 0.9 < probabilities["5"] < 1


def test_optional_text_columns_only_informative_one_is_measured():
    random = np.random.default_rng(0)
    labels = random.integers(0, 2, 200)
    columns = {
        "hour": random.random(200),
        "name": [f"first{random.integers(40)} last{random.integers(90)}" for _ in labels],
        "message": [f"please help {random.integers(50)} {['refund', 'password'][label]}" for label in labels],
    }
    table = make_table(columns, labels, types={"name": "text", "message": "text"})
    model, _ = fit_model(table, FitOptions(), ignore_progress, optional_text_columns=["name", "message"])
    assert model.encoder.feature_names == ["hour", "message"]
