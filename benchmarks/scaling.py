"""The cost of PostgreSQL and Ray beside one process on SQLite: `python -m benchmarks.scaling [--quick]`."""

import argparse
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

import numpy as np
import psutil

from benchmarks.servers import encode_csv, make_correlated_table, measure_request_rate, run_service
from benchmarks.timing import format_ratio, print_table_header, print_table_row, time_interleaved
from tests.distributed.ray_cluster import PROJECT_DIRECTORY, build_ray_environment, isolate_command, run_ray_cluster
from tests.support.postgres import Postgres
from tests.support.server import Client, assert_success

SHARD_COUNT = 2
BATCH_SIZE = 10_000
REPLICA_ROW_COUNT = 2000
LOAD_POLL_SECONDS = 0.2


def measure_replica(round_count: int) -> None:
    """Print the rate of single-point requests on SQLite and on PostgreSQL."""
    print_table_header("Single-point requests a second", ["Table", "SQLite", "PostgreSQL", "Ratio"])
    with (
        Postgres() as postgres,
        run_service() as sqlite_server,
        run_service(KNN_DATABASE_URL=postgres.create_database()) as postgres_server,
    ):
        clients = sqlite_server.client, postgres_server.client
        for column_count in (4, 64):
            name = f"columns{column_count}"
            for client in clients:
                client.create_model(encode_csv(*make_correlated_table(REPLICA_ROW_COUNT, column_count)), name=name, k=5)
            points, _ = make_correlated_table(100, column_count, 1)
            bodies = [json.dumps({"model": name, "points": [point]}) for point in points.tolist()]
            rates = [[measure_request_rate(client, bodies) for client in clients] for _ in range(round_count)]
            sqlite_rate, postgres_rate = map(median, zip(*rates, strict=True))
            ratio = format_ratio(postgres_rate / sqlite_rate)
            print_table_row(
                f"{REPLICA_ROW_COUNT:,} x {column_count}", f"{sqlite_rate:,.0f}", f"{postgres_rate:,.0f}", ratio
            )


def measure_shards(row_count: int, column_count: int) -> None:
    """Print the speed and memory of one process and of shards. Call it through `measure_shards_in_namespace`."""
    values = np.random.default_rng(0).normal(size=(row_count + BATCH_SIZE, column_count)).round(4)
    rows, points = np.split(values, [row_count])
    shape = f"{row_count:,} x {column_count}"
    # Each server gets the model as an archive, so that its memory does not include an upload.
    with run_service() as source:
        source.client.create_model(encode_csv(rows, rows[:, 0] > 0), name="m", k=5)
        archive = source.client.get("/models/m/archive").content
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres())
        address, _ = stack.enter_context(run_ray_cluster())
        ray_variables = {"KNN_RAY_ADDRESS": address, "KNN_SHARD_ROWS": str(row_count // SHARD_COUNT)}
        servers = {
            "One process": stack.enter_context(run_service()),
            "The server with Ray": stack.enter_context(
                run_service(KNN_DATABASE_URL=postgres.create_database(), **ray_variables)
            ),
        }
        idle_megabytes = {name: _get_resident_megabytes(server.process.pid) for name, server in servers.items()}
        for server in servers.values():
            assert_success(server.client.post_file("/archives", archive))
            while server.client.get("/models/m").status_code == 503:
                time.sleep(LOAD_POLL_SECONDS)

        print_table_header(f"Points a second, {shape}", ["Request", "One process", f"{SHARD_COUNT} shards", "Ratio"])
        for point_count, detail in ((BATCH_SIZE, "label"), (BATCH_SIZE, "rows"), (1, "rows")):
            body = json.dumps({"points": points[:point_count].tolist(), "detail": detail})
            requests = {name: partial(_post_predict, server.client, body) for name, server in servers.items()}
            assert len({send() for send in requests.values()}) == 1, "The responses differ."
            local_rate, sharded_rate = (point_count / seconds for seconds in time_interleaved(requests).values())
            request_name = f"{point_count:,} at a time, `detail={detail}`"
            print_table_row(
                request_name, f"{local_rate:,.0f}", f"{sharded_rate:,.0f}", format_ratio(sharded_rate / local_rate)
            )

        print_table_header(f"Resident memory in MB, {shape}", ["Process", "With no model", "After the requests"])
        for name, server in servers.items():
            print_table_row(name, idle_megabytes[name], _get_resident_megabytes(server.process.pid))
        for process in psutil.process_iter(["cmdline"]):
            if "".join(process.info["cmdline"] or ()).startswith("ray::Shard"):
                print_table_row("A shard", "", _get_resident_megabytes(process.pid))


def measure_shards_in_namespace(row_count: int, column_count: int) -> None:
    script = f"from benchmarks.scaling import measure_shards; measure_shards({row_count}, {column_count})"
    command = isolate_command(sys.executable, "-c", script)
    subprocess.run(command, cwd=PROJECT_DIRECTORY, env=build_ray_environment(), check=True)


def _post_predict(client: Client, body: str) -> bytes:
    return client.post("/predict", content=body).raise_for_status().content


def _get_resident_megabytes(pid: int) -> int:
    return round(psutil.Process(pid).memory_info().rss / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="run fewer rounds, and omit the table of 1,000,000 rows")
    is_quick = parser.parse_args().quick
    measure_replica(round_count=3 if is_quick else 9)
    measure_shards_in_namespace(100_000, 32)
    if not is_quick:
        measure_shards_in_namespace(1_000_000, 8)


if __name__ == "__main__":
    main()
