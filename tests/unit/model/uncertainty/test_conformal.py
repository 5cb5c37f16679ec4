"""Prediction sets and intervals cover new rows as often as was asked."""

from dataclasses import replace

import numpy as np
import pytest

from app.core.errors import InvalidInputError
from app.model import Predictor, decode_model, encode_model
from tests.support.models import (
    BASELINE_SETTINGS,
    build_manual_predictor,
    build_predictor,
    get_warning_codes,
    make_table,
    predict,
    predict_one,
)


def make_regression_rows(row_count, seed):
    """The noise grows with the first column."""
    random = np.random.default_rng(seed)
    values = random.random((row_count, 2))
    return values, values[:, 1] + random.normal(0, 0.05 + values[:, 0] ** 2)


def make_class_rows(row_count, seed):
    random = np.random.default_rng(seed)
    labels = random.integers(0, 4, row_count)
    return random.normal(size=(row_count, 2)) + 1.2 * labels[:, None], labels


@pytest.fixture(scope="module")
def regressor():
    predictor = build_manual_predictor(make_table(*make_regression_rows(3000, 0), task="regression"), k=20)
    return Predictor(decode_model(encode_model(predictor.model)), predictor.rows)


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.99])
def test_intervals_cover_new_rows(regressor, coverage):
    values, targets = make_regression_rows(3000, 1)
    low, high = np.transpose(
        [each["interval"] for each in predict(regressor, values, coverage=coverage, detail="label")]
    )
    tolerance = 4 * np.sqrt(coverage * (1 - coverage) / 1500)
    assert np.mean((low <= targets) & (targets <= high)) == pytest.approx(coverage, abs=tolerance)


def test_interval_is_wider_where_neighbors_disagree(regressor):
    quiet, noisy = (np.ptp(each["interval"]) for each in predict(regressor, [[0.1, 0.5], [0.9, 0.5]], coverage=0.9))
    assert noisy > 3 * quiet


def test_interval_is_wider_far_from_rows(regressor):
    near, far = (np.ptp(each["interval"]) for each in predict(regressor, [[0, 0.5], [-3, 0.5]], coverage=0.9))
    assert far > 2 * near


@pytest.mark.parametrize(
    "options", [{"k": 1, **BASELINE_SETTINGS}, {"k": 5, **BASELINE_SETTINGS}, {"scale": "embedding"}]
)
def test_sets_cover_new_rows(options):
    predictor = build_predictor(make_table(*make_class_rows(2000, 0)), **options)
    values, labels = make_class_rows(2000, 1)
    predictions = predict(predictor, values, coverage=0.9, detail="label")
    is_covered = [label in each["prediction_set"] for label, each in zip(labels, predictions, strict=True)]
    assert 0.875 < np.mean(is_covered) < 0.93
    assert all(each["prediction_set"][0] == each["label"] for each in predictions)


@pytest.mark.parametrize(
    ("options", "is_approximate"),
    [({}, False), ({"k": 20}, False), ({"k": 3}, True), ({"filter": {"x0": {"lt": 0.5}}}, True)],
)
def test_changed_vote_has_approximate_coverage_warning(regressor, options, is_approximate):
    codes = get_warning_codes(predict_one(regressor, [0.4, 0.5], coverage=0.9, **options))
    assert ("approximate_coverage" in codes) == is_approximate


def test_query_without_neighbors_has_no_interval(regressor):
    assert predict_one(regressor, [5, 5], coverage=0.9, max_distance=0.1)["interval"] is None


def test_query_without_neighbors_has_every_class():
    predictor = build_manual_predictor(make_table(*make_class_rows(50, 0)))
    assert sorted(predict_one(predictor, [0, 0], coverage=0.9, filter={"x0": 99})["prediction_set"]) == [0, 1, 2, 3]


def test_coverage_needs_enough_rows():
    predictor = build_manual_predictor(make_table(*make_class_rows(9, 0)))
    assert predict_one(predictor, [0, 0], coverage=0.9)["prediction_set"]
    with pytest.raises(InvalidInputError, match="at least 19 held-out rows, but the model was fitted with 9"):
        predict_one(predictor, [0, 0], coverage=0.95)


def test_coverage_without_held_out_results_asks_for_refit(regressor):
    model = replace(regressor.model, fit=replace(regressor.model.fit, conformal=None))
    with pytest.raises(InvalidInputError, match="Refit it"):
        predict_one(Predictor(model, regressor.rows), [0, 0], coverage=0.9)
