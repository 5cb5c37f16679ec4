"""Uploading and scoring whole files over HTTP, compared with pandas and scikit-learn."""

import argparse
import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pandas as pd
import psutil
from sklearn.neighbors import KNeighborsClassifier

from app.settings import Settings
from app.tables import ColumnOptions, ReadOptions, read_table
from benchmarks.datasets import FASHION_MNIST_DIRECTORY, load_fashion_mnist
from benchmarks.servers import encode_csv, make_correlated_table, run_service
from benchmarks.timing import format_ratio, measure_seconds, print_table_header, print_table_row, time_interleaved

# The settings of KNeighborsClassifier, so that both fit the same model.
MANUAL_OPTIONS = {"k": 5, "metric": "euclidean", "scale": "none", "weights": "uniform"}
NARROW_TABLE_SHAPE = (1_150_000, 9)  # about 100 MB of CSV
IMAGE_ROW_COUNT = 45_000  # about 100 MB of CSV
SCORED_LINE_COUNT = 100_000
SCORING_MODEL_SHAPES = [(1000, 4), (100_000, 10), (10_000, 40)]
MEMORY_SAMPLE_INTERVAL_SECONDS = 0.005


class UploadMeasurement(NamedTuple):
    service_seconds: float
    reader_seconds: float
    baseline_seconds: float
    peak_bytes: float
    added_bytes: float


def fit_baseline(content: bytes) -> KNeighborsClassifier:
    frame = pd.read_csv(io.BytesIO(content))
    return KNeighborsClassifier().fit(frame.drop(columns="label"), frame["label"])


def score_with_baseline(model: KNeighborsClassifier, content: bytes) -> str:
    frame = pd.read_csv(io.BytesIO(content))
    predictions = model.predict(frame)
    distances, ids = model.kneighbors(frame)
    return pd.concat(
        [frame.assign(prediction=predictions), pd.DataFrame(ids), pd.DataFrame(distances)], axis=1
    ).to_csv()


@contextmanager
def sample_resident_bytes(process: psutil.Process) -> Iterator[list[int]]:
    """Yield a list to which a thread appends the resident size of `process`."""
    samples = [process.memory_info().rss]
    stop_event = threading.Event()

    def append_samples() -> None:
        while not stop_event.wait(MEMORY_SAMPLE_INTERVAL_SECONDS):
            samples.append(process.memory_info().rss)

    thread = threading.Thread(target=append_samples)
    thread.start()
    try:
        yield samples
    finally:
        stop_event.set()
        thread.join()


def measure_upload(content: bytes, point: list[float]) -> UploadMeasurement:
    with run_service() as server, sample_resident_bytes(psutil.Process(server.process.pid)) as resident_bytes:
        client = server.client
        service_seconds = measure_seconds(
            lambda: client.predict_one(client.create_model(content, **MANUAL_OPTIONS)["name"], point)
        )
    return UploadMeasurement(
        service_seconds=service_seconds,
        reader_seconds=measure_seconds(
            lambda: read_table(io.BytesIO(content), ReadOptions(), ColumnOptions(), Settings())
        ),
        baseline_seconds=measure_seconds(lambda: fit_baseline(content)),
        peak_bytes=max(resident_bytes),
        added_bytes=max(resident_bytes) - resident_bytes[0],
    )


def benchmark_uploads(round_count: int) -> None:
    print_table_header(
        "Uploading 100 MB of CSV",
        [
            "Table",
            "Upload to first prediction, s",
            "Reading alone, s",
            "`read_csv` and `fit`, s",
            "Peak memory / file size",
            "Increase over idle / file size",
        ],
    )
    tables = [make_correlated_table(*NARROW_TABLE_SHAPE)]
    if FASHION_MNIST_DIRECTORY.exists():
        dataset = load_fashion_mnist()
        tables.append((dataset.rows[:IMAGE_ROW_COUNT].astype(np.uint8), dataset.labels[:IMAGE_ROW_COUNT]))
    for rows, labels in tables:
        content = encode_csv(rows, labels)
        measurements = [measure_upload(content, rows[0].tolist()) for _ in range(round_count)]
        best = UploadMeasurement(*np.min(measurements, axis=0))
        print_table_row(
            f"{len(rows):,} x {rows.shape[1] + 1}, {len(content) / 1e6:.0f} MB",
            f"{best.service_seconds:.2f}",
            f"{best.reader_seconds:.2f}",
            f"{best.baseline_seconds:.2f}",
            format_ratio(best.peak_bytes / len(content)),
            format_ratio(best.added_bytes / len(content)),
        )


def benchmark_scoring(row_count: int, width: int, round_count: int) -> None:
    training_content = encode_csv(*make_correlated_table(row_count, width))
    query_rows, _ = make_correlated_table(SCORED_LINE_COUNT, width, seed=1)
    query_content = encode_csv(query_rows)
    baseline = fit_baseline(training_content).set_params(n_jobs=-1)
    with run_service() as server:
        server.client.create_model(training_content, **MANUAL_OPTIONS)
        implementations = {
            "service": lambda: server.client.post_file("/predict/file", query_content).raise_for_status(),
            "baseline": lambda: score_with_baseline(baseline, query_content),
        }
        seconds = time_interleaved(implementations, rounds=round_count)
    print_table_row(
        f"{row_count:,} x {width}",
        f"{seconds['service']:.2f}",
        f"{seconds['baseline']:.2f}",
        format_ratio(seconds["baseline"] / seconds["service"]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="measure once, instead of taking the best of three")
    round_count = 1 if parser.parse_args().quick else 3
    benchmark_uploads(round_count)
    print_table_header(
        f"Scoring {SCORED_LINE_COUNT:,} lines", ["Model", "knn-service, s", "pandas and scikit-learn, s", "Speedup"]
    )
    for row_count, width in SCORING_MODEL_SHAPES:
        benchmark_scoring(row_count, width, round_count)


if __name__ == "__main__":
    main()
