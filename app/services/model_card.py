"""The descriptions of a model: its summary in listings, and its card."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from app.core.model_options import HYPERPARAMETER_NAMES, FitOptions
from app.core.schema import Diagnostic, Task
from app.model import ColumnCard, FittedModel, Hyperparameters, count_classes, describe_columns
from app.registry import ModelRegistry, ModelVersion
from app.storage import ModelRecord


@dataclass(frozen=True)
class ModelSummary:
    name: str
    version: int
    rows: int
    task: Task
    label: str
    settings: Hyperparameters


@dataclass(frozen=True)
class ModelCard(ModelSummary):
    """`chosen` names the settings that were left to `auto`, and `options` has the other options that were given.

    `p` is the order of a Minkowski metric, and `geo` the latitude and longitude that are measured as a pair.
    `classes` is empty in regression. `unlabeled_rows` counts the stored rows that have no label and do not vote.
    """

    chosen: list[str]
    options: dict[str, Any]
    p: float | None
    geo: list[str] | None
    calibrated: bool
    unlabeled_rows: int
    features: list[str]
    columns: list[ColumnCard]
    classes: dict[str, int]
    source: dict[str, str | bool | None]
    notes: tuple[Diagnostic, ...]


class _StoredSettings(msgspec.Struct, frozen=True):
    k: int
    metric: str
    scale: str
    weights: str


class _StoredSummary(msgspec.Struct, frozen=True):
    """As JSON. The first release wrote no `format` key."""

    task: Task
    label: str
    settings: _StoredSettings
    format: Literal[1] = 1


def encode_summary(fitted: FittedModel) -> bytes:
    """Return the `ModelRecord.summary` of a model."""
    return msgspec.json.encode(_to_stored_summary(fitted))


def has_valid_summary(record: ModelRecord, fitted: FittedModel) -> bool:
    try:
        return msgspec.json.decode(record.summary, type=_StoredSummary) == _to_stored_summary(fitted)
    except ValueError:
        return False


def decode_summary(record: ModelRecord) -> ModelSummary:
    """Describe a model without loading it. Raise ValueError if its summary is corrupt."""
    stored = msgspec.json.decode(record.summary, type=_StoredSummary)
    settings = Hyperparameters(
        stored.settings.k, stored.settings.metric, stored.settings.scale, stored.settings.weights
    )
    return ModelSummary(record.name, record.version, record.row_count, stored.task, stored.label, settings)


def list_model_summaries(registry: ModelRegistry) -> list[ModelSummary]:
    summaries = []
    for record in registry.store.list_models():
        with suppress(ValueError):  # `knn check` reports it, and the other models must still be listed
            summaries.append(decode_summary(record))
    return summaries


def build_model_card(model: ModelVersion) -> ModelCard:
    fitted = model.fitted
    options = fitted.fit.options
    option_names = FitOptions.model_fields.keys() - HYPERPARAMETER_NAMES
    return ModelCard(
        name=model.name,
        version=model.version,
        rows=model.row_count,
        task=fitted.schema.task,
        label=fitted.schema.label.name,
        settings=fitted.fit.hyperparameters,
        chosen=options.auto_names,
        options=options.model_dump(include=option_names, exclude_defaults=True),
        p=options.p,
        geo=_get_geo_columns(fitted),
        calibrated=fitted.fit.calibrator is not None and not fitted.encoder.is_regression,
        unlabeled_rows=model.record.unlabeled_row_count,
        features=model.feature_names,
        columns=describe_columns(fitted, model.rows.statistics),
        classes=count_classes(fitted, model.rows.statistics),
        source=model.metadata.source,
        notes=model.metadata.notes + fitted.fit.notes,
    )


def _get_geo_columns(fitted: FittedModel) -> list[str] | None:
    geo = fitted.fit.scaling.geo
    if geo is None or fitted.fit.embedding is not None:
        return None
    layout = fitted.encoder.layout
    return [layout.columns[layout.column_index_by_slot[slot]].name for slot in geo.slots]


def _to_stored_summary(fitted: FittedModel) -> _StoredSummary:
    settings = fitted.fit.hyperparameters
    stored_settings = _StoredSettings(settings.k, settings.metric, settings.scale, settings.weights)
    return _StoredSummary(fitted.schema.task, fitted.schema.label.name, stored_settings)
