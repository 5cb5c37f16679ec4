"""Real third-party clients against a running server."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.environment import skip_or_fail
from tests.support.server import assert_success

pytestmark = pytest.mark.slow
DIRECTORY = Path(__file__).parent


@pytest.fixture(scope="module")
def client_programs(tmp_path_factory):
    """The `bin` directory of an environment with requirements.txt. CLIENTS_VENV names an existing one."""
    if "CLIENTS_VENV" in os.environ:
        return Path(os.environ["CLIENTS_VENV"], "bin")
    environment = tmp_path_factory.mktemp("clients")
    subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    command = [environment / "bin/pip", "install", "--quiet", "-r", DIRECTORY / "requirements.txt"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        skip_or_fail(f"The clients could not be installed: {result.stderr[-500:]}")
    return environment / "bin"


def run_script(client_programs, script_name, *arguments, **variables):
    command = [client_programs / "python", DIRECTORY / script_name, *arguments]
    return json.loads(subprocess.check_output(command, env=os.environ | variables))


def test_triton_client_gets_results_of_predict(client_programs, shared_server, client):
    name = client.create_model("x,y,label\n0,0.5,thé\n1,0.5,thé\n8,9.5,b\n9,9.5,b\n")["name"]
    points = [[0.1, 0.2], [8.7, 9.0], [4.0, 4.0]]
    predictions = assert_success(client.post_predict(name, points, k=2))["predictions"]
    expected = {
        "labels": [prediction["label"] for prediction in predictions],
        "ids": [[neighbor["id"] for neighbor in prediction["neighbors"]] for prediction in predictions],
    }
    report = run_script(
        client_programs, "triton_script.py", f"127.0.0.1:{shared_server.port}", name, json.dumps(points)
    )
    assert report["ready"]
    assert report["input_names"] == ["x", "y"]
    for encoding in ("json", "binary", "compressed"):
        assert report[encoding] == expected
    assert report["error_status"] == "404"
    assert "'absent'" in report["error_message"]


def test_generated_client_has_no_warning_and_predicts(client_programs, shared_server, client, tmp_path):
    (tmp_path / "openapi.json").write_bytes(client.get("/openapi.json").content)
    command = [client_programs / "openapi-python-client", "generate", "--path=openapi.json", "--meta=none"]
    result = subprocess.run(
        [*command, "--output-path=knn_client", "--fail-on-warning"],
        cwd=tmp_path,
        env=os.environ | {"PATH": f"{client_programs}{os.pathsep}{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    report = run_script(client_programs, "generated_client_script.py", shared_server.url, PYTHONPATH=str(tmp_path))
    assert report == {"row_count": 4, "label": "b", "accuracy": 1, "error_code": "unknown_model"}
