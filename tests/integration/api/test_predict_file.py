"""POST /predict/file."""

import csv
import io

import numpy as np
import pytest

from tests.support.server import assert_error_response, assert_success

TABLE = "x,kind,label\n0.5,p,low\n10.5,q,=high\n"


def predict_file(client, name, text, **fields):
    response = client.post_file("/predict/file", text, model=name, **fields)
    assert response.status_code == 200, response.text
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.DictReader(io.StringIO(response.content.decode("utf-8-sig"))))


def test_each_line_keeps_cells_and_gets_prediction_or_error(client):
    name = client.create_model(TABLE, k=2, weights="distance", metric="manhattan")["name"]
    valid, unparsable, ragged, unusual = predict_file(
        client, name, "note;kind;x\n@cmd;p;-1,5\nb;p;far\nc;p;1;2\nd;r;\n"
    )
    assert valid == {
        "note": "'@cmd",
        "kind": "p",
        "x": "-1,5",
        "prediction": "low",
        "probability": valid["probability"],
        "neighbor_ids": "0 1",
        "neighbor_distances": "2 13",
        "warnings": "",
        "error": "",
        "probability_=high": valid["probability_=high"],
        "probability_low": valid["probability"],
    }
    assert float(valid["probability"]) == pytest.approx(13 / 15)
    assert unparsable["x"] == "far"
    assert unparsable["prediction"] == ""
    assert ragged["prediction"] == ""
    assert "Line 3" in unparsable["error"]
    assert "Line 4" in ragged["error"]
    assert unusual["prediction"] == "'=high"
    assert unusual["warnings"] == "tied_vote missing_value unknown_category"


def test_file_of_only_invalid_lines_gets_errors(client):
    name = client.create_model("x,y,label\n1,2,a\n2,1,b\n", metric="cosine")["name"]
    assert ["zero vector" in line["error"] for line in predict_file(client, name, "x,y\n0,0\n1,x\n")] == [True, False]


def test_scored_file_can_be_scored_again(client):
    name = client.create_model("x,y\n0,1.5\n1,4.5\n9,100\n", k=2)["name"]
    (line,) = predict_file(client, name, client.post_file("/predict/file", "x\n0.5\n", model=name).content)
    assert line["prediction"] == "3"
    assert line["spread"] == "1.5"
    assert line["prediction (input)"] == "3"


def test_non_ascii_output_has_byte_order_mark(client):
    plain, accented = (client.create_model(f"x,label\n1.5,{label}\n")["name"] for label in ("tea", "thé"))
    prefixes = [client.post_file("/predict/file", "x\n1\n", model=name).content[:3] for name in (plain, accented)]
    assert prefixes == [b"x,p", b"\xef\xbb\xbf"]


def test_missing_column_rejects_file(client):
    error = assert_error_response(
        client.post_file("/predict/file", "x,knid\n1,p\n", model=client.create_model(TABLE)["name"])
    )
    assert error["code"] == "missing_column"
    assert error["column"] == "kind"


def test_long_file_equals_json_predictions(client):
    generator = np.random.default_rng(0)
    table = "x,y,label\n" + "".join(f"{x},{y},{int(x > y)}\n" for x, y in generator.random((300, 2)))
    name, points = client.create_model(table, k=30)["name"], generator.random((40_000, 2)).tolist()
    lines = predict_file(client, name, "y,x\n" + "".join(f"{y},{x}\n" for x, y in points))
    assert len(lines) == len(points)
    for line, prediction in zip(
        lines[::400], assert_success(client.post_predict(name, points[::400]))["predictions"], strict=True
    ):
        assert int(line["prediction"]) == prediction["label"]
        assert [float(d) for d in line["neighbor_distances"].split()] == [
            n["distance"] for n in prediction["neighbors"]
        ]
