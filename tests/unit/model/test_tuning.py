"""`auto` keeps the baseline settings unless the gain is significant, and never changes a given setting."""

import itertools
from dataclasses import asdict

import numpy as np
import pytest

from app.model import plan_refit
from app.model.selection.candidate_scoring import CandidateScorer
from app.model.selection.dataset import Dataset
from app.model.selection.splitters import Splitter
from tests.support.models import BASELINE_SETTINGS, build_predictor, fit_table, make_table, predict


def fit_parameters(table, **options):
    return fit_table(table, **options)[0].fit


def get_distance_settings(fit):
    return {name: getattr(fit.hyperparameters, name) for name in BASELINE_SETTINGS}


def predict_labels(table, points, **options):
    return [prediction["label"] for prediction in predict(build_predictor(table, **options), points, detail="label")]


def make_gaussian_features(row_count, column_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, column_count))


def make_overlapping_classes(row_count):
    labels = np.arange(row_count) % 2
    return make_gaussian_features(row_count, 2) + labels[:, None], labels


def build_scorer(table):
    model, rows = fit_table(table, k=1, **BASELINE_SETTINGS)
    dataset = Dataset(rows.examples, model.encoder, Splitter.build_random(rows.examples.features))
    return CandidateScorer.build(dataset, model.fit, None)


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize("row_count", [1, 2, 3, 4, 8])
def test_tuning_keeps_baseline_for_tiny_table(row_count, task):
    labels = np.arange(row_count) % 2
    values = np.column_stack([labels, 1000 * make_gaussian_features(row_count, 1)])
    fit = fit_parameters(make_table(values, labels, task=task))
    assert get_distance_settings(fit) == BASELINE_SETTINGS
    assert 1 <= fit.k <= row_count


def test_tuning_keeps_baseline_for_separable_classes():
    labels = np.arange(300) % 3
    fit = fit_parameters(make_table(make_gaussian_features(300, 4) + 20 * labels[:, None], labels))
    assert get_distance_settings(fit) == BASELINE_SETTINGS
    assert fit.scaling.column_weights.tolist() == [1, 1, 1, 1]


def test_tuning_uses_one_neighbor_when_no_class_has_two_rows():
    fit = fit_parameters(make_table(make_gaussian_features(3000, 3), np.arange(3000)))
    assert asdict(fit.hyperparameters) == BASELINE_SETTINGS | {"k": 1}


def test_tuning_scales_columns_with_different_units():
    values, labels = make_overlapping_classes(300)
    table = make_table(np.column_stack([values, 1e6 * make_gaussian_features(300, 1, seed=1)]), labels)
    assert fit_parameters(table).hyperparameters.scale != "none"


@pytest.mark.parametrize("metric", ["manhattan", "euclidean", "chebyshev"])
def test_learned_scale_reduces_weights_of_useless_columns(metric):
    values = make_gaussian_features(1400, 14)
    labels = (values[:, 0] * values[:, 1] > 0).astype(int)
    predictor = build_predictor(make_table(values[400:], labels[400:]), metric=metric, scale="learned")
    weights = predictor.model.fit.scaling.column_weights
    assert weights[:2].min() > 4 * weights[2:].max()
    assert np.mean([prediction["label"] for prediction in predict(predictor, values[:400])] == labels[:400]) > 0.92


@pytest.mark.parametrize("unit", [1e-200, 1, 1e140])
def test_learned_scale_is_independent_of_target_unit(unit):
    values = make_gaussian_features(500, 8)
    table = make_table(values, unit * np.sin(2 * values[:, 3]), task="regression")
    weights = fit_parameters(table, scale="learned").scaling.column_weights
    assert weights[3] > 5 * np.delete(weights, 3).max()


def test_tuning_uses_column_with_outliers():
    values = make_gaussian_features(600, 6)
    labels = (values[:, 0] > 0).astype(int)
    values[200:204, 0] *= 3000
    assert np.mean(predict_labels(make_table(values[200:], labels[200:]), values[:200]) == labels[:200]) > 0.92


def test_learned_scale_weights_categories_and_missing_values():
    random = np.random.default_rng(0)
    columns = {f"number{index}": random.normal(size=600) for index in range(4)}
    columns |= {f"category{index}": random.choice(list("abcd"), 600).tolist() for index in range(4)}
    is_missing = random.random(600) < 0.5
    columns["number1"][is_missing] = np.nan
    table = make_table(columns, 2 * is_missing + np.isin(columns["category2"], ["a", "b"]))
    assert set(np.argsort(fit_parameters(table, scale="learned").scaling.column_weights)[-2:]) == {1, 6}


def test_tuning_rarely_learns_a_distance_from_noise():
    tables = [make_table(make_gaussian_features(100, 40, seed), np.arange(100) % 2) for seed in range(12)]
    assert sum(fit_parameters(table).hyperparameters.scale in ("learned", "embedding") for table in tables) <= 3


def test_tuning_keeps_given_settings():
    table = make_table(*make_overlapping_classes(30))
    choices = {"k": [30], "metric": ["cosine"], "scale": ["minmax", "learned"], "weights": ["distance"]}
    for values in itertools.product(*(["auto", *choice] for choice in choices.values())):
        given = {name: value for name, value in zip(choices, values, strict=True) if value != "auto"}
        fit = fit_parameters(table, **given)
        assert given.items() <= asdict(fit.hyperparameters).items()
        assert (fit.scaling.column_weights != 1).any() == (fit.hyperparameters.scale == "learned")


def test_tuning_is_repeatable():
    values = make_gaussian_features(300, 6)
    table = make_table(values, (values[:, 0] > 0).astype(int))
    assert predict(build_predictor(table), values[:5] + 0.1) == predict(build_predictor(table), values[:5] + 0.1)


@pytest.mark.parametrize("options", [{}, BASELINE_SETTINGS])
@pytest.mark.parametrize("copy_count", [2, 10])
def test_duplicated_rows_do_not_reduce_k_to_one(copy_count, options):
    values, labels = make_overlapping_classes(150)
    table = make_table(np.repeat(values, copy_count, axis=0), np.repeat(labels, copy_count))
    assert fit_parameters(table, **options).k > 2 * copy_count


@pytest.mark.parametrize("options", [{}, BASELINE_SETTINGS])
def test_tuning_predicts_duplicated_rows_correctly(options):
    points = np.array(list(itertools.product("01", repeat=3)))
    parities = (points == "1").sum(axis=1) % 2
    columns = {name: np.repeat(points[:, index], 10).tolist() for index, name in enumerate("abc")}
    assert predict_labels(make_table(columns, np.repeat(parities, 10)), points, **options) == parities.tolist()


def test_tuning_keeps_rare_class_predictable():
    values = make_gaussian_features(2000, 3)
    labels = np.zeros(2000, int)
    values[:4] = values[:4] / 10 + 5
    labels[:5] = [1, 1, 1, 1, 2]
    assert predict_labels(make_table(values, labels), [[5, 5, 5], [0, 0, 0]]) == [1, 0]


def test_scorer_uses_fewer_rows_when_all_rows_tie():
    labels = np.arange(20_000) % 2
    tied_scorer = build_scorer(make_table({"x": list(map(str, range(20_000)))}, labels))
    untied_scorer = build_scorer(make_table(np.arange(20_000), labels))
    assert len(tied_scorer.validation_rows) <= len(untied_scorer.validation_rows) / 5


def test_scorer_oversamples_rare_class_and_restores_its_proportion():
    labels = (np.arange(50_000) < 50).astype(int)
    scorer = build_scorer(make_table(make_gaussian_features(50_000, 1), labels))
    assert labels[scorer.validation_rows].sum() > 40
    assert np.mean(scorer.sampling_weights * labels[scorer.validation_rows]) == pytest.approx(labels.mean())


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    ("values", "labels"),
    [
        pytest.param(np.ones((40, 2)), np.arange(40) % 2, id="one_point"),
        pytest.param(make_gaussian_features(40, 2), np.zeros(40, int), id="one_label"),
        pytest.param(make_gaussian_features(40, 4) * [1, 1, 0, np.nan], np.arange(40) % 2, id="constant_and_empty"),
        pytest.param(make_gaussian_features(40, 2) * [1e140, 1e-140], np.arange(40) % 2, id="extreme_units"),
        pytest.param(make_gaussian_features(40, 1500), np.arange(40) % 2, id="wide"),
    ],
)
def test_learned_scale_is_finite_for_degenerate_table(values, labels, task):
    weights = fit_parameters(make_table(values, labels, task=task), scale="learned").scaling.column_weights
    assert np.isfinite(weights).all()
    assert weights[:2].min() > 0


def test_k_is_chosen_on_all_rows_of_sampled_table():
    values = make_gaussian_features(60_000, 1)
    table = make_table(values, values[:, 0] + make_gaussian_features(60_000, 1, seed=1)[:, 0], task="regression")
    assert fit_parameters(table, metric="euclidean", scale="none").k >= 29


@pytest.mark.parametrize(("options", "expected_weight"), [({}, 0), (BASELINE_SETTINGS | {"k": 1}, 1)])
def test_constant_column_has_no_weight_only_in_automatic_model(options, expected_weight):
    table = make_table({"x": [1, 2, 8, 9], "exported_at": [1767225600] * 4}, list("aabb"))
    model, _ = fit_table(table, **options)
    assert model.encoder.feature_names == ["x", "exported_at"]
    assert model.fit.scaling.column_weights.tolist() == [1, expected_weight]


@pytest.mark.parametrize(
    ("changes", "expected_kept_names"),
    [
        ({}, set()),
        ({"k": 3}, {"metric", "weights"}),
        ({"metric": "auto"}, {"k", "weights"}),
        ({"scale": "embedding"}, set()),
    ],
)
def test_refit_keeps_chosen_settings_that_are_left_out(changes, expected_kept_names):
    previous = fit_parameters(make_table(*make_overlapping_classes(30)), scale="minmax")
    options, kept_settings = plan_refit(previous, changes)
    assert kept_settings.keys() == expected_kept_names
    assert expected_kept_names <= set(options.auto_names)
