"""Times the index of this checkout beside that of another, each in a subprocess, alternating in one run."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.datasets import Dataset
from benchmarks.timing import format_ratio, print_table_header, print_table_row, time_interleaved

WORKER_PATH = Path(__file__).with_name("search_worker.py")
CASES = ("batch", "single", "build")


def compare_with_checkout(datasets: Iterable[Dataset], checkout_directory: Path) -> None:
    """Print this checkout's speed over that of `checkout_directory`, which runs with its own .venv."""
    checkout_directory = checkout_directory.absolute()
    title = f"The index beside that of the checkout {checkout_directory.name!r}: speedups, Euclidean, k = 5"
    print_table_header(title, ["Data", "Batch", "One query", "Build"])
    for dataset in datasets:
        with ExitStack() as stack:
            data_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "data.npz")
            np.savez(data_path, rows=dataset.rows, queries=dataset.queries)
            current = stack.enter_context(start_worker(Path(sys.executable), WORKER_PATH.parents[1], data_path))
            interpreter = checkout_directory / ".venv/bin/python"
            baseline = stack.enter_context(start_worker(interpreter, checkout_directory, data_path))
            speedups = []
            for case in CASES:
                runs = {"current": partial(run_case, current, case), "baseline": partial(run_case, baseline, case)}
                for run in runs.values():
                    run()  # waits for the worker to compile its kernels
                seconds = time_interleaved(runs)
                speedups.append(seconds["baseline"] / seconds["current"])
        print_table_row(dataset.name, *map(format_ratio, speedups))


def start_worker(interpreter: Path, checkout_directory: Path, data_path: Path) -> subprocess.Popen[str]:
    environment = os.environ | {"PYTHONPATH": str(checkout_directory)}
    command = [interpreter, "-P", WORKER_PATH, data_path]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def run_case(worker: subprocess.Popen[str], case: str) -> None:
    print(case, file=worker.stdin, flush=True)
    if not worker.stdout.readline():
        raise RuntimeError(f"The worker {worker.args[0]} exited during the case {case!r}.")
