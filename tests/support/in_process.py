"""The service under uvicorn in a thread of the test's process, and helpers for tests of real processes."""

import logging
import os
import signal
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import replace

import httpx
import uvicorn
from typer.testing import CliRunner

from app.api.application import create_app
from app.cli import cli
from app.registry import RegistryLimits
from app.server.run import build_uvicorn_config
from app.services import warmup
from app.services.container import open_registry
from tests.support.server import Client, IsolatedSettings, SubprocessServer
from tests.support.shards import InProcessCluster

TABLE = "x,label\n0.5,a\n1.5,a\n9.5,b\n"
# A test that needs a purge or a refit starts it, so that none interferes with its assertions.
NO_MAINTENANCE = RegistryLimits(maintenance_interval_seconds=3600, purge_cooldown_seconds=0)
FAST_MAINTENANCE = replace(NO_MAINTENANCE, maintenance_interval_seconds=0.05, eviction_interval_seconds=0.1)


def make_settings(directory, **overrides):
    """Return settings with the models in `directory/models`. No value comes from the environment."""
    return IsolatedSettings(**{"data_dir": directory / "models", "access_log": False} | overrides)


class InProcessServer:
    """Keeps its models in `directory/models`. With `shard_rows`, larger models go to an `InProcessCluster`."""

    def __init__(self, directory, *, limits=NO_MAINTENANCE, storage_limits=None, warm_up=warmup.warm_up, **settings):
        self.settings = make_settings(directory, **settings)
        self._limits = {"limits": limits, "storage_limits": storage_limits}
        self._is_sharded = "shard_rows" in settings
        self._warm_up = warm_up

    def __enter__(self):
        listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        cluster = InProcessCluster(self.settings) if self._is_sharded else None
        self.registry = open_registry(self.settings, cluster=cluster, **self._limits)
        app = create_app(self.settings, self.registry, warm_up=self._warm_up)
        self.server = uvicorn.Server(build_uvicorn_config(app, self.settings))
        logging.getLogger("uvicorn").propagate = True  # so that caplog sees its errors
        self._thread = threading.Thread(target=self.server.run, args=([listener],), daemon=True)
        self._thread.start()
        self.client = Client(self.url)
        wait_until(lambda: self.client.get("/readyz").is_success, timeout_seconds=280)
        return self

    def __exit__(self, *_):
        self.client.close()
        self.server.should_exit = True
        self._thread.join()

    def wait_for_background_tasks(self):
        """Wait for the pending index rebuilds and compactions, and for those that they schedule."""
        for _ in range(2):
            finished = threading.Event()
            self.registry.schedule_task(lambda _, finished=finished: finished.set(), "")
            assert finished.wait(60)


def wait_until(condition, timeout_seconds=30):
    """Return the first true result of `condition`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"The condition was still false after {timeout_seconds} seconds."
        time.sleep(0.01)
    return result


def run_command(directory, *arguments):
    """Run `knn` on `directory/models` in this process. The result has `exit_code` and `output`."""
    runner = CliRunner(env={name: None for name in os.environ if name.startswith("KNN_")})
    return runner.invoke(cli, [*arguments, "--data-dir", str(directory / "models")], catch_exceptions=False)


def make_sequential_csv(row_count, columns=1):
    """Return a table whose row i has i + 0.5 in the first of its `columns` features."""
    names = ["x", *(f"x{index}" for index in range(1, columns))]
    constant_cells = ",0.123456789" * (columns - 1)
    return ",".join(names) + ",label\n" + "".join(f"{i}.5{constant_cells},{'ab'[i % 2]}\n" for i in range(row_count))


def find_files_containing(directory, text):
    """Search from another process, since closing a database file here would release this process's locks on it."""
    return subprocess.run(["grep", "-rlsaF", text, directory], capture_output=True, text=True).stdout.split()


def connect(port, sent=b""):
    """Open a socket with a small receive buffer, so that an unread response blocks the server, and send bytes."""
    connection = socket.socket()
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    connection.settimeout(30)
    connection.connect(("127.0.0.1", port))
    connection.sendall(sent)
    return connection


def build_raw_request(method, path, body=b"", *headers):
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {len(body)}", *headers]
    return "\r\n".join([*lines, "", ""]).encode() + body


def read_until_closed(connection):
    received = bytearray()
    with suppress(ConnectionResetError):
        while data := connection.recv(2**20):
            received += data
    return bytes(received)


def make_two_worker_server(directory, **variables):
    return SubprocessServer(directory, "--workers", "2", TMPDIR=str(directory), **variables)


def make_client_without_keepalive(server):
    """Return a client of which each request may reach another worker."""
    return Client(server.url, limits=httpx.Limits(max_keepalive_connections=0))


def wait_for_workers(server):
    """Return the process ids of both workers, once each is ready. A worker's metrics file is named after its id."""
    metrics_directory = max(server.directory.glob("knn-*"), key=lambda path: path.stat().st_mtime)

    def find_both_workers():
        client.get("/healthz")
        pids = [int(path.stem.partition("_")[2]) for path in metrics_directory.glob("counter_*.db")]
        return pids if len(pids) == 2 else None

    with make_client_without_keepalive(server) as client:
        pids = wait_until(find_both_workers, timeout_seconds=120)
        for pid in pids:
            with suspend_process(pid):
                wait_until(lambda: client.get("/readyz").is_success, timeout_seconds=120)
    return pids


@contextmanager
def suspend_process(pid):
    """While one worker is suspended, the other accepts every new connection."""
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: subprocess.check_output(["ps", "-o", "stat=", "-p", str(pid)]).strip().startswith(b"T"))
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
