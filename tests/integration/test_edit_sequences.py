"""Seeded sequences of edits through two workers. Low thresholds make small tables behave like large ones."""

import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tests.support.edit_state_machine import ROWS, EditStateMachine
from tests.support.environment import IS_CI
from tests.support.in_process import FAST_MAINTENANCE, NO_MAINTENANCE, InProcessServer, make_sequential_csv
from tests.support.server import assert_error_response, assert_success


@pytest.mark.parametrize("seed", range(3 if IS_CI else 1))
@pytest.mark.parametrize(
    "variant",
    [
        "index_files",
        pytest.param("regression", marks=pytest.mark.slow),
        pytest.param("shards", marks=pytest.mark.slow),
        pytest.param("postgres", marks=[pytest.mark.postgres, pytest.mark.slow]),
    ],
)
def test_edit_sequence_matches_reference(seed, variant, tmp_path, request):
    options = {"cache_bytes": 1, "limits": replace(NO_MAINTENANCE, max_pending_edit_count=16)}
    if variant == "index_files":
        options["limits"] = replace(options["limits"], min_index_file_bytes=0)
    if variant == "shards":
        options["shard_rows"] = 25
    if variant == "postgres":
        options["database_url"] = request.getfixturevalue("postgres").create_database()
    with InProcessServer(tmp_path, **options) as first, InProcessServer(tmp_path, **options) as second:
        machine = EditStateMachine(f"{seed} {variant}", [first, second], is_regression=variant == "regression")
        machine.run(400 if IS_CI else 100)
    assert (tmp_path / "models" / "indexes").exists() == (variant == "index_files")


@pytest.mark.slow
def test_response_is_of_one_version_during_edits_rebuilds_and_purges(tmp_path):
    edit_by_version = {}
    observations = []

    def edit_and_predict(writer_index):
        own_ids = list(range(writer_index, 30, 3))
        generator = random.Random(writer_index)
        for _ in range(100 if IS_CI else 12):
            client = generator.choice(workers).client
            x = generator.random()
            action = generator.choice(["append", "update", "update", "delete"])
            if action == "append" or len(own_ids) < 5:
                result = assert_success(client.post(ROWS, json={"rows": [{"x": x, "label": "a"}]}))
                own_ids += result["ids"]
            elif action == "update":
                result = assert_success(client.patch(f"{ROWS}/{generator.choice(own_ids)}", json={"x": x}))
            else:
                result = assert_success(client.delete(f"{ROWS}/{own_ids.pop(0)}"))
                x = None
            edit_by_version[result["version"]] = result["ids"][0], x
            response = assert_success(generator.choice(workers).client.post_predict("m", [0], k=10))
            assert response["version"] >= result["version"]
            observations.append(response)

    limits = replace(FAST_MAINTENANCE, max_pending_edit_count=3, min_index_file_bytes=0)
    with InProcessServer(tmp_path, limits=limits) as first, InProcessServer(tmp_path, limits=limits) as second:
        workers = first, second
        # FastAPI builds a route on its first use, under a warning filter that two apps' threads cannot share.
        for worker in workers:
            for method, path in (("POST", ROWS), ("PATCH", f"{ROWS}/0"), ("DELETE", f"{ROWS}/0")):
                assert_error_response(worker.client.request(method, path, json={"rows": [{}]}), 404)
        first.client.create_model(make_sequential_csv(30), name="m")
        with ThreadPoolExecutor(3) as executor:
            list(executor.map(edit_and_predict, range(3)))
    assert sorted(edit_by_version) == list(range(2, len(observations) + 2))
    for response in observations:
        x_by_id = {row_id: row_id + 0.5 for row_id in range(30)}
        x_by_id |= dict(edit_by_version[version] for version in range(2, response["version"] + 1))
        expected = sorted((x, row_id) for row_id, x in x_by_id.items() if x is not None)[:10]
        neighbors = response["predictions"][0]["neighbors"]
        assert [(neighbor["distance"], neighbor["id"]) for neighbor in neighbors] == expected
