"""POST /predict over HTTP, beside FastAPI apps around the peers."""

import argparse
import json
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.datasets import FASHION_MNIST_DIRECTORY, load_fashion_mnist
from benchmarks.peers import is_installed
from benchmarks.servers import encode_csv, make_correlated_table, measure_request_rate, run_peer_app, run_service
from benchmarks.timing import format_ratio, print_table_header, print_table_row, time_interleaved
from tests.support.server import Client

SERVICE = "knn-service"
K = 5
BATCH_SIZE = 10_000
ROUND_COUNT = 5
REQUEST_INTERVAL_SECONDS = 0.01
LOAD_DURATION_SECONDS = 12
AUTOMATIC_SETTINGS = dict.fromkeys(["k", "metric", "scale", "weights"], "auto")


def make_bodies(points: np.ndarray, **fields: str) -> list[str]:
    return [json.dumps({"points": [point], **fields}) for point in points[:100].tolist()]


def measure_rates(loads: dict[str, tuple[Client, list[str]]]) -> dict[str, float]:
    """Return the median request rate of each client with its bodies. They alternate."""
    rounds = [{name: measure_request_rate(*load) for name, load in loads.items()} for _ in range(ROUND_COUNT)]
    return {name: median(rates[name] for rates in rounds) for name in loads}


def post_predict(client: Client, body: bytes) -> None:
    client.post("/predict", content=body, headers={"Content-Type": "application/json"}).raise_for_status()


def print_rate_row(table_name: str, rate: float, other_name: str, other_rate: float) -> None:
    print_table_row(table_name, f"{rate:,.0f}", other_name, f"{other_rate:,.0f}", format_ratio(rate / other_rate))


def time_single_points(baseline: Path | None, *, quick: bool) -> None:
    print_table_header("One point per request", ["Table", "Requests/s", "Beside", "Its requests/s", "Ratio"])
    digits, digit_labels = load_digits(return_X_y=True)
    cases = [("digits", digits, digit_labels, digits[::7] + 0.5, ["FAISS", "scikit-learn brute"])]
    if FASHION_MNIST_DIRECTORY.exists() and not quick:
        data = load_fashion_mnist()
        cases.append(("Fashion-MNIST", data.rows.astype(np.uint8), data.labels, data.queries.astype(int), ["FAISS"]))
    for name, rows, labels, points, peer_names in cases:
        with ExitStack() as stack:
            clients = {SERVICE: stack.enter_context(run_service()).client}
            if baseline:
                program = str(baseline / ".venv/bin/knn")
                clients[str(baseline)] = stack.enter_context(run_service(program=program, PYTHONPATH="")).client
            for client in clients.values():
                client.create_model(encode_csv(rows, labels), k=K)
            for peer_name in peer_names:  # with all threads and with one, since either may be faster
                clients[peer_name] = stack.enter_context(run_peer_app(peer_name, rows, labels))
                single_threaded = run_peer_app(peer_name, rows, labels, OMP_NUM_THREADS="1")
                clients[f"{peer_name}, one thread"] = stack.enter_context(single_threaded)
            bodies = make_bodies(points, detail="neighbors")
            rates = measure_rates({client_name: (client, bodies) for client_name, client in clients.items()})
        for peer_name in peer_names:
            peer_rate = max(rates[peer_name], rates[f"{peer_name}, one thread"])
            print_rate_row(name, rates[SERVICE], f"FastAPI with {peer_name}", peer_rate)
        if baseline:
            print_rate_row(name, rates[SERVICE], "The baseline checkout", rates[str(baseline)])


def time_embedding_against_plain_distance() -> None:
    content = encode_csv(*make_correlated_table(5000, 30))
    points, _ = make_correlated_table(100, 30, seed=1)
    with run_service() as server:
        server.client.create_model(content, name="embedding", **AUTOMATIC_SETTINGS | {"scale": "embedding"})
        server.client.create_model(content, name="plain", **AUTOMATIC_SETTINGS | {"scale": "standard"})
        for detail in ("label", "rows"):
            loads = {
                name: (server.client, make_bodies(points, model=name, detail=detail)) for name in ("embedding", "plain")
            }
            rates = measure_rates(loads)
            print_rate_row(
                f"5,000 x 30, embedding, `detail={detail}`", rates["embedding"], "`scale=standard`", rates["plain"]
            )


def time_batches() -> None:
    columns = ["Table", "Milliseconds", "FastAPI with the fastest peer", "Its milliseconds", "Ratio"]
    print_table_header(f"{BATCH_SIZE:,} points per request", columns)
    digits, digit_labels = load_digits(return_X_y=True)
    digit_points = np.resize(digits, (BATCH_SIZE, 64)) + np.random.default_rng(0).integers(0, 2, (BATCH_SIZE, 64))
    scanning_peers = ["FAISS", "sklearnex brute float32"]
    cases = [("digits, 1,797 x 64", digits, digit_labels, digit_points, scanning_peers)]
    for row_count, width, peer_names in [
        (200_000, 4, ["pykdtree float32", "sklearnex kd_tree float64"]),
        (100_000, 32, [*scanning_peers, "pykdtree float32"]),
    ]:
        points, _ = make_correlated_table(BATCH_SIZE, width, seed=1)
        cases.append((f"{row_count:,} x {width}", *make_correlated_table(row_count, width), points, peer_names))
    for name, rows, labels, points, peer_names in cases:
        body = json.dumps({"points": points.tolist(), "detail": "neighbors"}).encode()
        with ExitStack() as stack:
            installed_names = filter(is_installed, peer_names)
            clients = {peer: stack.enter_context(run_peer_app(peer, rows, labels)) for peer in installed_names}
            clients[SERVICE] = stack.enter_context(run_service()).client
            clients[SERVICE].create_model(encode_csv(rows, labels), k=K)
            durations = time_interleaved(
                {peer: partial(post_predict, client, body) for peer, client in clients.items()}
            )
        seconds = durations.pop(SERVICE)
        fastest_peer = min(durations, key=durations.get)
        peer_seconds = durations[fastest_peer]
        print_table_row(
            name,
            f"{1000 * seconds:.0f}",
            fastest_peer,
            f"{1000 * peer_seconds:.0f}",
            format_ratio(peer_seconds / seconds),
        )


def generate_load(url: str, send_request: Callable[[Client], object]) -> None:
    """Repeat a request for slightly longer than the measurement."""
    deadline = time.monotonic() + LOAD_DURATION_SECONDS + 5
    with Client(url) as client:
        while time.monotonic() < deadline:
            send_request(client)


def time_latency_under_load() -> None:
    print_table_header("A small prediction beside large work", ["Meanwhile", "Median, ms", "p99, ms", "Maximum, ms"])
    large_table = encode_csv(*make_correlated_table(500_000, 20))
    batch = json.dumps({"model": "large", "points": make_correlated_table(50_000, 20, seed=1)[0].tolist()}).encode()
    loads = {
        "Batches of 50,000 points": partial(post_predict, body=batch),
        "Uploads of 500,000 x 20, all `auto`": partial(
            Client.create_model, content=large_table, name="other", replace=True, **AUTOMATIC_SETTINGS
        ),
    }
    with run_service() as server:
        server.client.create_model(large_table, name="large", k=K)
        server.client.create_model(encode_csv(*make_correlated_table(1000, 4)), name="small", k=K)
        body = json.dumps({"model": "small", "points": [0.1, 0.2, 0.3, 0.4]}).encode()
        for name, send_request in loads.items():
            # Another process, so that this one's GIL does not affect the latencies.
            load_process = get_context("spawn").Process(target=generate_load, args=(server.url, send_request))
            load_process.start()
            latencies_ms = []
            # Latency counts from the scheduled time, so a stall counts for every request that it delays.
            for scheduled_at in time.perf_counter() + 3 + np.arange(0, LOAD_DURATION_SECONDS, REQUEST_INTERVAL_SECONDS):
                time.sleep(max(0, scheduled_at - time.perf_counter()))
                post_predict(server.client, body)
                latencies_ms.append(1000 * (time.perf_counter() - scheduled_at))
            load_process.kill()
            load_process.join()
            print_table_row(name, *(f"{value:.1f}" for value in np.percentile(latencies_ms, [50, 99, 100])))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="omit Fashion-MNIST")
    parser.add_argument(
        "--baseline", type=Path, help="another checkout, with a .venv, to compare the request rate with"
    )
    arguments = parser.parse_args()
    time_single_points(arguments.baseline, quick=arguments.quick)
    time_embedding_against_plain_distance()
    time_batches()
    time_latency_under_load()
