"""`novelty` ranks a query among the rows, and `far_from_data` marks only queries that are unlike them."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from app.model import Predictor, decode_model, encode_model
from tests.support.models import (
    build_manual_predictor,
    build_predictor,
    get_warning_codes,
    make_table,
    predict,
    predict_one,
)

DURATION_COLUMN = 6


def make_rows(row_count, seed):
    """Six correlated columns that do not predict the label, a duration in minutes, and one column that does."""
    random = np.random.default_rng(seed)
    correlated = random.normal(size=(row_count, 1)) + random.normal(0, 0.1, (row_count, 6))
    signal = random.normal(size=row_count)
    return np.column_stack([correlated, random.lognormal(3.5, 0.5, row_count), signal]), (signal > 0).astype(int)


def compute_warning_rate(predictor, points, **options):
    predictions = predict(predictor, points, detail="neighbors", **options)
    return np.mean(["far_from_data" in get_warning_codes(prediction) for prediction in predictions])


@pytest.fixture(scope="module", params=["standard", "embedding"])
def predictor(request):
    fitted = build_predictor(make_table(*make_rows(1000, 0)), scale=request.param)
    return Predictor(decode_model(encode_model(fitted.model)), fitted.rows)


def test_ordinary_rows_are_rarely_far(predictor):
    assert compute_warning_rate(predictor, make_rows(1000, 1)[0]) < 0.02


def test_rows_with_shuffled_columns_are_far(predictor):
    assert compute_warning_rate(predictor, np.random.default_rng(0).permuted(make_rows(300, 1)[0], axis=0)) > 0.9


def test_hours_given_for_minutes_are_far(predictor):
    values = make_rows(300, 1)[0]
    values[:, DURATION_COLUMN] /= 60
    assert compute_warning_rate(predictor, values) > 0.9


def test_ordinary_rows_have_uniform_novelty(predictor):
    novelty = [each["novelty"] for each in predict(predictor, make_rows(1000, 1)[0], detail="neighbors")]
    assert np.quantile(novelty, [0.1, 0.5, 0.9]) == pytest.approx([0.1, 0.5, 0.9], abs=0.07)


def test_selective_filter_does_not_make_query_far(predictor):
    assert compute_warning_rate(predictor, make_rows(200, 1)[0], filter={"x7": {"gt": 2.5}}) < 0.03


def test_label_detail_has_no_novelty(predictor):
    assert "novelty" not in predict_one(predictor, make_rows(1, 1)[0][0].tolist(), detail="label")


def test_novelty_is_fraction_of_rows_nearer_to_their_neighbor():
    values, labels = make_rows(500, 0)
    queries = make_rows(50, 1)[0]
    reference = NearestNeighbors(n_neighbors=1).fit(values)
    expected = np.mean(reference.kneighbors(queries)[0] > reference.kneighbors()[0].T, axis=1)
    predictions = predict(build_manual_predictor(make_table(values, labels)), queries)
    assert [prediction["novelty"] for prediction in predictions] == pytest.approx(expected)


def test_small_model_has_no_novelty():
    values, labels = make_rows(99, 0)
    assert "novelty" not in predict_one(build_manual_predictor(make_table(values, labels)), values[0].tolist())


def test_region_of_appended_rows_is_not_far():
    values, labels = make_rows(500, 0)
    predictor = build_manual_predictor(make_table(values, labels))
    shift = np.eye(8)[0] * 5
    appended = predictor.model.encode_rows(500 + np.arange(500), make_table(values + shift, labels).data)
    edited = Predictor(predictor.model, predictor.rows.apply_changes(appended, appended.ids[:0], predictor.model))
    queries = make_rows(200, 1)[0] + shift
    assert compute_warning_rate(predictor, queries) > 0.9
    assert compute_warning_rate(edited, queries) < 0.05


def test_stored_model_has_no_extreme_row_value():
    values, labels = make_rows(500, 0)
    content = encode_model(build_manual_predictor(make_table(values, labels)).model)
    extremes = np.concatenate([values.min(axis=0), values.max(axis=0)])
    assert not any(np.array(value, dtype).tobytes() in content for value in extremes for dtype in ("<f8", ">f8"))


def test_decoding_rejects_slot_outside_layout():
    model = build_manual_predictor(make_table(*make_rows(100, 0))).model
    novelty = model.fit.novelty._replace(bounded_slots=np.array([8]))
    with pytest.raises(ValueError, match="below the width"):
        decode_model(encode_model(replace(model, fit=replace(model.fit, novelty=novelty))))
