"""Loads every kernel and lazy import before the first request."""

import io
import os
import subprocess
import sys
from functools import cache

from app import model
from app.core.jit import has_cached_kernels
from app.core.resources import get_cpu_count
from app.settings import Settings
from app.tables import ColumnOptions, ReadOptions, read_table

COMPILING_MESSAGE = "Compiling the kernels for this CPU. It happens once, and takes up to a minute."


@cache
def warm_up() -> None:
    if not has_cached_kernels() and get_cpu_count() > 1:
        _compile_in_two_processes()
    model.warm_up()
    read_table(io.BytesIO(b"x,label\n0.5,a\n1.5,b\n"), ReadOptions(), ColumnOptions(), Settings())


def _compile_in_two_processes() -> None:
    """numba compiles on one thread. The processes start with different kernels, and share them through the cache."""
    command = [sys.executable, "-P", "-c", "from app.model import warm_up; warm_up()"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            model.warm_up_plain_model()
            model.warm_up()
        finally:
            process.kill()
