"""A temporary PostgreSQL server on loopback, from the programs installed on this machine."""

import importlib.util
import itertools
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.environment import skip_or_fail


def _find_program_directory():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    if initdb and importlib.util.find_spec("psycopg"):
        return Path(initdb).resolve().parent
    return skip_or_fail("needs PostgreSQL's server programs and the `postgres` extra")


class Postgres:
    """`with Postgres() as server:` starts one, and removes it afterwards."""

    def __init__(self):
        self._program_directory = _find_program_directory()
        self._schema_names = (f"test{number}" for number in itertools.count())
        self._user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
        self.password = secrets.token_hex(8)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]

    def __enter__(self):
        self._directory = Path(tempfile.mkdtemp(prefix="knn-postgres-"))
        self._data_directory = self._directory / "data"
        (self._directory / "password").write_text(self.password)
        if self._user:
            for path in (self._directory, self._directory / "password"):
                shutil.chown(path, self._user)
        self._run_program(
            "initdb", "--no-sync", "--no-locale", "-EUTF8", "-Uknn", "--auth=password", "--pwfile=password"
        )
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self._directory)

    def start(self):
        options = f"-h 127.0.0.1 -p {self.port} -c unix_socket_directories= -c fsync=off"
        self._run_program("pg_ctl", "start", "--wait", "--log=log", "-o", options)

    def stop(self):
        """Stop without a shutdown checkpoint, as in a crash."""
        if (self._data_directory / "postmaster.pid").exists():
            self._run_program("pg_ctl", "stop", "--wait", "--mode=immediate")

    def restart(self):
        self.stop()
        self.start()

    def create_database(self):
        """Return the URL of a new, empty schema, which is much faster to create than a database."""
        import psycopg

        url = f"postgresql://knn:{self.password}@127.0.0.1:{self.port}/postgres"
        name = next(self._schema_names)
        with psycopg.connect(url, autocommit=True) as connection:
            connection.execute(f"CREATE SCHEMA {name}")
        return f"{url}?options=-csearch_path%3D{name}"

    def _run_program(self, program, *arguments):
        command = [self._program_directory / program, "-D", self._data_directory, *arguments]
        result = subprocess.run(
            command, user=self._user, cwd=self._directory, capture_output=True, text=True, timeout=60
        )
        assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="session")
def postgres():
    """A running server. A conftest.py imports this fixture, and a test that uses it has the `postgres` marker."""
    with Postgres() as server:
        yield server
