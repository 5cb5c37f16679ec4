"""Runs the service and the peers' apps on loopback, and generates load for them."""

import io
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests.support.server import Client, SubprocessServer, find_free_port

LATENT_FACTOR_COUNT = 4
CONNECTION_COUNT = 16
WRK_SCRIPT = """
local bodies, requests, index = {%s}, {}, 0
function init()
  for i, body in ipairs(bodies) do
    requests[i] = wrk.format("POST", nil, {["Content-Type"] = "application/json"}, body)
  end
end
function request() index = index %% #requests + 1; return requests[index] end
"""


def encode_csv(rows: np.ndarray, labels: np.ndarray | None = None) -> bytes:
    """Return a CSV file with the columns f0, f1 and so on, and `label` if there are labels."""
    columns = {f"f{index}": column for index, column in enumerate(rows.T)}
    if labels is not None:
        columns["label"] = labels
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns), buffer)
    return buffer.getvalue()


def make_correlated_table(row_count: int, width: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Return columns that share four latent factors, rounded to six decimals, and labels of three classes."""
    random = np.random.default_rng(seed)
    factors = random.normal(size=(row_count, LATENT_FACTOR_COUNT))
    loadings = np.random.default_rng(width).normal(size=(LATENT_FACTOR_COUNT, width))
    values = factors @ loadings + random.normal(size=(row_count, width)) / 10
    return values.round(6), np.digitize(factors[:, 0] + factors[:, 1] * factors[:, 2], [-0.5, 0.5])


@contextmanager
def run_service(*arguments: str, **options: str) -> Iterator[SubprocessServer]:
    """Run `knn serve` in a temporary directory. See `SubprocessServer` for the options."""
    with tempfile.TemporaryDirectory() as directory, SubprocessServer(Path(directory), *arguments, **options) as server:
        yield server


@contextmanager
def run_peer_app(peer_name: str, rows: np.ndarray, labels: np.ndarray, **variables: str) -> Iterator[Client]:
    """Run `benchmarks.peer_app` with these environment variables, and yield a client of it."""
    with tempfile.TemporaryDirectory() as directory:
        table_path = Path(directory, "table.npz")
        np.savez(table_path, X=rows, y=labels)
        port = find_free_port()
        environment = os.environ | {"PEER": peer_name, "TABLE": str(table_path)} | variables
        command = [sys.executable, "-m", "uvicorn", "benchmarks.peer_app:app", f"--port={port}", "--log-level=warning"]
        with subprocess.Popen(command, env=environment) as process, Client(f"http://127.0.0.1:{port}") as client:
            try:
                while process.poll() is None:
                    with suppress(httpx.TransportError):
                        client.get("/")
                        break
                    time.sleep(0.1)
                yield client
            finally:
                process.kill()


def measure_request_rate(
    client: Client, bodies: list[str], duration_seconds: int = 1, *, path: str = "/predict"
) -> float:
    """Return the POST requests per second that wrk achieves, cycling through `bodies`."""
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(WRK_SCRIPT % ", ".join(f"[==[{body}]==]" for body in bodies))
        script.flush()
        options = ["-t1", f"-c{CONNECTION_COUNT}", f"-d{duration_seconds}s", "--timeout=10s", "-s", script.name]
        report = subprocess.check_output(["wrk", *options, f"{client.base_url}{path}"], text=True)
    if "Non-2xx" in report:
        raise AssertionError(f"Some requests failed:\n{report}")
    return float(re.search(r"Requests/sec:\s+(\S+)", report)[1])
