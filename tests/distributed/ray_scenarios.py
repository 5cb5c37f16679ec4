"""Shards on a real Ray cluster, beside a server without Ray on the same database. `test_ray.py` runs this file."""

import os
import random
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.distributed.ray_cluster import run_ray_cluster
from tests.support import in_process
from tests.support.postgres import Postgres
from tests.support.responses import POINTS, collect_responses, make_mixed_csv
from tests.support.server import SubprocessServer, assert_error_response, assert_success

SHARD_ROWS = 40
wait_until = partial(in_process.wait_until, timeout_seconds=180)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """Clients of two servers with Ray (`first` and `second`), and of one without (`local`)."""
    directory = tmp_path_factory.mktemp("shards")
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        address, log_directory = stack.enter_context(run_ray_cluster())
        url = postgres.create_database()
        variables = {"KNN_DATABASE_URL": url, "KNN_RAY_ADDRESS": address, "KNN_SHARD_ROWS": str(SHARD_ROWS)}
        servers = [SubprocessServer(directory, **variables) for _ in range(2)]
        servers.append(SubprocessServer(directory, KNN_DATABASE_URL=url))
        first, second, local = (stack.enter_context(server).client for server in servers)
        yield SimpleNamespace(first=first, second=second, local=local, variables=variables, directory=directory)
        log_paths = [path for path in log_directory.glob("session_2*/logs/**/*") if path.is_file()]
        assert len(log_paths) > 10
        logs = [path.read_text(errors="replace") for path in log_paths] + [server.log for server in servers]
        assert not any(postgres.password in log for log in logs)


@pytest.fixture(autouse=True)
def delete_models(deployment):
    yield
    for model in assert_success(deployment.local.get("/models"))["models"]:
        deployment.local.delete(f"/models/{model['name']}")
    wait_until(lambda: not find_actor_pids())


def find_actor_pids():
    """The PID namespace holds no other cluster."""
    result = subprocess.run(["grep", "-las", "^ray::Shard", *Path("/proc").glob("[0-9]*/cmdline")], capture_output=True)
    return {int(path.split(b"/")[2]) for path in result.stdout.split()}


def wait_until_loaded(client, name):
    def is_loaded():
        response = client.get(f"/models/{name}/rows")
        assert response.status_code in (200, 503), response.text
        return response.is_success

    wait_until(is_loaded)


def upload_model(deployment, row_count, *, regression=False, **options):
    content = make_mixed_csv(row_count, regression=regression)
    name = deployment.first.create_model(content, **{"ignore": "note", "k": 3} | options)["name"]
    wait_until_loaded(deployment.first, name)
    return name


def assert_same_responses(deployment, name):
    for client in (deployment.first, deployment.second):
        wait_until_loaded(client, name)
        assert collect_responses(client, name) == collect_responses(deployment.local, name)


def test_model_grows_into_shards_that_servers_share(deployment):
    name = upload_model(deployment, SHARD_ROWS)
    rows_path = f"/models/{name}/rows"
    assert not find_actor_pids()
    assert_success(deployment.second.post_file(f"{rows_path}/file", make_mixed_csv(42, seed=1)))
    assert_same_responses(deployment, name)
    assert len(find_actor_pids()) == 3

    assert_success(deployment.first.patch(f"{rows_path}/50", json={"x": 70, "color": "green", "label": "new"}))
    assert_success(deployment.second.post(f"{rows_path}/batch", json={"delete": [3, 80, 81]}))
    assert_same_responses(deployment, name)
    evaluations = [
        assert_success(client.post_file(f"/models/{name}/evaluation", make_mixed_csv(50, seed=2)))
        for client in (deployment.first, deployment.local)
    ]
    assert evaluations[0] == evaluations[1]


def test_refit_replaces_actors(deployment):
    name = upload_model(deployment, 50)
    old_pids = find_actor_pids()
    assert_success(deployment.local.patch(f"/models/{name}", json={"metric": "manhattan", "weights": "distance"}))
    assert_same_responses(deployment, name)
    wait_until(lambda: not find_actor_pids() & old_pids)


def test_lost_shard_gives_503_until_reloaded(deployment):
    name = upload_model(deployment, 70, regression=True, metric="cosine", weights="distance")
    expected = assert_success(deployment.local.post_predict(name, POINTS, k=25))

    def predict_or_get_503():
        response = deployment.first.post_predict(name, POINTS, k=25)
        assert response.json() == expected if response.is_success else assert_error_response(response, 503)
        return response.is_success

    lost_pid = min(find_actor_pids())
    os.kill(lost_pid, signal.SIGSTOP)
    with ThreadPoolExecutor(1) as executor:
        pending = executor.submit(deployment.first.post_predict, name, POINTS[0])
        for _ in range(20):
            assert deployment.first.get("/healthz").is_success
        assert not pending.done()
        assert assert_error_response(pending.result(), 503)["code"] == "shard_unavailable"
    os.kill(lost_pid, signal.SIGKILL)
    assert not predict_or_get_503()
    wait_until(predict_or_get_503)
    assert len(find_actor_pids() - {lost_pid}) == 2
    assert_same_responses(deployment, name)


def test_response_is_of_one_version_during_edits(deployment):
    name = deployment.first.create_model("x,label\n" + "".join(f"{row},a\n" for row in range(100)), numbers="x")["name"]
    rows_path = f"/models/{name}/rows"
    for client in (deployment.first, deployment.second):
        wait_until_loaded(client, name)
    edit_by_version = {}

    def edit_rows(seed):
        generator = random.Random(seed)
        own_ids = list(range(seed, 100, 2))
        for step in range(150):
            row_id = generator.choice(own_ids)
            x = 1000.0 * step + seed
            if step % 15 == 0:
                response = deployment.local.post(rows_path, json={"rows": [{"x": x, "label": "b"}]})
            elif step % 15 == 1:
                own_ids.remove(row_id)
                response = deployment.local.delete(f"{rows_path}/{row_id}")
                x = None
            else:
                response = deployment.local.patch(f"{rows_path}/{row_id}", json={"x": x})
            result = assert_success(response)
            edit_by_version[result["version"]] = result["ids"][0], x

    def predict_repeatedly(client):
        responses = []
        while not all(editor.done() for editor in editors):
            acknowledged_version = max(edit_by_version.copy(), default=0)
            responses.append(assert_success(client.post_predict(name, [[0]], k=80)))
            assert responses[-1]["version"] >= acknowledged_version
        return responses

    with ThreadPoolExecutor(4) as executor:
        editors = [executor.submit(edit_rows, seed) for seed in (0, 1)]
        response_lists = executor.map(predict_repeatedly, (deployment.first, deployment.second))
        responses = [response for response_list in response_lists for response in response_list]
        for editor in editors:
            editor.result()
    assert len({response["version"] for response in responses}) >= 10
    for response in responses:
        x_by_id = {row_id: float(row_id) for row_id in range(100)}
        x_by_id |= dict(
            edit_by_version[version] for version in sorted(edit_by_version) if version <= response["version"]
        )
        expected = sorted((x, row_id) for row_id, x in x_by_id.items() if x is not None)[:80]
        neighbors = response["predictions"][0]["neighbors"]
        assert [(neighbor["distance"], neighbor["id"]) for neighbor in neighbors] == expected
        assert [(neighbor["row"]["x"], neighbor["id"]) for neighbor in neighbors] == expected


def test_unreachable_cluster_fails_only_sharded_models(deployment):
    with SubprocessServer(deployment.directory, **deployment.variables | {"KNN_RAY_ADDRESS": "127.0.0.1:9"}) as server:
        large, small = (server.client.create_model(make_mixed_csv(count), ignore="note")["name"] for count in (50, 30))
        assert assert_error_response(server.client.post_predict(large, POINTS), 503)["code"] == "ray_unreachable"
        assert_success(server.client.post_predict(small, POINTS))
        server.process.terminate()
        server.process.wait(60)
