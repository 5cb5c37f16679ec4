"""A sharded model responds exactly as one process does. The shards are real, but run without Ray."""

import subprocess
import sys
from dataclasses import replace

import pytest

from app.services import purging
from app.sharding import ShardedRowStore
from tests.support.in_process import NO_MAINTENANCE, InProcessServer
from tests.support.responses import collect_responses, make_mixed_csv
from tests.support.server import assert_error_response, assert_success, build_environment

SHARD_ROWS = 40
SAMPLE_ROWS = 12
ROWS = "/models/m/rows"


@pytest.fixture
def sharded(tmp_path):
    """A server on the database of `service`."""
    limits = replace(NO_MAINTENANCE, max_sample_row_count=SAMPLE_ROWS)
    with InProcessServer(tmp_path, limits=limits, shard_rows=SHARD_ROWS) as server:
        yield server


def assert_same_responses(sharded, service):
    assert isinstance(sharded.registry.wait_for_model("m").rows, ShardedRowStore)
    assert collect_responses(sharded.client, "m") == collect_responses(service.client, "m")


def test_sharded_model_matches_one_process_through_edits(sharded, service):
    client = sharded.client
    client.create_model(make_mixed_csv(SHARD_ROWS), name="m", ignore="note", k=3)
    assert_success(client.post_file(f"{ROWS}/file", make_mixed_csv(82, seed=1)))  # the last shard has fewer than k rows
    assert_same_responses(sharded, service)

    assert_success(client.patch(f"{ROWS}/50", json={"x": 70, "color": "green", "label": "new"}))
    assert_same_responses(sharded, service)

    assert_success(client.post(f"{ROWS}/batch", json={"delete": [*range(40, 80), 120, 121]}))
    purging.purge_model(sharded.registry, "m")
    assert_same_responses(sharded, service)
    assert_error_response(client.get(f"{ROWS}/50"), 404)

    assert_success(client.patch("/models/m", json={"metric": "manhattan", "scale": "standard"}))
    assert_same_responses(sharded, service)


def test_sharded_model_keeps_unlabeled_rows_through_archive(sharded, service):
    sharded.client.create_model(make_mixed_csv(120), name="m", ignore="note")
    expected = assert_success(service.client.get(ROWS, params={"limit": 200}))["rows"]
    assert assert_success(sharded.client.patch("/models/m", json={"label": "color"}))["unlabeled_rows"] > 0
    archive = sharded.client.get("/models/m/archive").content
    assert_success(sharded.client.post_file("/archives", archive, replace=True))
    assert_success(sharded.client.patch("/models/m", json={"label": "label"}))
    assert assert_success(sharded.client.get(ROWS, params={"limit": 200}))["rows"] == expected


def test_sharded_refit_samples_rows_but_validates_all(sharded):
    lines = [f"{row % 7 + 1},{row % 3},c{row}" for row in range(69)]
    sharded.client.create_model("\n".join(["x,y,label", *lines, "0,0,a"]), name="m", numbers="x,y")
    assert assert_error_response(sharded.client.patch("/models/m", json={"metric": "cosine"}))["row"] == 69
    assert len(assert_success(sharded.client.patch("/models/m", json={"k": 2}))["classes"]) == 70


def test_sharded_evaluation_reports_its_sample(sharded):
    sharded.client.create_model(make_mixed_csv(70), name="m", ignore="note")
    evaluation = assert_success(sharded.client.get("/models/m/evaluation"))
    assert evaluation["method"].endswith(f"using only a random {SAMPLE_ROWS} of the model's 70 rows")


@pytest.mark.slow
def test_ray_is_imported_only_when_configured():
    script = """
import sys
sys.modules["ray"] = None  # makes its import fail
from app.services.container import open_registry
from app.settings import Settings
open_registry(Settings(memory=True)).close()
print("opened")
open_registry(Settings(data_dir="unused", ray_address="127.0.0.1:1"))
"""
    result = subprocess.run([sys.executable, "-c", script], env=build_environment(), capture_output=True, text=True)
    assert result.stdout == "opened\n"
    assert "KNN_RAY_ADDRESS needs Ray: pip install 'knn-service[ray]'" in result.stderr
