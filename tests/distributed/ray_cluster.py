"""A temporary Ray cluster. Ray contacts other hosts by default, so it runs in a namespace with only loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.server import build_environment, find_free_port

PROJECT_DIRECTORY = Path(__file__).parents[2]


def isolate_command(*command):
    """Wrap a command in a network namespace with only loopback, and a PID namespace that no actor outlives."""
    user_options = [] if os.geteuid() == 0 else ["--map-current-user", "--keep-caps"]
    unshare = ["unshare", *user_options, "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    # The shell stays, as the namespace's first process, to reap orphans.
    return [*unshare, "sh", "-c", 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && "$@"; exit $?', "sh", *command]


def can_isolate():
    return (
        bool(shutil.which("unshare")) and subprocess.run(isolate_command("true"), capture_output=True).returncode == 0
    )


def build_ray_environment():
    return build_environment(
        RAY_USAGE_STATS_ENABLED="0",
        RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_raylet_start_wait_time_s="100",  # for a busy machine
    )


@contextmanager
def run_ray_cluster():
    """Yield the address and the log directory. Call it under `isolate_command` and `build_ray_environment`."""
    flags = {name: os.environ.get(name) for name in ("RAY_USAGE_STATS_ENABLED", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")}
    other_interfaces = [name for _, name in socket.if_nameindex() if name != "lo"]
    if other_interfaces or set(flags.values()) != {"0"}:
        raise RuntimeError(f"Ray must start in a namespace with only loopback. Found {other_interfaces} and {flags}.")
    directory = Path(tempfile.mkdtemp(prefix="ray-"))
    port = find_free_port()
    options = [
        f"--port={port}",
        f"--temp-dir={directory}",
        "--include-dashboard=false",
        "--object-store-memory=300000000",
    ]
    try:
        with (directory / "start.log").open("w") as log:
            command = [Path(sys.executable).with_name("ray"), "start", "--head", "--disable-usage-stats", *options]
            exit_code = subprocess.run(command, stdout=log, stderr=log, timeout=120).returncode
        assert exit_code == 0, (directory / "start.log").read_text()
        yield f"127.0.0.1:{port}", directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
