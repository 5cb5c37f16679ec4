"""The Open Inference Protocol. tests/integration/clients has the tests with Triton's client."""

import json

import numpy as np
import pytest

from tests.support.server import assert_success

NUMERIC_TABLE = "x,y,label\n0,0.5,b\n1,0.5,b\n8,9.5,a\n9,9.5,a\n"
POINTS = [[0.25, 1.0], [8.0, 8.0], [4.5, 5.0]]
MATRIX = {"name": "input-0", "shape": [3, 2], "datatype": "FP64", "data": POINTS}


@pytest.fixture
def name(client):
    return client.create_model(NUMERIC_TABLE, k=3)["name"]


def infer(client, name, *inputs, **fields):
    """Return each output as a nested list."""
    response = assert_success(client.post(f"/v2/models/{name}/infer", json={"inputs": inputs, **fields}))
    return {output["name"]: np.reshape(output["data"], output["shape"]).tolist() for output in response["outputs"]}


def make_column(name, datatype, *values):
    return {"name": name, "shape": [len(values)], "datatype": datatype, "data": values}


@pytest.mark.parametrize(
    "inputs",
    [
        [MATRIX],
        [MATRIX | {"data": np.ravel(POINTS).tolist()}],
        [make_column("y", "FP32", 1, 8, 5), make_column("x", "FP64", 0.25, 8, 4.5) | {"shape": [3, 1]}],
        [MATRIX | {"datatype": "BYTES", "data": [str(value) for value in np.ravel(POINTS).tolist()]}],
    ],
    ids=["nested", "flat", "columns", "strings"],
)
def test_infer_equals_predict(client, name, inputs):
    outputs = infer(client, name, *inputs)
    for index, prediction in enumerate(assert_success(client.post_predict(name, POINTS))["predictions"]):
        assert outputs["label"][index] == prediction["label"]
        assert outputs["probabilities"][index] == [prediction["probabilities"].get(label, 0) for label in "ab"]
        assert outputs["neighbor_ids"][index] == [neighbor["id"] for neighbor in prediction["neighbors"]]
        assert outputs["neighbor_distances"][index] == [neighbor["distance"] for neighbor in prediction["neighbors"]]


def test_infer_accepts_mixed_column_types(client):
    name = client.create_model("size,kind,label\n1.5,p,7\n1.5,q,8\n")["name"]
    outputs = infer(client, name, make_column("kind", "BYTES", "q", "p"), make_column("size", "FP64", 1, None))
    assert outputs["label"] == [8, 7]
    assert "missing_value" in outputs["warnings"][1]


def test_infer_pads_missing_neighbors(client, name):
    outputs = infer(client, name, MATRIX, parameters={"filter": '{"x": {"gte": 9}}', "k": 2, "max_distance": 3})
    assert outputs["neighbor_ids"] == [[-1, -1], [3, -1], [-1, -1]]
    assert outputs["label"] == ["", "a", ""]


def test_infer_regression_returns_spread(client):
    name = client.create_model("x,y\n0,1.5\n1,4.5\n9,100\n", k=2)["name"]
    outputs = infer(client, name, make_column("input", "FP64", 0.5), outputs=[{"name": "label"}, {"name": "spread"}])
    assert outputs == {"label": [3], "spread": [1.5]}


def test_infer_reads_and_writes_binary_tensors(client, name):
    data = np.array(POINTS, "<f4").tobytes()
    tensor = {"name": "x0", "shape": [3, 2], "datatype": "FP32", "parameters": {"binary_data_size": len(data)}}
    outputs = [{"name": "neighbor_ids", "parameters": {"binary_data": True}}]
    header = json.dumps({"id": "r1", "inputs": [tensor], "outputs": outputs}).encode()
    headers = {"Inference-Header-Content-Length": str(len(header))}
    response = client.post(f"/v2/models/{name}/versions/1/infer", content=header + data, headers=headers)
    header_length = int(response.headers["Inference-Header-Content-Length"])
    assert json.loads(response.content[:header_length]) == {
        "id": "r1",
        "model_name": name,
        "model_version": "1",
        "outputs": [
            {"name": "neighbor_ids", "shape": [3, 3], "datatype": "INT64", "parameters": {"binary_data_size": 72}}
        ],
    }
    ids = np.frombuffer(response.content[header_length:], "<i8").reshape(3, 3)
    assert ids.tolist() == infer(client, name, MATRIX)["neighbor_ids"]


def test_model_metadata_describes_actual_outputs(client):
    metadata = assert_success(client.get("/v2/models/penguins"))
    point = assert_success(client.get("/models/penguins/rows/0"))["values"]
    inputs = [make_column(spec["name"], spec["datatype"], point[spec["name"]]) for spec in metadata["inputs"]]
    response = assert_success(client.post("/v2/models/penguins/infer", json={"inputs": inputs}))
    declared, actual = ({spec["name"]: spec["datatype"] for spec in body["outputs"]} for body in (metadata, response))
    assert actual == declared


@pytest.mark.parametrize(
    ("path", "fields", "status", "expected"),
    [
        ("infer", {"inputs": [MATRIX | {"shape": [2, 3], "data": [1] * 6}]}, 400, "has 3 values"),
        ("infer", {"inputs": [make_column("x", "FP64", 1), make_column("z", "FP64", 1)]}, 400, "column 'z'"),
        ("infer", {"inputs": [MATRIX | {"data": [1e200] * 6}]}, 400, "too large"),
        ("infer", {"inputs": []}, 400, "inputs"),
        ("infer", {"parameters": {"kk": 1}}, 400, "'kk'"),
        ("infer", {"outputs": [{"name": "scores"}]}, 400, "'scores'"),
        ("versions/9/infer", {}, 404, "version 1"),
        ("explain", {}, 404, "No route"),
    ],
)
def test_infer_error_has_protocol_format(client, name, path, fields, status, expected):
    response = client.post(f"/v2/models/{name}/{path}", json={"inputs": [MATRIX]} | fields)
    assert response.status_code == status
    assert list(response.json()) == ["error"]
    assert expected in response.json()["error"]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_coverage_and_novelty_are_equal_in_every_interface(client, task):
    rows = np.random.default_rng(0).normal(size=(150, 3)).round(3)
    labels = rows.sum(axis=1) if task == "regression" else np.where(rows.sum(axis=1) > 0, "a", "b")
    table = "x,y,label\n" + "".join(f"{x},{y},{label}\n" for (x, y, _), label in zip(rows, labels, strict=True))
    name = client.create_model(table, k=9)["name"]
    expected = client.predict_one(name, [0.1, 0.2], coverage=0.9)
    outputs = infer(client, name, MATRIX | {"shape": [1, 2], "data": [0.1, 0.2]}, parameters={"coverage": 0.9})
    scored = client.post_file(
        "/predict/file", "x,y\n0.1,0.2\n", {"accept": "application/jsonl"}, model=name, coverage=0.9
    ).json()
    assert outputs["novelty"] == [expected["novelty"]]
    assert scored["novelty"] == expected["novelty"]
    if task == "regression":
        assert outputs["interval"] == [expected["interval"]]
        assert [scored["interval_low"], scored["interval_high"]] == expected["interval"]
    else:
        assert outputs["prediction_set"] == [[label in expected["prediction_set"] for label in "ab"]]
        assert scored["prediction_set"] == expected["prediction_set"]
