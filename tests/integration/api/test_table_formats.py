"""Arrow, Parquet and JSON Lines, as requests and as responses."""

import datetime
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.support.in_process import InProcessServer
from tests.support.server import assert_error_response, assert_success

ARROW = "application/vnd.apache.arrow.stream"
PARQUET = "application/vnd.apache.parquet"
JSON_LINES = "application/jsonl"
TABLE = (
    "id,x,kind,day,label\nr1,0.5,p,2024-01-01,1\nr2,1.5,q,2024-01-03,1\nr3,8.5,p,2024-01-05,2\nr4,9.5,q,2024-01-07,2\n"
)
POINTS = [
    {"x": 1.0, "kind": "p", "day": "2024-01-02"},
    {"x": None, "kind": "unseen", "day": "2024-01-06"},
    {"x": 9.0, "kind": "q", "day": "2024-01-07"},
]


def encode_table(table, media_type=ARROW, **options):
    sink = io.BytesIO()
    if media_type == PARQUET:
        pyarrow.parquet.write_table(table, sink)
    else:
        with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table)
    return sink.getvalue()


def decode_rows(response, media_type):
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == media_type
    if media_type == JSON_LINES:
        return [json.loads(line) for line in response.content.splitlines()]
    if media_type == PARQUET:
        return pyarrow.parquet.read_table(io.BytesIO(response.content)).to_pylist()
    return pa.ipc.open_stream(response.content).read_all().to_pylist()


def post_table(client, name, body, media_type=ARROW, **parameters):
    headers = {"content-type": media_type, "accept": media_type}
    return client.post("/predict", params={"model": name, **parameters}, content=body, headers=headers)


def make_query_table():
    table = pa.Table.from_pylist(POINTS)
    return pa.table({"day": table["day"].cast(pa.date32()), "kind": table["kind"].dictionary_encode(), "x": table["x"]})


@pytest.fixture
def name(client):
    return client.create_model(TABLE, k=2, key="id")["name"]


@pytest.mark.parametrize("media_type", [ARROW, PARQUET])
@pytest.mark.parametrize(
    "options", [{}, {"k": 3, "max_distance": 1.5}, {"filter": {"kind": {"eq": {"query": "kind"}}}, "exclude_ids": [0]}]
)
def test_table_prediction_equals_json_prediction(client, name, media_type, options):
    parameters = {option: json.dumps(value) for option, value in options.items()}
    response = post_table(client, name, encode_table(make_query_table(), media_type), media_type, **parameters)
    predictions = assert_success(client.post_predict(name, POINTS, **options))["predictions"]
    for row, prediction in zip(decode_rows(response, media_type), predictions, strict=True):
        assert row["label"] == prediction["label"]
        assert row["probability"] == prediction["probabilities"].get(str(prediction["label"]))
        assert set(row["warnings"]) == {warning["code"] for warning in prediction["warnings"]}
        for field in ("id", "distance", "label", "key"):
            assert row[f"neighbor_{field}s"] == [neighbor[field] for neighbor in prediction["neighbors"]]


def test_arrow_response_has_requested_detail(client, name):
    body = encode_table(make_query_table())
    assert "neighbor_ids" not in decode_rows(post_table(client, name, body, detail="label"), ARROW)[0]
    row = decode_rows(post_table(client, name, body, detail="columns"), ARROW)[0]
    neighbors = client.predict_one(name, POINTS[0], detail="columns")["neighbors"]
    assert row["neighbor_contributions"] == [neighbor["contributions"] for neighbor in neighbors]
    assert row["neighbor_rows"][0] == {"id": "r1", "x": 0.5, "kind": "p", "day": datetime.datetime(2024, 1, 1)}


def test_request_and_response_formats_are_independent(client, name):
    body = encode_table(make_query_table())
    json_response = client.post("/predict", params={"model": name}, content=body, headers={"content-type": ARROW})
    arrow_response = client.post("/predict", json={"model": name, "points": POINTS}, headers={"accept": ARROW})
    labels = [prediction["label"] for prediction in assert_success(json_response)["predictions"]]
    assert [row["label"] for row in decode_rows(arrow_response, ARROW)] == labels


def test_many_classes_become_one_map_column(client):
    name = client.create_model("x,label\n" + "".join(f"{index}.5,c{index}\n" for index in range(30)), k=2)["name"]
    (row,) = decode_rows(post_table(client, name, encode_table(pa.table({"x": [1]}))), ARROW)
    assert dict(row["probabilities"]) == {"c0": 0.5, "c1": 0.5}


def test_json_request_rejects_options_in_query(client, name):
    response = client.post("/predict?k=1", json={"model": name, "points": POINTS})
    assert assert_error_response(response)["code"] == "unknown_parameter"


@pytest.mark.parametrize("media_type", [ARROW, PARQUET])
def test_truncated_table_is_rejected(client, name, media_type):
    body = encode_table(make_query_table(), media_type)
    for length in range(0, len(body) - 16, 41):
        assert_error_response(post_table(client, name, body[:length], media_type))


@pytest.mark.parametrize("media_type", [ARROW, PARQUET])
def test_table_without_rows_is_rejected(client, name, media_type):
    assert_error_response(post_table(client, name, encode_table(make_query_table()[:0], media_type), media_type))


@pytest.mark.parametrize("value", ["tall", float("inf")])
def test_invalid_cell_is_located(client, name, value):
    table = make_query_table().set_column(2, "x", pa.array([type(value)(1), value, None]))
    error = assert_error_response(post_table(client, name, encode_table(table)))
    assert error["point"] == 1
    assert error["column"] == "x"


def test_size_limit_applies_after_decompression(tmp_path):
    with InProcessServer(tmp_path, max_json_bytes=100_000) as server:
        name = server.client.create_model("x,label\n1.5,a\n")["name"]
        body = encode_table(pa.table({"x": np.zeros(20_000)}), compression="zstd")
        assert len(body) < 100_000
        assert "KNN_MAX_JSON_BYTES" in assert_error_response(post_table(server.client, name, body), 413)["message"]


@pytest.mark.parametrize("media_type", [ARROW, PARQUET, JSON_LINES])
def test_scored_file_has_typed_columns(client, name, media_type):
    content = "x,kind,day\ntall,p,2024-01-01\n9,q,2024-01-07\n"
    invalid, valid = decode_rows(
        client.post_file("/predict/file", content, {"accept": media_type}, model=name), media_type
    )
    assert invalid["prediction"] is None
    assert "Line 2" in invalid["error"]
    assert valid.items() >= {"x": 9, "prediction": 2, "neighbor_ids": [3, 2], "error": None}.items()


def test_scored_parquet_keeps_input_types(client, name):
    content = encode_table(make_query_table().append_column("order", pa.array([7, 8, 9])), PARQUET)
    rows = decode_rows(client.post_file("/predict/file", content, {"accept": PARQUET}, model=name), PARQUET)
    assert [row["order"] for row in rows] == [7, 8, 9]


@pytest.mark.parametrize("media_type", [ARROW, PARQUET, JSON_LINES])
def test_export_uploads_as_same_table(client, name, media_type):
    export = client.get(f"/models/{name}/rows", headers={"accept": media_type})
    assert [row["label"] for row in decode_rows(export, media_type)] == [1, 1, 2, 2]
    copy_name = client.create_model(export.content, key="id")["name"]
    original, copy = (assert_success(client.get(f"/models/{model}/rows"))["rows"] for model in (name, copy_name))
    assert copy == original


@pytest.mark.parametrize(("kind", "expected_ids"), [("q", [1, 3]), ("absent", [])])
def test_rows_and_export_apply_filter(client, name, kind, expected_ids):
    parameters = {"filter": json.dumps({"kind": kind}), "ids": True}
    page = assert_success(client.get(f"/models/{name}/rows", params=parameters))
    assert [row["id"] for row in page["rows"]] == expected_ids
    export = client.get(f"/models/{name}/rows", params=parameters, headers={"accept": ARROW})
    assert [next(iter(row.values())) for row in decode_rows(export, ARROW)] == expected_ids


def test_accept_quality_selects_format(client, name):
    response = client.get(f"/models/{name}/rows", headers={"accept": f"text/csv;q=0.5, {PARQUET};q=0.8, {ARROW};q=0"})
    assert response.headers["content-type"] == PARQUET
