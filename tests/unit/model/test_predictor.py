"""Distances, weights and column types, through the predictor."""

import numpy as np
import pytest

from app.core.errors import InvalidInputError
from app.core.model_options import PredictOptions
from app.model import LocalRowStore, Predictor, decode_model, describe_columns, encode_model
from app.model.vocabulary import UNKNOWN_CODE, Vocabulary
from tests.support.models import (
    build_manual_predictor,
    build_predictor,
    fit_table,
    get_neighbor_values,
    get_warning_codes,
    make_table,
    predict,
    predict_one,
)

KM_PER_DEGREE = 6371.0088 * np.pi / 180
TICKETS = ["refund my invoice", "the invoice was charged twice", "password is locked", "reset my locked password"]


def make_mixed_table(row_count=60):
    random = np.random.default_rng(0)
    columns = {
        "plan": random.choice(["basic", "pro"], row_count).tolist(),
        "embedding": random.normal(size=(row_count, 3)),
        "message": [TICKETS[index % 4] for index in range(row_count)],
        "lat": random.uniform(-80, 80, row_count),
        "lon": random.uniform(-180, 180, row_count),
        "count": random.uniform(1, 3, row_count),
    }
    return make_table(
        columns, [index % 4 // 2 for index in range(row_count)], ignored=["count"], types={"message": "text"}
    )


def test_geo_distance_wraps_around_antimeridian():
    table = make_table({"lat": [0, 0], "lon": [-179.5, 170]}, ["east", "west"])
    predictor = build_manual_predictor(table, geo=["lat", "lon"])
    prediction = predict_one(predictor, [0, 179.5])
    assert prediction["label"] == "east"
    assert get_neighbor_values(prediction, "distance") == pytest.approx([KM_PER_DEGREE])
    assert predict_one(predictor, [0, 179.5], max_km=100)["label"] is None


def test_geo_rejects_latitude_beyond_pole():
    predictor = build_manual_predictor(make_table({"lat": [0, 1], "lon": [0, 1]}, ["a", "b"]), geo=["lat", "lon"])
    with pytest.raises(InvalidInputError, match=r"Point 0.*'lat'.*degrees"):
        predict_one(predictor, [120, 0])


def test_max_km_uses_detected_coordinates_under_any_distance():
    table = make_table({"Store Latitude": [50, 51], "Store Longitude": [0, 0], "size": [1, 900]}, ["near", "far"])
    assert predict_one(build_manual_predictor(table), [50.1, 0, 900], max_km=20)["label"] == "near"


def test_automatic_model_pairs_coordinates_around_pole():
    random = np.random.default_rng(0)
    latitudes = 90 - np.sqrt(random.uniform(0, 25, 80))
    longitudes = random.uniform(-180, 180, 80)
    targets = (90 - latitudes) * np.sin(np.radians(longitudes + 20))
    table = make_table({"lat": latitudes, "lng": longitudes}, targets, task="regression")
    assert fit_table(table, metric="manhattan")[0].fit.scaling.geo is not None


def test_column_weights_multiply_differences():
    predictor = build_manual_predictor(make_table({"x": [1, 0], "y": [0, 2]}, ["a", "b"]), column_weights={"x": 10})
    assert get_neighbor_values(predict_one(predictor, [0, 0], k=2), "distance") == [2, 10]


def test_sample_weights_multiply_votes_but_not_distances():
    table = make_table({"x": [1, 2, 3], "count": [1, 5, 100]}, list("abc"), ignored=["count"])
    prediction = predict_one(build_manual_predictor(table, sample_weight="count", k=2), [0])
    assert prediction["probabilities"] == pytest.approx({"a": 1 / 6, "b": 5 / 6})
    assert get_neighbor_values(prediction, "weight") == pytest.approx([1 / 6, 5 / 6])


@pytest.mark.parametrize("weight", [-1, None])
def test_invalid_sample_weight_names_its_row(weight):
    table = make_table({"x": [1, 2], "count": [1, weight]}, ["a", "b"], ignored=["count"])
    with pytest.raises(InvalidInputError, match=r"id 1.*'count'"):
        build_manual_predictor(table, sample_weight="count")


@pytest.mark.parametrize("class_weights", ["balanced", {"rare": 3}])
def test_class_weights_change_label_but_not_probabilities(class_weights):
    predictor = build_manual_predictor(make_table([1, 2, 3, 4, 5], ["rare", *["common"] * 4]), k=3)
    prediction = predict_one(predictor, [0], class_weights=class_weights)
    assert prediction["label"] == "rare"
    assert prediction["probabilities"] == predict_one(predictor, [0])["probabilities"]


@pytest.mark.parametrize(
    ("options", "expected_field"),
    [
        ({"metric": "minkowski"}, "p"),
        ({"p": 3}, "p"),
        ({"scale": "learned", "column_weights": {"x": 2}}, "column_weights"),
        ({"column_weights": {"label": 2}}, "column_weights"),
        ({"column_weights": {"x": 0, "y": 0}}, "column_weights"),
        ({"geo": ["x"]}, "geo"),
        ({"class_weights": {"c": 2}}, "class_weights"),
        ({"sample_weight": "x"}, "sample_weight"),
    ],
)
def test_invalid_fit_option_is_named(options, expected_field):
    with pytest.raises(InvalidInputError) as error:
        build_manual_predictor(make_table({"x": [1, 2], "y": [3, 4]}, ["a", "b"]), **options)
    assert error.value.location["field"] == expected_field


def test_vector_is_one_column():
    vectors = np.random.default_rng(0).normal(size=(20, 8))
    predictor = build_manual_predictor(make_table({"x": np.zeros(20), "vector": vectors}, np.arange(20)))
    (neighbor,) = predict_one(
        predictor, [3, (vectors[4] + [4, *[0] * 7]).tolist()], detail="columns", filter={"label": 4}
    )["neighbors"]
    assert neighbor["row"] == {"x": 0, "vector": vectors[4].tolist()}
    assert neighbor["contributions"] == pytest.approx({"x": 0.36, "vector": 0.64})


def test_missing_vector_counts_as_one_missing_value():
    predictor = build_manual_predictor(make_table({"vector": np.ones((2, 9))}, ["a", "b"]))
    prediction = predict_one(predictor, {"vector": None})
    assert get_neighbor_values(prediction, "distance") == pytest.approx([1])
    assert "missing_value" in get_warning_codes(prediction)


def test_text_neighbor_lists_shared_terms():
    table = make_table({"message": TICKETS}, ["billing", "billing", "login", "login"], types={"message": "text"})
    prediction = predict_one(build_manual_predictor(table), ["Invoice refund, please"], detail="columns")
    assert prediction["label"] == "billing"
    assert "invoice" in prediction["neighbors"][0]["shared_terms"]["message"]


def test_decoded_model_gives_identical_predictions():
    table = make_mixed_table()
    predictor = build_predictor(table, geo=["lat", "lon"], sample_weight="count", scale="learned")
    model = decode_model(encode_model(predictor.model))
    restored = Predictor(model, LocalRowStore.build(model.encode_rows(table.ids, table.data), model))
    points = [["pro", [0.1, 0.2, 0.3], "my invoice", 10, 20], [None, None, None, None, None]]
    assert predict(restored, points, detail="columns") == predict(predictor, points, detail="columns")


def test_decoded_rows_equal_the_table():
    table = make_mixed_table()
    model, rows = fit_table(table, k=1, metric="euclidean", scale="none", weights="uniform")
    assert model.encoder.decode_rows(rows).equals(table.data)


def test_column_importances_sum_to_one():
    predictor = build_predictor(make_mixed_table(), scale="standard")
    cards = describe_columns(predictor.model, predictor.rows.statistics)
    assert sum(card["importance"] for card in cards) == pytest.approx(1)


def test_queries_that_tie_with_every_row_are_split_into_small_batches():
    values = np.column_stack([np.random.default_rng(0).normal(size=20_000), np.zeros(20_000)])
    predictor = build_manual_predictor(make_table(values, np.arange(20_000) % 2), k=5)
    options = PredictOptions(detail="label")
    batches = list(predictor.predict(predictor.encode_points([[[0, 604800]] * 60], options), options))
    assert sum(map(len, batches)) == 60
    assert max(len(batch.neighbors.counts.labels) for batch in batches) < 500_000


def test_vocabulary_keeps_codes_through_appends_and_erasure():
    column = make_table({"city": ["York"]}, ["a"]).schema.columns[0]
    first = Vocabulary.from_values(column, ["York", None])
    vocabulary = first
    for index in range(200):
        vocabulary = vocabulary.append([f"Town {index}"])
    erased = vocabulary.erase([0])
    assert erased.get_code("town 199") == 201
    assert erased.get_code("York") == UNKNOWN_CODE
    assert "York" not in erased.values
    assert first.get_code("Town 0") == UNKNOWN_CODE
