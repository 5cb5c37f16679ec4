"""The fit that the options alone determine. Tuning starts from it, and a manual model is it."""

import re
from dataclasses import replace

import numpy as np

from app.core.arrays import BoolArray, Float64Array, FloatMatrix
from app.core.errors import InvalidInputError
from app.core.messages import format_value, format_values
from app.core.model_options import FitOptions, Metric, Scale
from app.model.encoder import FeatureEncoder
from app.model.features import FeatureLayout, Features
from app.model.fitted_model import Fit
from app.model.text import TextProjection
from app.model.transforms.column_statistics import ColumnStatistics, compute_geo_divisor
from app.model.transforms.scaling import MAX_DEGREES, ColumnScaling, GeoScaling

GEO_NAME_PATTERNS = (
    re.compile(r"(.*?)(?:latitude|(?<![a-z])lat)(?![a-z])(.*)", re.IGNORECASE),
    re.compile(r"(.*?)(?:longitude|(?<![a-z])(?:long|lon|lng))(?![a-z])(.*)", re.IGNORECASE),
)
CONSTANT_SCREENING_ROW_COUNT = 64


def build_baseline_fit(features: Features, encoder: FeatureEncoder, options: FitOptions) -> Fit:
    """Return the given settings, with k = 1, Euclidean distance, no scaling and uniform votes for `auto` ones."""
    metric = options.requested_metric or "euclidean"
    geo_slots = _resolve_geo_slots(encoder, options) or _detect_geo_slots(features.values, encoder.layout)
    scaling = ColumnScaling(
        layout=encoder.layout,
        statistics=ColumnStatistics.fit(features.values, encoder),
        metric=metric,
        scale="none",
        column_weights=_get_column_weights(features, encoder, options, geo_slots if options.geo else None),
        p=options.p or 2.0,
        text_projections=tuple(map(TextProjection.fit, features.texts)),
    )
    fit = Fit(
        options=options,
        k=1 if options.k == "auto" else options.k,
        weighting="uniform" if options.weights == "auto" else options.weights,
        scaling=scaling,
        geo_slots=geo_slots,
    )
    scale: Scale = "none" if options.scale == "auto" else "standard" if options.scale == "embedding" else options.scale
    return replace_distance(fit, features, scale, metric, use_geo=bool(options.geo))


def replace_distance(fit: Fit, features: Features, scale: Scale, metric: Metric, *, use_geo: bool) -> Fit:
    """Return `fit` with another plain distance. `use_geo` pairs the latitude and longitude, if there are any."""
    geo = None
    if use_geo and fit.geo_slots:
        geo = GeoScaling(fit.geo_slots, compute_geo_divisor(features.values, fit.geo_slots, scale))
    return replace(fit, scaling=replace(fit.scaling, scale=scale, metric=metric, geo=geo))


def _get_column_weights(
    features: Features, encoder: FeatureEncoder, options: FitOptions, geo_slots: tuple[int, int] | None
) -> Float64Array:
    layout = encoder.layout
    weights = np.ones(len(layout.columns))
    geo_columns = layout.column_index_by_slot[list(geo_slots or ())]
    if not options.is_manual and options.requested_metric != "cosine":
        is_constant = _find_constant_columns(features.values, layout)
        is_constant[geo_columns] = is_constant[geo_columns].all()
        weights[is_constant] = is_constant.all()
    for name, weight in (options.column_weights or {}).items():
        if name not in encoder.codec_by_name:
            features_text = format_values(encoder.feature_names)
            message = f"'column_weights' names {format_value(name)}, which is not a feature: {features_text}."
            raise InvalidInputError("bad_option", message, field="column_weights", column=name)
        index = encoder.feature_names.index(name)
        weights[geo_columns if index in geo_columns else index] = weight
    if not weights.any():
        raise InvalidInputError("bad_option", "'column_weights' leaves no weight above 0.", field="column_weights")
    return weights


def _find_constant_columns(values: FloatMatrix, layout: FeatureLayout) -> BoolArray:
    """Return which columns have the same value in every row, shape (column_count,)."""
    slots = np.arange(layout.width)
    for rows in (values[:CONSTANT_SCREENING_ROW_COUNT], values):
        block = rows[:, slots]
        slots = slots[((block == block[0]) | (np.isnan(block) & np.isnan(block[0]))).all(axis=0)]
    constant_slot_counts = np.bincount(layout.column_index_by_slot[slots], minlength=len(layout.columns))
    return np.array(
        [0 < column.width == count for column, count in zip(layout.columns, constant_slot_counts, strict=True)]
    )


def _resolve_geo_slots(encoder: FeatureEncoder, options: FitOptions) -> tuple[int, int] | None:
    if not options.geo:
        return None
    if isinstance(options.geo, str) or len(set(options.geo)) != 2 or len(options.geo) != 2:
        raise InvalidInputError("bad_option", "'geo' must name two columns: LATITUDE,LONGITUDE.", field="geo")
    for name in options.geo:
        if name not in encoder.codec_by_name or encoder.column_by_name[name].type != "number":
            message = f"'geo' names {format_value(name)}, which is not a measured column of numbers."
            raise InvalidInputError("bad_option", message, field="geo", column=name)
    latitude, longitude = options.geo
    return encoder.codec_by_name[latitude].start, encoder.codec_by_name[longitude].start


def _detect_geo_slots(values: FloatMatrix, layout: FeatureLayout) -> tuple[int, int] | None:
    """Return the first pair of columns with matching names, such as store_lat and store_lon, that holds degrees."""
    latitudes: dict[tuple[str, ...], int] = {}
    longitudes: dict[tuple[str, ...], int] = {}
    for column in layout.get_columns("number"):
        for slots, pattern, max_degrees in zip((latitudes, longitudes), GEO_NAME_PATTERNS, MAX_DEGREES, strict=True):
            match = pattern.fullmatch(column.name)
            if match and not (np.abs(values[:, column.start]) > max_degrees).any():
                slots.setdefault(match.groups(), column.start)
    return next(((slot, longitudes[affixes]) for affixes, slot in latitudes.items() if affixes in longitudes), None)
