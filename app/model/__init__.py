"""A fitted model: encoding, transforms, search, votes and model selection. It does no I/O.

`fit_model` turns a typed table into a `FittedModel` and encoded rows. `LocalRowStore` indexes those rows.
A `Predictor` combines the two, and turns `Queries` into `PredictionBatch`es.
"""

from app.model.column_cards import ColumnCard, count_classes, describe_columns
from app.model.encoder import CategoryAdditions, FeatureEncoder, Label
from app.model.features import Examples, Features
from app.model.filters import ResolvedFilter
from app.model.fitted_model import Fit, FittedModel, Hyperparameters
from app.model.fitting import fit_indexed_model, fit_model, plan_refit
from app.model.format1 import decode_format1_model
from app.model.integrity import IntegrityError
from app.model.labeled_index import Neighbors
from app.model.prediction_batch import PredictionBatch
from app.model.prediction_warnings import WARNING_CODES, WarningFormatter
from app.model.predictor import Predictor
from app.model.queries import Queries, locate_point_error
from app.model.row_store import INDEXED_ROWS_TYPES, IndexedRows, LocalRowStore, RowStore, SearchOptions
from app.model.row_validation import (
    ErrorLocator,
    find_invalid_features,
    make_row_id_locator,
    validate_examples,
    validate_features,
    validate_k,
)
from app.model.rows import RowBatch
from app.model.selection.evaluation import cross_validate, evaluate_test_set
from app.model.selection.evaluation_types import ClassificationEvaluation, Evaluation, RegressionEvaluation
from app.model.serialization import decode_model, encode_model
from app.model.statistics import RowStatistics
from app.model.warmup import warm_up, warm_up_plain_model

__all__ = [
    "INDEXED_ROWS_TYPES",
    "WARNING_CODES",
    "CategoryAdditions",
    "ClassificationEvaluation",
    "ColumnCard",
    "ErrorLocator",
    "Evaluation",
    "Examples",
    "FeatureEncoder",
    "Features",
    "Fit",
    "FittedModel",
    "Hyperparameters",
    "IndexedRows",
    "IntegrityError",
    "Label",
    "LocalRowStore",
    "Neighbors",
    "PredictionBatch",
    "Predictor",
    "Queries",
    "RegressionEvaluation",
    "ResolvedFilter",
    "RowBatch",
    "RowStatistics",
    "RowStore",
    "SearchOptions",
    "WarningFormatter",
    "count_classes",
    "cross_validate",
    "decode_format1_model",
    "decode_model",
    "describe_columns",
    "encode_model",
    "evaluate_test_set",
    "find_invalid_features",
    "fit_indexed_model",
    "fit_model",
    "locate_point_error",
    "make_row_id_locator",
    "plan_refit",
    "validate_examples",
    "validate_features",
    "validate_k",
    "warm_up",
    "warm_up_plain_model",
]
