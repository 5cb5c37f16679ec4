"""The invariants of a fitted model. The kernels check no bounds, so a decoded model must satisfy them all."""

from dataclasses import replace

import numpy as np

from app.core.messages import format_value
from app.core.model_options import MAX_WEIGHT, SINGLE_COLUMN_OPTIONS
from app.core.scalars import format_date
from app.core.schema import Schema
from app.core.values import PLAIN_INTEGER_PATTERN
from app.model.encoder import FeatureEncoder
from app.model.fitted_model import RANDOM_SPLIT, Fit, FoldWeights
from app.model.transforms.scaling import ColumnScaling
from app.model.vocabulary import ERASED_VALUE

MAX_VECTOR_WIDTH = 1_000_000  # over all columns; checked before the layout allocates arrays of that size


class IntegrityError(ValueError):
    """Its message completes the sentence "The model is invalid: ...", and is safe to show to users."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise IntegrityError(reason)


def check_schema(schema: Schema) -> None:
    columns = schema.columns
    require(len({column.name for column in columns}) == len(columns), "two columns have one name")
    label_types = [column.type for column in columns if column.role == "label"]
    expected_type = "number" if schema.task == "regression" else "category"
    require(label_types == [expected_type], "its label does not suit its task")
    require(schema.features, "it has no features")
    require(all(column.type in ("number", "text") for column in schema.ignored), "an ignored column's type is invalid")
    has_valid_lengths = all((column.type == "vector") == (column.vector_length > 0) for column in columns)
    require(has_valid_lengths, "a vector's length is invalid")
    vector_width = sum(abs(column.vector_length) for column in columns)
    require(vector_width <= MAX_VECTOR_WIDTH, "its vectors are too long")


def check_encoder(encoder: FeatureEncoder) -> None:
    for name, vocabulary in encoder.vocabularies.items():
        require(not vocabulary.has_duplicates, f"column {format_value(name)} lists a value twice")
    if encoder.is_regression:
        return
    class_names = encoder.vocabularies[encoder.schema.label.name].values
    require(class_names, "it has no classes")
    for class_name in set(class_names) - {ERASED_VALUE}:
        is_valid = class_name and (not encoder.schema.integer_labels or PLAIN_INTEGER_PATTERN.fullmatch(class_name))
        require(is_valid, "a class has an invalid name")


def check_fit(fit: Fit, encoder: FeatureEncoder) -> None:
    options = fit.options
    require(fit.k >= 1 and options.k in ("auto", fit.k), "its k is invalid")
    require(options.find_conflict() is None, "its options conflict")
    for option in SINGLE_COLUMN_OPTIONS:
        require(getattr(options, option) in (None, *encoder.column_by_name), f"its '{option}' is not a column")
    require(options.key in (None, *encoder.ignored_index_by_name), "its 'key' is measured")
    ignored_numbers = [column.name for column in encoder.schema.ignored if column.type == "number"]
    require(options.sample_weight in (None, *ignored_numbers), "its 'sample_weight' is invalid")
    require(not (encoder.is_regression and options.class_weights is not None), "a regression has class weights")
    if fit.geo_slots:
        number_slots = {column.start for column in encoder.layout.get_columns("number")}
        require(len(set(fit.geo_slots) & number_slots) == 2, "its latitude and longitude are not columns")
    require(len(fit.vectorizers) == len(encoder.layout.get_columns("text")), "its terms do not match its columns")
    require(RANDOM_SPLIT in fit.splits and len(set(fit.splits)) == len(fit.splits) <= 3, "its splits are invalid")
    scalar_names = [
        column.name for column in encoder.schema.columns if column.role != "label" and column.type != "vector"
    ]
    for kind, name in fit.splits:
        require(name in ([None] if kind == "random" else scalar_names), f"its {kind} split has an invalid column")
    _check_scaling(fit.scaling)
    if fit.fold_weights:
        _check_fold_weights(fit.fold_weights, fit.scaling)


def _check_fold_weights(fold_weights: FoldWeights, scaling: ColumnScaling) -> None:
    row_folds = fold_weights.row_folds
    require(len(row_folds) and row_folds.max() < len(fold_weights.column_weights), "its folds are invalid")
    for column_weights in fold_weights.column_weights:
        _check_scaling(replace(scaling, column_weights=column_weights))


def _check_scaling(scaling: ColumnScaling) -> None:
    layout = scaling.layout
    statistics = scaling.statistics
    weights = scaling.column_weights
    shapes = {statistics.median.shape, statistics.std.shape, statistics.range.shape}
    require(shapes == {(layout.numeric_width,)}, "its scales do not match its columns")
    require(weights.shape == (len(layout.columns),), "its weights do not match its columns")
    require(len(scaling.text_projections) == len(layout.get_columns("text")), "its terms do not match its columns")
    spreads = np.concatenate([statistics.std, statistics.range, [scaling.geo.divisor_km] if scaling.geo else []])
    require(((spreads > 0) & np.isfinite(spreads)).all(), "a column's scale is out of range")
    require(((weights >= 0) & (weights <= MAX_WEIGHT)).all(), "a column's weight is out of range")
    require(1 <= scaling.p < np.inf, "its 'p' is out of range")
    with np.errstate(over="ignore"):
        require(scaling.distance_spec.has_finite_parameters, "a column's scale or median is out of range")
    require((np.abs(statistics.median) <= scaling.max_magnitudes).all(), "a column's median is out of range")
    try:
        for column in layout.get_columns("date"):
            format_date(float(statistics.median[column.start]))
    except OverflowError, ValueError:
        raise IntegrityError("a column's median is out of range") from None
