"""Conventions that a file establishes hold through storage, queries, appends and exports."""

import pytest

from tests.support.in_process import InProcessServer
from tests.support.server import assert_error_response, assert_success

MANUAL_OPTIONS = {"k": 1, "metric": "euclidean", "scale": "none", "weights": "uniform"}
TABLE = (
    "mass;rate;region;day;embedding;label\n"
    "1,5 kg;10%;NA;31/01/2024;[0.1, 0.2];light\n"
    "80,5 kg;90%;EU;01/02/2024;[0.9, 0.8];heavy\n"
)
FIRST_ROW = {"mass": 1.5, "rate": 0.1, "region": "NA", "day": "2024-01-31", "embedding": [0.1, 0.2]}


@pytest.fixture
def client(service):
    service.client.create_model(TABLE, name="parcels", **MANUAL_OPTIONS)
    return service.client


def test_query_after_restart_uses_conventions_of_upload(tmp_path):
    with InProcessServer(tmp_path) as server:
        server.client.create_model(TABLE, name="parcels", **MANUAL_OPTIONS)
    with InProcessServer(tmp_path) as server:
        prediction = server.client.predict_one("parcels", FIRST_ROW | {"mass": "1,5 kg", "rate": "10%"})
    assert prediction["neighbors"][0]["distance"] == 0
    assert prediction["neighbors"][0]["row"] == FIRST_ROW


def test_export_uploads_to_same_table(client):
    export = client.get("/models/parcels/rows", headers={"Accept": "text/csv"})
    assert export.status_code == 200
    client.create_model(export.content, name="copy", **MANUAL_OPTIONS)
    original, copy = (assert_success(client.get(f"/models/{name}/rows"))["rows"] for name in ("parcels", "copy"))
    assert copy == original


def test_append_skips_total_row(client):
    content = TABLE + "82 kg;100%;;;;Total\n"
    assert_success(client.post_file("/models/parcels/rows/file", content))
    assert assert_success(client.get("/models/parcels"))["classes"] == {"light": 2, "heavy": 2}


def test_append_ambiguous_date_in_other_dialect_is_rejected(client):
    content = 'mass,rate,region,day,embedding,label\n2,0.2,EU,12/01/2024,"[1, 2]",light\n'
    response = client.post_file("/models/parcels/rows/file", content)
    assert_error_response(response)
    assert "date_order" in response.json()["detail"]
