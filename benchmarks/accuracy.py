"""Quality and fit time with no settings, beside default CatBoost and LightGBM: `python -m benchmarks.accuracy`."""

import argparse
import itertools
import time
from collections.abc import Callable, Iterable

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.model_selection import KFold

from app.core.model_options import FitOptions, PredictOptions
from app.core.parallel import THREAD_COUNT
from app.core.progress import ignore_progress
from app.core.schema import Column, Schema, Table
from app.model import Predictor
from app.model.fitting import fit_indexed_model
from app.services.prediction_objects import iterate_prediction_objects
from benchmarks.accuracy_tables import BenchmarkTable, load_large_tables, load_small_tables
from benchmarks.timing import format_ratio, print_table_header, print_table_row

FOLD_COUNT = 3
MAX_TEST_ROW_COUNT = 20_000  # per fold
MAX_QUICK_ALL_FOLDS_ROW_COUNT = 1000  # with --quick, a larger table is scored on one fold
MIN_PROBABILITY = 1e-6
SCORE_OFFSET = 0.1  # added to both scores of a ratio, so that a table with almost no errors does not decide the mean
SECONDS = "Fit, s"

type PredictFunction = Callable[[pd.DataFrame], pd.DataFrame]
"""Returns one column of probabilities per class, or in regression one column of targets."""


def fit_service(table: BenchmarkTable) -> PredictFunction:
    """Fit and index the rows, as an upload does once its file is read."""
    is_regression = table.task == "regression"
    categories = table.category_names
    columns = [Column(name, "feature", "category" if name in categories else "number") for name in table.features]
    columns.append(Column("label", "label", "number" if is_regression else "category"))
    types = [(column.name, pa.float64() if column.type == "number" else pa.string()) for column in columns]
    data = pa.Table.from_pandas(table.features.assign(label=table.labels), pa.schema(types), preserve_index=False)
    typed_table = Table(Schema(tuple(columns), table.task), np.arange(len(data)), data)
    predictor = Predictor(*fit_indexed_model(typed_table, FitOptions(), ignore_progress))

    def predict(features: pd.DataFrame) -> pd.DataFrame:
        options = PredictOptions(detail="label")
        points = features.astype(object).where(features.notna(), None).to_numpy().tolist()
        chunks = iterate_prediction_objects(predictor, predictor.encode_points([points], options), options)
        field = "label" if is_regression else "probabilities"
        return pd.DataFrame([prediction[field] for chunk in chunks for prediction in chunk])

    return predict


def fit_catboost(table: BenchmarkTable) -> PredictFunction:
    model_type = catboost.CatBoostRegressor if table.task == "regression" else catboost.CatBoostClassifier
    model = model_type(
        cat_features=table.category_names, thread_count=THREAD_COUNT, verbose=False, allow_writing_files=False
    )
    model.fit(table.features, table.labels)
    return lambda features: predict_with_peer(model, features)


def fit_lightgbm(table: BenchmarkTable) -> PredictFunction:
    model_type = lightgbm.LGBMRegressor if table.task == "regression" else lightgbm.LGBMClassifier
    dtypes = dict.fromkeys(table.category_names, "category")
    model = model_type(n_jobs=THREAD_COUNT, verbose=-1).fit(table.features.astype(dtypes), table.labels)
    return lambda features: predict_with_peer(model, features.astype(dtypes))


def predict_with_peer(model, features: pd.DataFrame) -> pd.DataFrame:
    if hasattr(model, "predict_proba"):
        return pd.DataFrame(model.predict_proba(features), columns=model.classes_)
    return pd.DataFrame(model.predict(features))


FIT_FUNCTIONS = {"knn-service": fit_service, "CatBoost": fit_catboost, "LightGBM": fit_lightgbm}


def compute_scores(
    table: BenchmarkTable, fit: Callable[[BenchmarkTable], PredictFunction], fold_count: int
) -> dict[str, float]:
    """Score the first `fold_count` folds."""
    predictions = []
    true_labels = []
    fit_seconds = []
    splits = KFold(FOLD_COUNT, shuffle=True, random_state=0).split(table.features)
    for training_rows, test_rows in itertools.islice(splits, fold_count):
        training = table._replace(features=table.features.iloc[training_rows], labels=table.labels.iloc[training_rows])
        started_at = time.perf_counter()
        predict = fit(training)
        fit_seconds.append(time.perf_counter() - started_at)
        test_rows = np.random.default_rng(0).permutation(test_rows)[:MAX_TEST_ROW_COUNT]
        predictions.append(predict(table.features.iloc[test_rows]))
        true_labels.append(table.labels.iloc[test_rows])
    predicted = pd.concat(predictions).fillna(0)
    labels = pd.concat(true_labels).to_numpy()
    if table.task == "regression":
        rmse = np.sqrt(np.mean((predicted[0].to_numpy() - labels) ** 2))
        return {"RMSE, %": 100 * rmse / table.labels.std(), SECONDS: np.mean(fit_seconds)}
    true_probabilities = (predicted.to_numpy() * (predicted.columns.to_numpy() == labels[:, None])).sum(axis=1)
    return {
        "Error, %": 100 * np.mean(predicted.idxmax(axis=1).to_numpy() != labels),
        "Log loss x 100": -100 * np.log(np.maximum(true_probabilities, MIN_PROBABILITY)).mean(),
        SECONDS: np.mean(fit_seconds),
    }


def print_comparison(title: str, tables: Iterable[BenchmarkTable], *, is_quick: bool) -> None:
    """Print a row per table, and the geometric mean ratios to each peer."""
    results = []
    for table in tables:
        fold_count = 1 if is_quick and len(table.labels) > MAX_QUICK_ALL_FOLDS_ROW_COUNT else FOLD_COUNT
        scores = pd.DataFrame({name: compute_scores(table, fit, fold_count) for name, fit in FIT_FUNCTIONS.items()})
        if not results:
            print_table_header(f"{title}: {' / '.join(FIT_FUNCTIONS)}", ["Table", "Rows x columns", *scores.index])
        cells = [
            " / ".join(f"{value:.{2 if name == SECONDS else 1}f}" for value in row) for name, row in scores.iterrows()
        ]
        print_table_row(table.name, "{:,} x {}".format(*table.features.shape), *cells)
        results.append(np.log(scores.add(SCORE_OFFSET * (scores.index != SECONDS), axis=0)))
    means = np.exp(sum(results) / len(results))
    service, *peers = FIT_FUNCTIONS
    for peer in peers:
        print_table_row(f"Ratio to {peer} (geometric mean)", "", *map(format_ratio, means[service] / means[peer]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="score tables of over 1,000 rows on one fold of three")
    parser.add_argument("--large", action="store_true", help="use tables of up to a million training rows, on one fold")
    arguments = parser.parse_args()
    load_tables = load_large_tables if arguments.large else load_small_tables
    for task in ("classification", "regression"):
        compute_scores(next(load_small_tables(task)), fit_service, fold_count=1)  # loads the kernels
        print_comparison(task.capitalize(), load_tables(task), is_quick=arguments.quick or arguments.large)


if __name__ == "__main__":
    main()
