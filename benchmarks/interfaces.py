"""The cost of Arrow over HTTP, the Open Inference Protocol and `knn predict`, each beside its alternative.

    python -m benchmarks.interfaces [--quick] [--mlserver PATH]

MLServer needs an older Python, so install `mlserver` and `mlserver-sklearn` in an environment of their own, and
give the path of its `mlserver` program. The request rate also needs `wrk`.
"""

import argparse
import http.client
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import pyarrow as pa

from app.core.model_options import PredictOptions
from app.model import Features, Predictor, Queries
from app.services.archives import load_archive
from benchmarks.servers import encode_csv, make_correlated_table, measure_request_rate, run_service
from benchmarks.timing import format_ratio, print_table_header, print_table_row, time_interleaved
from tests.support.server import BASELINE_OPTIONS, KNN, Client, IsolatedSettings, find_free_port

K = 5
ARROW_POINT_COUNT = 10_000
ARROW_HEADERS = dict.fromkeys(["Content-Type", "Accept"], "application/vnd.apache.arrow.stream")
INFER_PATH = "/v2/models/m/infer"
MLSERVER_FIT_SCRIPT = f"""
import joblib, numpy
from sklearn.neighbors import KNeighborsClassifier
table = numpy.load("table.npz")
joblib.dump(KNeighborsClassifier({K}).fit(table["rows"], table["labels"]), "model.joblib")
"""
SKLEARN_FIT_SCRIPT = f"""
import joblib, pandas
from sklearn.neighbors import KNeighborsClassifier
table = pandas.read_csv("train.csv")
joblib.dump(KNeighborsClassifier({K}, n_jobs=-1).fit(table.drop(columns="label"), table["label"]), "model.joblib")
"""
# The least that a user would write: the label only, with no neighbors or probabilities.
SKLEARN_PREDICT_SCRIPT = """
import sys, joblib, pandas
table = pandas.read_csv(sys.argv[1])
table["prediction"] = joblib.load("model.joblib").predict(table)
table.to_csv("baseline.csv", index=False)
"""


def predict_in_process(predictor: Predictor, points: np.ndarray) -> None:
    deque(predictor.predict(Queries(Features(points)), PredictOptions(detail="neighbors")), maxlen=0)


def predict_over_http(connection: http.client.HTTPConnection, body: bytes) -> None:
    connection.request("POST", "/predict?model=m", body, ARROW_HEADERS)
    assert len(pa.ipc.open_stream(connection.getresponse().read()).read_all()) == ARROW_POINT_COUNT


def benchmark_arrow(directory: Path, shapes: list[tuple[int, int]]) -> None:
    columns = ["Table", "In process, ms", "Arrow over HTTP, ms", "Ratio"]
    print_table_header(f"A batch of {ARROW_POINT_COUNT:,} points", columns)
    with run_service() as server:
        for row_count, column_count in shapes:
            server.client.create_model(
                encode_csv(*make_correlated_table(row_count, column_count)), name="m", replace=True, k=K
            )
            (directory / "m.knn").write_bytes(server.client.get("/models/m/archive").content)
            predictor = load_archive(directory / "m.knn", IsolatedSettings()).predictor
            points, _ = make_correlated_table(ARROW_POINT_COUNT, column_count, seed=1)
            queries = pa.table({f"f{index}": values for index, values in enumerate(points.T)})
            body = io.BytesIO()
            with pa.ipc.new_stream(body, queries.schema) as writer:
                writer.write_table(queries)

            def send_request(body: bytes = body.getvalue()) -> None:
                with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
                    predict_over_http(connection, body)

            seconds = time_interleaved({"local": partial(predict_in_process, predictor, points), "http": send_request})
            durations = (f"{1000 * seconds[name]:,.1f}" for name in ("local", "http"))
            print_table_row(
                f"{row_count:,} x {column_count}", *durations, format_ratio(seconds["http"] / seconds["local"])
            )


@contextmanager
def run_mlserver(program: Path, directory: Path, rows: np.ndarray, labels: np.ndarray) -> Iterator[Client]:
    """Serve a scikit-learn model in one process with one OpenMP thread, so that no request pays for a handoff."""
    np.savez(directory / "table.npz", rows=rows, labels=labels)
    subprocess.run([program.with_name("python"), "-c", MLSERVER_FIT_SCRIPT], cwd=directory, check=True)
    ports = {name: find_free_port() for name in ("http_port", "grpc_port", "metrics_port")}
    settings = {"host": "127.0.0.1", "debug": False, "parallel_workers": 0, **ports}
    model = {"name": "m", "implementation": "mlserver_sklearn.SKLearnModel", "parameters": {"uri": "./model.joblib"}}
    (directory / "settings.json").write_text(json.dumps(settings))
    (directory / "model-settings.json").write_text(json.dumps(model))
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    output = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([program, "start", "."], cwd=directory, env=environment, **output) as process,
        Client(f"http://127.0.0.1:{ports['http_port']}") as client,
    ):
        try:
            while process.poll() is None:
                with suppress(httpx.TransportError):
                    if client.get("/v2/models/m/ready").is_success:
                        break
                time.sleep(0.2)
            yield client
        finally:
            process.kill()


def benchmark_inference(directory: Path, mlserver: Path, round_count: int) -> None:
    rows, labels = make_correlated_table(10_000, 16)
    points, _ = make_correlated_table(100, 16, seed=1)
    tensors = ({"name": "input-0", "shape": [1, 16], "datatype": "FP64", "data": point} for point in points.tolist())
    bodies = [json.dumps({"inputs": [tensor]}) for tensor in tensors]
    with run_service() as server, run_mlserver(mlserver, directory, rows, labels) as peer:
        server.client.create_model(encode_csv(rows, labels), name="m", k=K)
        clients = server.client, peer
        rounds = [
            [measure_request_rate(client, bodies, path=INFER_PATH) for client in clients] for _ in range(round_count)
        ]
    rate, peer_rate = map(median, zip(*rounds, strict=True))
    print_table_header("Open Inference Protocol, one point per request", ["Table", "Requests/s", "MLServer", "Ratio"])
    print_table_row("10,000 x 16", f"{rate:,.0f}", f"{peer_rate:,.0f}", format_ratio(rate / peer_rate))


def benchmark_command(directory: Path, line_counts: list[int], round_count: int) -> None:
    print_table_header(
        "Scoring a CSV file, with 10,000 x 8 stored", ["Lines", "knn predict, s", "pandas and scikit-learn, s", "Ratio"]
    )
    run = partial(subprocess.run, cwd=directory, check=True)
    (directory / "train.csv").write_bytes(encode_csv(*make_correlated_table(10_000, 8)))
    flags = [f"--{name}={value}" for name, value in (BASELINE_OPTIONS | {"k": K}).items()]
    run([KNN, "fit", "train.csv", "-o", "model.knn", *flags])
    run([sys.executable, "-c", SKLEARN_FIT_SCRIPT])
    for line_count in line_counts:
        (directory / "queries.csv").write_bytes(encode_csv(make_correlated_table(line_count, 8, seed=1)[0]))
        commands = {
            "knn": partial(run, [KNN, "predict", "model.knn", "queries.csv", "-o", "scored.csv"]),
            "baseline": partial(run, [sys.executable, "-c", SKLEARN_PREDICT_SCRIPT, "queries.csv"]),
        }
        seconds = time_interleaved(commands, round_count)
        durations = (f"{seconds[name]:.2f}" for name in commands)
        print_table_row(f"{line_count:,}", *durations, format_ratio(seconds["baseline"] / seconds["knn"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="Use fewer tables and rounds.")
    parser.add_argument("--mlserver", type=Path, help="The mlserver program. Without it, that comparison is skipped.")
    arguments = parser.parse_args()
    shapes = [(100_000, 8), (20_000, 128)] + ([] if arguments.quick else [(1_000_000, 3), (30_000, 768)])
    with tempfile.TemporaryDirectory() as directory:
        benchmark_arrow(Path(directory), shapes)
        if arguments.mlserver:
            benchmark_inference(Path(directory), arguments.mlserver, 3 if arguments.quick else 9)
        benchmark_command(Path(directory), [100, 1_000_000], 2 if arguments.quick else 5)


if __name__ == "__main__":
    main()
