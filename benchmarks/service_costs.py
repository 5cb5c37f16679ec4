"""The service alone: start-up time, memory, and the latency of every route at two table sizes."""

import argparse
import itertools
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from benchmarks.servers import encode_csv, make_correlated_table, run_service
from benchmarks.timing import format_ratio, measure_seconds, print_table_header, print_table_row
from tests.support.server import Client, SubprocessServer

WIDTH = 10
POINT = [0.5] * WIDTH
ROW_COUNT_BY_MODEL = {"small": 1000, "large": 1_000_000}
BACKGROUND_WORK_SECONDS = 3  # for an index file to be written, or a second worker to start
APPEND_COUNT = 10_000


def make_row(index: int) -> dict[str, float]:
    return {f"f{column}": (index * (column + 2) % 9973) / 2500 - 2 for column in range(WIDTH)} | {"label": 1}


def measure_median_ms(function: Callable[[], object], repeat_count: int) -> float:
    return 1000 * median(measure_seconds(function) for _ in range(repeat_count))


def measure_seconds_to_first_prediction(directory: Path, **variables: str) -> float:
    """Start a server in `directory`, upload a small table unless a model is stored, and predict."""
    started_at = time.perf_counter()
    with SubprocessServer(directory, **variables) as server:
        if not server.client.get("/models").json()["models"]:
            server.client.create_model(encode_csv(*make_correlated_table(100, WIDTH)), name="large", k=5)
        server.client.predict_one("large", POINT)
        return time.perf_counter() - started_at


def time_start() -> None:
    print_table_header("Start to first prediction", ["Kernels", "Seconds"])
    with tempfile.TemporaryDirectory() as directory:
        start_server = partial(
            measure_seconds_to_first_prediction, Path(directory), NUMBA_CACHE_DIR=f"{directory}/kernels"
        )
        print_table_row("Compiled at this start", f"{start_server():.1f}")
        print_table_row("Cached", f"{min(start_server() for _ in range(3)):.1f}")


def measure_memory() -> None:
    print_table_header("Memory of a served model", ["Table", "float64 matrix, MB", "Two workers together, MB", "Ratio"])
    for row_count, width in [(1_000_000, 3), (1_000_000, 20), (100_000, 200)]:
        with tempfile.TemporaryDirectory() as directory:
            with SubprocessServer(Path(directory)) as server:
                server.client.create_model(encode_csv(*make_correlated_table(row_count, width)), name="model", k=5)
                time.sleep(BACKGROUND_WORK_SECONDS)
            with SubprocessServer(Path(directory), "--workers", "2") as server:
                time.sleep(BACKGROUND_WORK_SECONDS)
                workers = psutil.Process(server.process.pid).children()
                idle_bytes = sum(worker.memory_full_info().pss for worker in workers)
                server.client.headers["connection"] = "close"  # so that both workers get requests
                for _ in range(50):
                    server.client.predict_one("model", [0.5] * width)
                model_bytes = sum(worker.memory_full_info().pss for worker in workers) - idle_bytes
        matrix_bytes = 8 * row_count * width
        sizes = (f"{size / 1e6:.0f}" for size in (matrix_bytes, model_bytes))
        print_table_row(f"{row_count:,} x {width}", *sizes, format_ratio(model_bytes / matrix_bytes))


def time_routes() -> None:
    row_indices = itertools.count()
    query_file = encode_csv(*make_correlated_table(10_000, WIDTH, seed=1))

    def get(path: str, **options: object) -> Callable[[Client, str], object]:
        return lambda client, name: client.get(f"/models/{name}{path}", **options).raise_for_status()

    def predict(**options: object) -> Callable[[Client, str], object]:
        return lambda client, name: client.predict_one(name, POINT, **options)

    def score_file(client: Client, name: str) -> None:
        client.post_file("/predict/file", query_file, model=name).raise_for_status()

    def evaluate_file(client: Client, name: str) -> None:
        client.post_file(f"/models/{name}/evaluation", query_file).raise_for_status()

    def append_and_predict(client: Client, name: str) -> None:
        client.post(f"/models/{name}/rows", json={"rows": [make_row(next(row_indices))]}).raise_for_status()
        client.predict_one(name, POINT)

    def edit_and_predict(client: Client, name: str, *, method: str, **body: object) -> None:
        client.request(method, f"/models/{name}/rows/{next(row_indices)}", **body).raise_for_status()
        client.predict_one(name, POINT)

    def change_k(client: Client, name: str) -> None:
        client.patch(f"/models/{name}", json={"k": 7}).raise_for_status()

    cases = [
        ("Card", 20, get("")),
        ("Predict, `detail=rows`", 50, predict()),
        ("Predict, `detail=columns`", 50, predict(detail="columns")),
        ("Predict with a filter and `coverage`", 50, predict(filter={"f0": {"gt": 0}}, coverage=0.9)),
        ("A page of 100 rows", 20, get("/rows?offset=500")),
        ("A sample of 1,000 rows", 10, get("/sample")),
        ("Score 10,000 lines", 3, score_file),
        ("Evaluate on 10,000 lines", 3, evaluate_file),
        ("Evaluation, first time", 1, get("/evaluation")),
        ("Evaluation, again", 10, get("/evaluation")),
        ("Export as CSV", 1, get("/rows", headers={"accept": "text/csv"})),
        ("Append a row, then predict", 50, append_and_predict),
        ("Correct a row, then predict", 20, partial(edit_and_predict, method="PATCH", json={"label": 2})),
        ("Remove a row, then predict", 20, partial(edit_and_predict, method="DELETE")),
        ("Change k", 1, change_k),
    ]
    print_table_header(f"Every route, on {WIDTH} columns", ["Route", "1,000 rows, ms", "1,000,000 rows, ms"])
    with run_service() as server:
        for name, row_count in ROW_COUNT_BY_MODEL.items():
            server.client.create_model(encode_csv(*make_correlated_table(row_count, WIDTH)), name=name, k=5)
        time.sleep(BACKGROUND_WORK_SECONDS)
        for title, repeat_count, send_request in cases:
            requests = (partial(send_request, server.client, name) for name in ROW_COUNT_BY_MODEL)
            print_table_row(title, *(f"{measure_median_ms(request, repeat_count):,.1f}" for request in requests))


def time_after_appends() -> None:
    print_table_header(
        f"After {APPEND_COUNT:,} single appends to 1,000,000 rows", ["Measure", "Before", "After", "Ratio"]
    )
    results = []
    with tempfile.TemporaryDirectory() as directory:
        for append_count in (0, APPEND_COUNT):
            with SubprocessServer(Path(directory)) as server:
                if not append_count:
                    server.client.create_model(
                        encode_csv(*make_correlated_table(ROW_COUNT_BY_MODEL["large"], WIDTH)), name="large", k=5
                    )
                for index in range(append_count):
                    server.client.post("/models/large/rows", json={"rows": [make_row(index)]}).raise_for_status()
                    if index % 10 == 0:
                        server.client.predict_one("large", POINT)
                time.sleep(BACKGROUND_WORK_SECONDS)
                prediction_ms = measure_median_ms(partial(server.client.predict_one, "large", POINT), 500)
            results.append((prediction_ms, min(measure_seconds_to_first_prediction(Path(directory)) for _ in range(2))))
    for name, before, after in zip(["A prediction, ms", "Start to first prediction, s"], *results, strict=True):
        print_table_row(name, f"{before:.2f}", f"{after:.2f}", format_ratio(after / before))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help=f"omit the {APPEND_COUNT:,} appends")
    arguments = parser.parse_args()
    time_start()
    measure_memory()
    time_routes()
    if not arguments.quick:
        time_after_appends()
