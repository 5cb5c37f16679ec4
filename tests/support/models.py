"""Builds models and predicts with them in this process, with no server and no file parsing."""

import numpy as np
import pyarrow as pa

from app.core.model_options import FitOptions, PredictOptions
from app.core.progress import ignore_progress
from app.core.schema import Column, Schema, Table
from app.model import LocalRowStore, Predictor, fit_model
from app.services.prediction_objects import iterate_prediction_objects

BASELINE_SETTINGS = {"metric": "euclidean", "scale": "none", "weights": "uniform"}


def make_table(columns, labels, *, task="classification", ignored=(), types=None):
    """Return a typed table. `columns` is a matrix, or a dict of numbers, strings (categories) or matrices (vectors)."""
    if not isinstance(columns, dict):
        matrix = np.array(columns, float).reshape(len(labels), -1)
        columns = {f"x{index}": values for index, values in enumerate(matrix.T)}
    schema_columns = []
    arrays = {}
    for name, values in columns.items():
        role = "ignored" if name in ignored else "feature"
        if np.ndim(values) == 2:
            length = np.shape(values)[1]
            arrays[name] = pa.FixedSizeListArray.from_arrays(pa.array(np.ravel(values)), length)
            schema_columns.append(Column(name, role, "vector", vector_length=length))
            continue
        array = pa.array(values, from_pandas=True)
        is_string = array.type == pa.string()
        arrays[name] = array if is_string else array.cast(pa.float64())
        default_type = "number" if not is_string else "text" if role == "ignored" else "category"
        schema_columns.append(Column(name, role, (types or {}).get(name, default_type)))
    is_regression = task == "regression"
    label_array = pa.array(labels)
    arrays["label"] = label_array.cast(pa.float64() if is_regression else pa.string())
    schema_columns.append(Column("label", "label", "number" if is_regression else "category"))
    integer_labels = not is_regression and pa.types.is_integer(label_array.type)
    return Table(Schema(tuple(schema_columns), task, integer_labels), np.arange(len(labels)), pa.table(arrays))


def fit_table(table, **options):
    """Return the fitted model and its encoded rows. Settings that are not given are `auto`."""
    return fit_model(table, FitOptions(**options), ignore_progress)


def build_predictor(table, **options):
    model, rows = fit_table(table, **options)
    return Predictor(model, LocalRowStore.build(rows, model))


def build_manual_predictor(table, **options):
    return build_predictor(table, **{"k": 1} | BASELINE_SETTINGS | options)


def predict(predictor, points, **options):
    """Return the JSON object of each point's prediction."""
    predict_options = PredictOptions(**options)
    queries = predictor.encode_points([points.tolist() if isinstance(points, np.ndarray) else points], predict_options)
    return [
        prediction for chunk in iterate_prediction_objects(predictor, queries, predict_options) for prediction in chunk
    ]


def predict_one(predictor, point, **options):
    (prediction,) = predict(predictor, [point], **options)
    return prediction


def get_neighbor_values(prediction, field):
    return [neighbor[field] for neighbor in prediction["neighbors"]]


def get_warning_codes(prediction):
    return {warning.code for warning in prediction["warnings"]}
