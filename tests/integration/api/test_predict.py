"""POST /predict, as a client sees it."""

import json

import numpy as np
import pytest

from tests.support import reference
from tests.support.server import assert_error_response, assert_success

PETS = "height,weight,label\n20,4,cat\n25,5,cat\n60,30,dog\n55,22,dog\n"
MIXED = """id,color,born,size,label
r1,red,2020-01-01,1.5,a
r2,blue,2020-01-11,,b
r3,,2020-03-01T12:30:00,9.5,c
"""


def get_neighbor_values(prediction, name):
    return [neighbor[name] for neighbor in prediction["neighbors"]]


def get_warning_messages(prediction):
    return {warning["code"]: warning["message"] for warning in prediction["warnings"]}


@pytest.fixture
def pets(client):
    return client.create_model(PETS)["name"]


def test_predict_returns_complete_response(client, pets):
    assert assert_success(client.post_predict(pets, [[28, 9]], k=2)) == {
        "model": pets,
        "version": 1,
        "k": 2,
        "predictions": [
            {
                "label": "cat",
                "probabilities": {"cat": 1},
                "warnings": [],
                "neighbors": [
                    {"id": 1, "distance": 5, "label": "cat", "row": {"height": 25, "weight": 5}},
                    {"id": 0, "distance": 89**0.5, "label": "cat", "row": {"height": 20, "weight": 4}},
                ],
            }
        ],
    }


@pytest.mark.parametrize(
    "points",
    [[28, 9], [[28.0, "9"]], {"weight": 9, "height": 28}, [{"height": 28, "weight": 9, "label": "dog"}]],
)
def test_predict_accepts_each_point_spelling(client, pets, points):
    assert assert_success(client.post_predict(pets, points)) == assert_success(client.post_predict(pets, [[28, 9]]))


def test_detail_adds_neighbor_fields(client, pets):
    assert "neighbors" not in client.predict_one(pets, [28, 9], detail="label")
    neighbor_keys = [
        list(client.predict_one(pets, [28, 9], detail=d)["neighbors"][0]) for d in ("neighbors", "rows", "columns")
    ]
    assert [keys[3:] for keys in neighbor_keys] == [[], ["row"], ["row", "contributions"]]


@pytest.mark.parametrize(
    ("metric", "height"), [("euclidean", 9 / 25), ("manhattan", 3 / 7), ("chebyshev", 0), ("cosine", None)]
)
def test_contributions_follow_metric(client, metric, height):
    name = client.create_model(PETS, metric=metric)["name"]
    row = 1 if metric != "cosine" else 3
    neighbor = {n["id"]: n for n in client.predict_one(name, [28, 9], k=4, detail="columns")["neighbors"]}[row]
    if metric == "cosine":
        squares = (np.array([55, 22]) / np.hypot(55, 22) - np.array([28, 9]) / np.hypot(28, 9)) ** 2
        height = squares[0] / squares.sum()
    assert neighbor["contributions"] == pytest.approx({"height": height, "weight": 1 - height})
    duplicate = client.predict_one(name, [25, 5], detail="columns")["neighbors"][0]
    assert duplicate["distance"] == 0
    assert duplicate["contributions"] == {"height": 0, "weight": 0}


def test_distance_is_reproducible_from_card(client):
    row_with_missing = assert_success(client.get("/models/penguins/rows", headers={"accept": "*/*"}))["rows"][3][
        "values"
    ]
    export = client.get("/models/penguins/rows", headers={"accept": "text/csv"}).content
    card = client.create_model(export, label="species", scale="learned", metric="manhattan", k=344)
    point = row_with_missing | {"bill_length_mm": 40, "island": "Dream"}
    for neighbor in client.predict_one(card["name"], point)["neighbors"]:
        total = 0
        for column in card["columns"][1:]:
            a, b = point[column["name"]], neighbor["row"][column["name"]]
            if column["type"] == "category":
                total += column["weight"] * (a != b)
            else:
                filled = [column["median"] if value is None else value for value in (a, b)]
                total += column["weight"] * (
                    abs(filled[0] - filled[1]) / column["scale"] + ((a is None) != (b is None))
                )
        assert neighbor["distance"] == pytest.approx(total, rel=1e-12)


def test_neighbor_rows_keep_column_order_and_types(client):
    name = client.create_model(MIXED)["name"]
    prediction = client.predict_one(name, {"color": " RED", "born": "2020-01-04", "size": 1.5, "id": "new"}, k=3)
    assert prediction["neighbors"][0]["distance"] == 3
    assert [list(row.items()) for row in get_neighbor_values(prediction, "row")[1:]] == [
        [("id", "r2"), ("color", "blue"), ("born", "2020-01-11"), ("size", None)],
        [("id", "r3"), ("color", None), ("born", "2020-03-01T12:30:00"), ("size", 9.5)],
    ]


def test_scaling_keeps_precision_at_large_offset(client):
    name = client.create_model("t,label\n1700000000000,a\n1700000000002,b\n0,c\n", scale="standard")["name"]
    prediction = client.predict_one(name, [1700000000001])
    assert prediction["probabilities"] == {"a": 0.5, "b": 0.5}


def test_warnings_name_column_and_remedy(client):
    point = assert_success(client.get("/models/penguins/rows/0"))["values"]
    assert client.predict_one("penguins", point)["warnings"] == []
    messages = get_warning_messages(
        client.predict_one("penguins", point | {"body_mass_g": 3.75, "island": "Dreem", "sex": None})
    )
    assert "'body_mass_g' is 3.75" in messages["out_of_range"]
    assert "Did you mean 'Dream'?" in messages["unknown_category"]
    assert "'sex'" in messages["missing_value"]


def test_max_distance_limits_neighbors(client, pets):
    matched, unmatched = assert_success(client.post_predict(pets, [[28, 9], [40, 15]], k=3, max_distance=5))[
        "predictions"
    ]
    assert matched["probabilities"] == {"cat": 1}
    assert get_neighbor_values(matched, "id") == [1]
    assert unmatched["label"] is None
    assert unmatched["probabilities"] == {}
    assert unmatched["neighbors"] == []
    assert list(get_warning_messages(unmatched)) == ["no_neighbors"]


def test_regression_returns_spread(client):
    name = client.create_model("x,y\n0,1.5\n1,4.5\n9,100\n", k=2)["name"]
    assert client.predict_one(name, [0.5], detail="label") == {"label": 3, "spread": 1.5, "warnings": []}
    assert client.predict_one(name, [5], max_distance=0)["spread"] is None


def test_tie_orders_integers_by_value_and_text_by_code_point(client):
    assert client.predict_one(client.create_model("x,label\n1,10\n-1,9\n")["name"], [0])["label"] == 9
    assert client.predict_one(client.create_model("x,label\n1,10\n-1,9\n7,z\n")["name"], [0])["label"] == "10"


def test_large_batch_equals_single_points(client):
    generator = np.random.default_rng(0)
    rows, labels, points = (
        generator.integers(0, 9, (500, 3)),
        generator.integers(0, 3, 500),
        generator.integers(0, 9, (9000, 3)),
    )
    lines = (",".join(map(str, row)) for row in np.column_stack([rows, labels]))
    name = client.create_model("\n".join(["x,y,z,label", *lines]), k=4, weights="distance")["name"]
    batch = points.tolist()
    batch[8000][1] = None
    predictions = assert_success(client.post_predict(name, batch))["predictions"]
    assert len(predictions) == 9000
    assert [i for i, prediction in enumerate(predictions) if "missing_value" in get_warning_messages(prediction)] == [
        8000
    ]
    for i in range(1, 9000, 450):
        assert predictions[i] == client.predict_one(name, batch[i])
        assert (
            predictions[i]["label"]
            == reference.classify(reference.compute_distances(rows, points[i]), labels, 4, "distance")[0]
        )
    batch[8500][2] = "tall"
    assert assert_error_response(client.post_predict(name, batch)) | {"message": ""} == {
        "code": "bad_value",
        "message": "",
        "point": 8500,
        "column": "z",
    }


@pytest.mark.parametrize(
    ("fields", "code", "expected"),
    [
        ('"points": [[1, NaN]]', "invalid_json", "null"),
        ('"points": [[1, 1e999]]', "invalid_json", "too large"),
        ('"points": [[1, 1e200]]', "bad_value", "'weight'"),
        (f'"points": [[1, {10**400}]]', "bad_value", "too large"),
        ('"points": [[1, true]]', "bad_value", "Point 0: Column 'weight' has true"),
        ('"points": [[1, 2], [1, [2]]]', "bad_value", "Point 1"),
        ('"points": [[1, 2], 7]', "bad_point", "Point 1"),
        ('"points": [[1, 2, 3]]', "bad_point", "'height', 'weight'"),
        ('"points": [{"height": 1}]', "missing_column", "'weight'"),
        ('"points": [{"height": 1, "wieght": 2}]', "unknown_column", "Did you mean 'weight'?"),
        ('"points": []', "no_points", "'points'"),
        ('"point": [1, 2]', "unknown_field", "Did you mean 'points'?"),
        ('"points": [1, 2], "k": 5', "bad_k", "4 rows"),
        ('"points": [1, 2], "k": true', "invalid_field", "'k'"),
        ('"points": [1, 2], "detail": "all"', "invalid_field", "'columns'"),
        ('"points": [1, 2], "max_distance": -1', "invalid_field", "'max_distance'"),
        ('"points": ["\\ud800", 2]', "invalid_json", "JSON"),
        ('"points": ' + "[" * 100_000 + "]" * 100_000, "invalid_json", "deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_invalid_request_names_cause(client, pets, fields, code, expected):
    error = assert_error_response(client.post("/predict", content=f'{{"model": "{pets}", {fields}}}'))
    assert error["code"] == code
    assert expected in error["message"]


@pytest.mark.parametrize("body", [b"", b"[]", b"null", b"height=1", b'{"\xff": 1}', b'{"points": ["\xff"]}'])
def test_non_object_body_is_rejected(client, body):
    assert assert_error_response(client.post("/predict", content=body))["code"] in ("invalid_json", "invalid_body")


@pytest.mark.parametrize(
    "body",
    [b'{"k": NaN}', b'{"k": 1e999}', rb'{"k": "\ud800"}', rb'{"\ud800": 1}', b"\xff", b"{", b"[" * 100_000],
    ids=lambda body: body[:16],
)
@pytest.mark.parametrize(
    ("method", "suffix"), [("PATCH", ""), ("POST", "/rows"), ("POST", "/rows/batch"), ("PATCH", "/rows/0")]
)
def test_json_routes_reject_malformed_json(client, method, suffix, body):
    assert_error_response(client.request(method, f"/models/penguins{suffix}", content=body))


def test_byte_order_mark_is_accepted(client, pets):
    assert client.post("/predict", content=json.dumps({"model": pets, "points": [1, 2]}).encode("utf-8-sig")).is_success


def test_model_name_is_required_with_several_models(client, pets):
    assert assert_error_response(client.post("/predict", json={"points": [1, 2]}))["code"] == "model_needed"
    assert assert_error_response(client.post_predict(f"{pets}x", [1, 2]), 404)["code"] == "unknown_model"


def test_cosine_rejects_zero_vector(client):
    name = client.create_model(PETS, metric="cosine")["name"]
    assert assert_error_response(client.post_predict(name, [[1, 1], [0, 0]]))["point"] == 1
    assert (
        assert_error_response(client.post_file("/models", PETS + "0,0,cat\n", name="zero", metric="cosine"))["row"] == 4
    )
