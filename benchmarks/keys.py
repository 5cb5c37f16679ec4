"""The cost of writes by key, and of a sync beside a new upload: `python -m benchmarks.keys [--quick]`."""

import argparse
import io
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.servers import run_service
from benchmarks.timing import format_ratio, measure_seconds, print_table_header, print_table_row
from tests.support.server import Client, assert_success

FEATURE_COUNT = 8
SMALL_ROW_COUNT = 1000
WRITE_COUNT = 100
CHANGED_FRACTION = 0.01


def format_csv(key_numbers: np.ndarray, values: np.ndarray) -> bytes:
    """Return a table with a key column `sku`. `values` has shape (row_count, FEATURE_COUNT)."""
    columns = {"sku": [f"K{number}" for number in key_numbers.tolist()]}
    columns |= {f"f{index}": column for index, column in enumerate(values.T)}
    buffer = io.BytesIO()
    pyarrow.csv.write_csv(pa.table(columns | {"label": np.where(values[:, 0] > 0, "a", "b")}), buffer)
    return buffer.getvalue()


def make_values(row_count: int) -> np.ndarray:
    return np.random.default_rng(0).normal(size=(row_count, FEATURE_COUNT)).round(4)


def measure_key_writes(client: Client, row_counts: list[int]) -> None:
    """Print the median duration of a batch of one row. The models alternate, so that both see the same load."""
    row = {f"f{index}": 0.5 for index in range(FEATURE_COUNT)} | {"label": "a"}
    body_makers: dict[str, Callable[[int], dict]] = {
        "Insert": lambda index: {"upsert": [row | {"sku": f"N{index}"}]},
        "Update": lambda index: {"upsert": [row | {"sku": f"K{index}"}]},
        "Delete": lambda index: {"delete": [f"K{index}"]},
    }
    for row_count in row_counts:
        client.create_model(
            format_csv(np.arange(row_count), make_values(row_count)), name=f"m{row_count}", key="sku", k=5
        )

    def write(row_count: int, body: dict) -> None:
        result = assert_success(client.post(f"/models/m{row_count}/rows/batch", json=body))
        assert result["inserted"] + result["updated"] + result["deleted"] == 1

    columns = ["Operation", *(f"{row_count:,} rows" for row_count in row_counts), "Ratio"]
    print_table_header(f"Milliseconds per write by key, median of {WRITE_COUNT}", columns)
    for operation, make_body in body_makers.items():
        durations = [
            [measure_seconds(partial(write, row_count, make_body(index))) for row_count in row_counts]
            for index in range(WRITE_COUNT)
        ]
        small, large = (1000 * median(column) for column in zip(*durations, strict=True))
        print_table_row(operation, f"{small:.1f}", f"{large:.1f}", format_ratio(large / small))


def measure_sync(client: Client, row_count: int) -> None:
    """Print the time until the first prediction after a sync, and after replacing the model with the same file."""
    values = make_values(row_count)
    key_numbers = np.arange(row_count)
    client.create_model(format_csv(key_numbers, values), name="synced", key="sku", k=5)
    changed_rows = np.random.default_rng(1).choice(row_count, int(row_count * CHANGED_FRACTION), replace=False)
    updated_rows, replaced_rows = np.array_split(changed_rows, 2)
    values[updated_rows, 1] += 1
    key_numbers[replaced_rows] += row_count
    content = format_csv(key_numbers, values)
    results = []

    def sync() -> None:
        results.append(assert_success(client.post_file("/models/synced/rows/file", content, mode="sync")))
        client.predict_one("synced", values[0].tolist())

    def upload(**options: str) -> None:
        client.create_model(content, name="synced", k=5, replace=True, **options)
        client.predict_one("synced", values[0].tolist())

    title = f"Seconds until the next prediction, {row_count:,} x {FEATURE_COUNT} with {CHANGED_FRACTION:.0%} changed"
    print_table_header(title, ["Method", "Seconds", "Rows written or deleted"])
    sync_seconds = measure_seconds(sync)
    written_count = sum(results[0][name] for name in ("inserted", "updated", "deleted"))
    print_table_row("`mode=sync`", f"{sync_seconds:.2f}", f"{written_count:,}")
    for method, options in (("New upload", {"key": "sku"}), ("New upload without a key", {"ignore": "sku"})):
        print_table_row(method, f"{measure_seconds(partial(upload, **options)):.2f}", f"{row_count:,}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.keys", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="use 200,000 rows instead of 1,000,000")
    row_count = 200_000 if parser.parse_args().quick else 1_000_000
    with run_service() as server:
        measure_sync(server.client, row_count)
    with run_service() as server:
        measure_key_writes(server.client, [SMALL_ROW_COUNT, row_count])


if __name__ == "__main__":
    main()
