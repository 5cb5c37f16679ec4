"""Predictions beside the fastest peer's search: batches, other metrics and k, single queries, and index builds."""

import argparse
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pyarrow as pa
import pyarrow.csv

from benchmarks.chart import draw_speedup_chart
from benchmarks.datasets import WIDE_QUERY_COUNT, Dataset, list_datasets, make_gaussian_dataset
from benchmarks.search_baseline import compare_with_checkout
from benchmarks.search_comparison import DEFAULT_K, Measurement, SearchComparison
from benchmarks.timing import format_ratio, print_table_header, print_table_row
from tests.support.models import build_manual_predictor, make_table

MAIN_CASE = f"k = {DEFAULT_K}"
OTHER_K_VALUES = (1, 50, 600)
OTHER_CASES = [*(f"k = {k}" for k in OTHER_K_VALUES), "Manhattan", "Cosine"]


def measure_numeric_dataset(dataset: Dataset) -> Iterator[Measurement]:
    comparison = SearchComparison.from_dataset(dataset, "euclidean")
    for k in (DEFAULT_K, *OTHER_K_VALUES):
        yield comparison.measure_batch(f"k = {k}", k)
    yield comparison.measure_single_queries()
    yield comparison.measure_build()
    manhattan_queries = dataset.queries[: 2000 if dataset.rows.shape[1] <= 64 else 500]  # the peers are slow
    comparison = SearchComparison.from_dataset(replace(dataset, queries=manhattan_queries), "manhattan")
    yield comparison.measure_batch("Manhattan", DEFAULT_K)
    yield SearchComparison.from_dataset(dataset, "cosine").measure_batch("Cosine", DEFAULT_K)


def measure_mixed_table(path: Path) -> Iterator[Measurement]:
    """The service compares category codes. The peers get one-hot columns, scaled to give the same distances."""
    data = pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(autogenerate_column_names=True))
    *features, labels = data.take(np.random.default_rng(0).permutation(len(data))).columns
    numbers = [column.to_numpy() for column in features if column.type != pa.string()]
    numbers = [np.nan_to_num((values - np.nanmean(values)) / np.nanstd(values)) for values in numbers]
    categories = [column.to_numpy() for column in features if column.type == pa.string()]
    one_hot = np.hstack([values[:, None] == np.unique(values) for values in categories])
    columns = {f"x{position}": values for position, values in enumerate(numbers + categories)}
    table = make_table(columns, labels.to_numpy())
    row_columns = {name: values[WIDE_QUERY_COUNT:] for name, values in columns.items()}
    row_table = make_table(row_columns, labels.to_numpy()[WIDE_QUERY_COUNT:])
    for metric, case, one_hot_value in [("euclidean", MAIN_CASE, 0.5**0.5), ("manhattan", "Manhattan", 0.5)]:
        predictor = build_manual_predictor(row_table, metric=metric)
        queries = predictor.model.encoder.encode_features(table.data[:WIDE_QUERY_COUNT]).values
        peer_queries, peer_rows = np.split(np.column_stack([*numbers, one_hot * one_hot_value]), [WIDE_QUERY_COUNT])
        peer_dataset = Dataset(path.stem, peer_rows, np.empty(0), peer_queries)
        yield SearchComparison(peer_dataset, metric, predictor, queries).measure_batch(case, DEFAULT_K)


def print_batch_row(measurement: Measurement) -> None:
    print_table_row(
        measurement.dataset,
        measurement.shape,
        measurement.algorithm,
        f"{1 / measurement.service_seconds:,.0f}",
        measurement.peer,
        f"{1 / measurement.peer_seconds:,.0f}",
        format_ratio(measurement.speedup),
        ", ".join(measurement.inexact_libraries) or "none",
    )


def print_other_cases(measurements: list[Measurement]) -> None:
    print_table_header("Other k and metrics (* marks a fastest peer that was inexact)", ["Data", *OTHER_CASES])
    cells: dict[str, dict[str, str]] = {}
    for measurement in measurements:
        library = measurement.peer.split()[0]
        mark = "\\*" if library in measurement.inexact_libraries else ""
        cell = f"{format_ratio(measurement.speedup)} {library}{mark}"
        cells.setdefault(measurement.dataset, {})[measurement.case] = cell
    for name, cell_by_case in cells.items():
        print_table_row(name, *(cell_by_case.get(case, "") for case in OTHER_CASES))


def print_durations(measurements: list[Measurement], case: str, title: str, unit: str) -> None:
    units_per_second = {"ms": 1e3, "µs": 1e6}[unit]
    print_table_header(title, ["Data", f"Service, {unit}", "Peer", f"Peer, {unit}", "Speedup"])
    for measurement in measurements:
        if measurement.case == case:
            print_table_row(
                measurement.dataset,
                f"{measurement.service_seconds * units_per_second:,.1f}",
                measurement.peer,
                f"{measurement.peer_seconds * units_per_second:,.1f}",
                format_ratio(measurement.speedup),
            )


def run(arguments: argparse.Namespace) -> None:
    """Print the tables. `arguments` has `quick` and the options of `add_arguments`."""
    loaders = list_datasets(arguments.data)
    if arguments.quick:
        loaders = {"gaussian24": lambda: make_gaussian_dataset(1000, 24)}
    elif arguments.only:
        loaders = {name: loaders[name] for name in arguments.only}
    columns = ["Data", "Rows x columns", "Algorithm", "Predictions/s", "Fastest peer", "Its searches/s", "Speedup"]
    print_table_header(f"Batches, Euclidean, {MAIN_CASE}", [*columns, "Inexact peers"])
    measurements: list[Measurement] = []
    main_measurements = []
    for load_dataset in loaders.values():
        dataset_measurements = measure_numeric_dataset(load_dataset())
        main_measurements.append(next(dataset_measurements))
        print_batch_row(main_measurements[-1])
        if not arguments.main_only:
            measurements += dataset_measurements
    if arguments.mixed:
        main_measurement, *other_measurements = measure_mixed_table(arguments.mixed)
        print_batch_row(main_measurement)
        measurements += other_measurements
    speedups = {f"{main.dataset}, {main.shape}": main.speedup for main in main_measurements}
    print(f"\nGeometric mean over {len(speedups)} numeric sets: {format_ratio(geometric_mean(speedups.values()))}.")
    if arguments.chart:
        draw_speedup_chart(speedups, arguments.chart)
    if not arguments.main_only:
        print_other_cases(measurements)
        print_durations(measurements, "one query", "One query at a time", "µs")
        print_durations(measurements, "build", "Index build", "ms")
    if arguments.baseline:
        compare_with_checkout((load_dataset() for load_dataset in loaders.values()), arguments.baseline)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `run`, other than --quick."""
    parser.add_argument("--data", type=Path, help="a directory of .npz files, each with X and y")
    parser.add_argument("--mixed", type=Path, help="a CSV file with categories and no header, such as UCI's adult.data")
    parser.add_argument("--only", nargs="+", default=[], help="the names of the data sets to search")
    parser.add_argument("--main-only", action="store_true", help=f"time only Euclidean batches with {MAIN_CASE}")
    parser.add_argument("--chart", type=Path, help="the image file to draw the speedups in")
    parser.add_argument("--baseline", type=Path, help="another checkout, with a .venv, to compare the index with")


if __name__ == "__main__":
    main_parser = argparse.ArgumentParser(description=__doc__)
    main_parser.add_argument("--quick", action="store_true", help="use one small data set")
    add_arguments(main_parser)
    run(main_parser.parse_args())
