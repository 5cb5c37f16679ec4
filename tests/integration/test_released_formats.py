"""Databases and archives that commit ce95410 wrote open whole, and give the responses that it gave."""

import gzip
import json
import shutil
from pathlib import Path

import pytest

from tests.support.in_process import InProcessServer
from tests.support.server import assert_success

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format1"
EXPECTED = json.loads(gzip.decompress((FIXTURE_DIRECTORY / "expected.json.gz").read_bytes()))


def assert_contains(actual, expected, path=""):
    """Later releases may add fields and reword messages, but must keep every other value."""
    if isinstance(expected, dict):
        for key in expected.keys() - {"message"}:
            assert key in actual, f"{path}/{key}"
            assert_contains(actual[key], expected[key], f"{path}/{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, item in enumerate(expected):
            assert_contains(actual[index], item, f"{path}/{index}")
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, rel=1e-12), path
    else:
        assert actual == expected, path


def assert_model_matches(client, name, expected):
    card = {key: value for key, value in expected["card"].items() if key not in ("name", "version")}
    assert_contains(assert_success(client.get(f"/models/{name}")), card)
    assert assert_success(client.get(f"/models/{name}/rows", params={"limit": 1000}))["rows"] == expected["rows"]
    predictions = assert_success(client.post_predict(name, expected["points"], detail="columns"))["predictions"]
    assert_contains(predictions, expected["response"]["predictions"])


@pytest.fixture(scope="module")
def released_server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("released")
    (directory / "models").mkdir()
    shutil.copy(FIXTURE_DIRECTORY / "knn.db", directory / "models")
    with InProcessServer(directory) as server:
        yield server


@pytest.mark.parametrize("name", EXPECTED)
def test_format1_database_gives_released_responses(released_server, name):
    assert assert_success(released_server.client.get(f"/models/{name}"))["version"] == EXPECTED[name]["card"]["version"]
    assert_model_matches(released_server.client, name, EXPECTED[name])


@pytest.mark.parametrize("name", EXPECTED)
def test_format1_archive_gives_released_responses(client, name):
    assert_success(
        client.post_file("/archives", (FIXTURE_DIRECTORY / f"{name}.knn").read_bytes(), name=f"released-{name}")
    )
    assert_model_matches(client, f"released-{name}", EXPECTED[name])


def test_format1_database_keeps_version_of_deleted_model(released_server):
    assert released_server.client.create_model("x,label\n1,a\n2,b\n", name="deleted")["version"] == 2


def test_format1_database_keeps_idempotency_record(released_server):
    row = {"customer_id": "C900", "plan": "trial", "spend": 7.5, "joined": None, "noise": 0, "label": "paused"}
    headers = {"Idempotency-Key": "first"}
    response = released_server.client.post("/models/customers/rows", json={"rows": [row]}, headers=headers)
    assert assert_success(response)["ids"] == [160]
