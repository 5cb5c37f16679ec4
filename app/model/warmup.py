"""Compiles every kernel, or loads it from the cache, by fitting and using a small model."""

from functools import cache

import numpy as np
import pyarrow as pa

from app import search
from app.core.model_options import FitOptions, PredictOptions
from app.core.progress import ignore_progress
from app.core.schema import Column, ColumnType, Schema, Table, Task
from app.model.fitting import fit_model
from app.model.predictor import Predictor
from app.model.row_store import LocalRowStore

ROW_COUNT = 100  # enough for calibration and novelty


@cache
def warm_up() -> None:
    """Compile or load every kernel."""
    search.warm_up(include_optional=True)
    table = _make_table(["x", "y", "kind", "words"], "classification")
    _fit_and_predict(table, FitOptions(scale="embedding", class_weights="balanced"))
    warm_up_plain_model()


@cache
def warm_up_plain_model() -> None:
    """Compile or load the kernels of a plain distance on two columns, about half of all. They omit the scan."""
    options = FitOptions(metric="manhattan", scale="learned", weights="distance")
    _fit_and_predict(_make_table(["x", "y"], "classification"), options)
    _fit_and_predict(_make_table(["x", "y"], "regression"), options)


def _make_table(feature_names: list[str], task: Task) -> Table:
    numbers = np.arange(ROW_COUNT, dtype=np.float64)
    words = ["red", "blue"] * (ROW_COUNT // 2)
    features: dict[str, tuple[ColumnType, object]] = {
        "x": ("number", numbers),
        "y": ("number", numbers % 5),
        "kind": ("category", sorted(words)),
        "words": ("text", words),
    }
    columns = [Column(name, "feature", features[name][0]) for name in feature_names]
    label = Column("label", "label", "number" if task == "regression" else "category")
    data = {name: features[name][1] for name in feature_names} | {"label": numbers if task == "regression" else words}
    return Table(Schema((*columns, label), task), np.arange(ROW_COUNT), pa.table(data))


def _fit_and_predict(table: Table, fit_options: FitOptions) -> None:
    model, rows = fit_model(table, fit_options, ignore_progress)
    row_store = LocalRowStore.build(rows, model).apply_changes(None, rows.ids[:1], model)
    row_store = row_store.apply_changes(rows.take(slice(1)), rows.ids[:0], model)
    predictor = Predictor(model, row_store)
    options = PredictOptions(detail="columns", coverage=0.5)
    list(predictor.predict(predictor.encode_table(table.data[:1], options), options))
