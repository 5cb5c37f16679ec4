"""A real `knn serve` on loopback, and a client for it."""

import itertools
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from app.settings import Settings

KNN = str(Path(sys.executable).with_name("knn"))
BASELINE_OPTIONS = {"k": 1, "metric": "euclidean", "scale": "none", "weights": "uniform"}
_model_names = (f"model{number}" for number in itertools.count())


def build_environment(**variables):
    """Return the environment of a subprocess, without the developer's KNN_* variables."""
    return {name: value for name, value in os.environ.items() if not name.startswith("KNN_")} | variables


class IsolatedSettings(Settings):
    """Settings that ignore the developer's KNN_* variables."""

    @classmethod
    def settings_customise_sources(cls, settings_cls, init_settings, **_):
        return (init_settings,)


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def assert_error_response(response, status=422):
    """Assert a problem+json response with this status, and return its first error."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()["errors"][0]


def assert_success(response):
    assert response.is_success, response.text
    return response.json()


class Client(httpx.Client):
    def __init__(self, url, **options):
        super().__init__(base_url=url, timeout=120, trust_env=False, **options)

    def post_file(self, path, content, headers=None, **fields):
        data = {
            name: json.dumps(value) if isinstance(value, dict | list) else str(value) for name, value in fields.items()
        }
        return self.post(path, files={"file": ("table.csv", content)}, data=data, headers=headers)

    def create_model(self, content, **options):
        """Create a model and return its card. Omitted hyperparameters are those of BASELINE_OPTIONS."""
        return assert_success(
            self.post_file("/models", content, **{"name": next(_model_names)} | BASELINE_OPTIONS | options)
        )

    def post_predict(self, name, points, **fields):
        return self.post("/predict", json={"model": name, "points": points, **fields})

    def predict_one(self, name, point, **fields):
        (prediction,) = assert_success(self.post_predict(name, [point], **fields))["predictions"]
        return prediction


class SubprocessServer:
    """Runs in `directory`, with its models in `directory/models`. On exit, a logged traceback fails the test."""

    def __init__(self, directory, *arguments, program=KNN, command=("serve",), **variables):
        self.directory = directory
        self._command = [program, *command]
        self._arguments = arguments
        self._variables = variables
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self._log_path = directory / f"server-{self.port}.log"

    @property
    def log(self):
        return self._log_path.read_text()

    def __enter__(self):
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                [*self._command, "--port", str(self.port), *self._arguments],
                cwd=self.directory,
                env=build_environment(**self._variables),
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.client = Client(self.url)
        deadline = time.monotonic() + 240
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.client.get("/readyz").is_success:
                    return self
            time.sleep(0.02)
        self.__exit__()
        raise AssertionError(f"The server did not start:\n{self.log}")

    def __exit__(self, *_):
        self.kill()
        self.client.close()
        assert "Traceback" not in self.log, self.log[self.log.index("Traceback") :][:4000]

    def kill(self):
        """Send SIGKILL to the server and its workers."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
