"""The stored form of a fitted model. These structs' field names are the storage format; nothing else's are.

Archives are untrusted, so decoding validates everything that the kernels rely on, and raises ValueError otherwise.
"""

from typing import Literal

import msgspec
import numpy as np

from app.core.model_options import FitOptions, Metric, Scale, VoteWeighting
from app.core.schema import Diagnostic
from app.core.stored_schema import StoredSchema, from_stored_schema, to_stored_schema
from app.model.calibration import Calibrator, CalibratorState
from app.model.embedding import NeuralEmbedding, NeuralEmbeddingState
from app.model.encoder import FeatureEncoder, list_category_columns
from app.model.fitted_model import RANDOM_SPLIT, Fit, FittedModel, FoldWeights, Split, SplitKind
from app.model.integrity import check_encoder, check_fit, check_schema, require
from app.model.text import TextProjection, TextProjectionState
from app.model.text.serialization import decode_array, encode_array
from app.model.transforms.column_statistics import ColumnStatistics, get_slot_units
from app.model.transforms.scaling import ColumnScaling, GeoScaling
from app.model.uncertainty import ConformalPredictor, ConformalState, NoveltyDetector, NoveltyState
from app.model.vocabulary import Vocabulary

type StoredVocabularies = dict[str, list[str | None]]


class StoredScaling(msgspec.Struct, frozen=True):
    metric: Metric
    scale: Scale
    median: list[float]
    std: list[float]
    range: list[float]
    column_weights: list[float]
    p: float = 2.0
    geo_divisor_km: float | None = None
    text_projections: list[TextProjectionState] = []


class StoredFoldWeights(msgspec.Struct, frozen=True):
    column_weights: list[list[float]]
    row_ids: bytes
    row_folds: bytes


class StoredFit(msgspec.Struct, frozen=True):
    """`options` is keyed by the options' public names, which are as stable as the API."""

    options: dict[str, object]
    k: int
    weighting: VoteWeighting
    scaling: StoredScaling
    embedding: NeuralEmbeddingState | None = None
    calibrator: CalibratorState | None = None
    geo_slots: tuple[int, int] | None = None
    fold_weights: StoredFoldWeights | None = None
    splits: tuple[tuple[SplitKind, str | None], ...] = (RANDOM_SPLIT,)
    conformal: ConformalState | None = None
    novelty: NoveltyState | None = None
    notes: list[tuple[str, str]] = []


class StoredModel(msgspec.Struct, frozen=True):
    version: Literal[2]
    schema: StoredSchema
    vocabularies: StoredVocabularies
    fit: StoredFit


def encode_model(model: FittedModel) -> bytes:
    """Serialize a model, as MessagePack, in the current format."""
    vocabularies = {name: list(vocabulary.values) for name, vocabulary in model.encoder.vocabularies.items()}
    return msgspec.msgpack.encode(
        StoredModel(2, to_stored_schema(model.schema), vocabularies, _to_stored_fit(model.fit))
    )


def decode_model(content: bytes | memoryview) -> FittedModel:
    """Restore the result of `encode_model`, or raise ValueError."""
    return from_stored_model(msgspec.msgpack.decode(content, type=StoredModel))


def from_stored_model(stored: StoredModel) -> FittedModel:
    """Restore a model, or raise ValueError."""
    encoder = from_stored_encoder(stored.schema, stored.vocabularies)
    fit = _from_stored_fit(stored.fit, encoder)
    check_fit(fit, encoder)
    return FittedModel(encoder, fit)


def from_stored_encoder(stored_schema: StoredSchema, stored_vocabularies: StoredVocabularies) -> FeatureEncoder:
    schema = from_stored_schema(stored_schema)
    check_schema(schema)
    columns = list_category_columns(schema)
    require(
        stored_vocabularies.keys() == {column.name for column in columns}, "its categories do not match its columns"
    )
    vocabularies = {column.name: Vocabulary.from_values(column, stored_vocabularies[column.name]) for column in columns}
    encoder = FeatureEncoder(schema, vocabularies)
    check_encoder(encoder)
    return encoder


def _to_stored_fit(fit: Fit) -> StoredFit:
    scaling = fit.scaling
    return StoredFit(
        options=fit.options.model_dump(include=set(FitOptions.model_fields), exclude_defaults=True),
        k=fit.k,
        weighting=fit.weighting,
        scaling=StoredScaling(
            metric=scaling.metric,
            scale=scaling.scale,
            median=scaling.statistics.median.tolist(),
            std=scaling.statistics.std.tolist(),
            range=scaling.statistics.range.tolist(),
            column_weights=scaling.column_weights.tolist(),
            p=scaling.p,
            geo_divisor_km=scaling.geo.divisor_km if scaling.geo else None,
            text_projections=[projection.to_state() for projection in scaling.text_projections],
        ),
        embedding=fit.embedding.to_state() if fit.embedding else None,
        calibrator=fit.calibrator.to_state() if fit.calibrator else None,
        geo_slots=fit.geo_slots,
        fold_weights=_to_stored_fold_weights(fit.fold_weights) if fit.fold_weights else None,
        splits=fit.splits,
        conformal=fit.conformal.to_state() if fit.conformal else None,
        novelty=fit.novelty.to_state() if fit.novelty else None,
        notes=[(note.code, note.message) for note in fit.notes],
    )


def _from_stored_fit(stored: StoredFit, encoder: FeatureEncoder) -> Fit:
    geo = None
    if stored.geo_slots and stored.scaling.geo_divisor_km is not None:
        geo = GeoScaling(stored.geo_slots, stored.scaling.geo_divisor_km)
    scaling = ColumnScaling(
        layout=encoder.layout,
        statistics=ColumnStatistics(
            unit=get_slot_units(encoder),
            median=np.array(stored.scaling.median, np.float64),
            std=np.array(stored.scaling.std, np.float64),
            range=np.array(stored.scaling.range, np.float64),
        ),
        metric=stored.scaling.metric,
        scale=stored.scaling.scale,
        column_weights=np.array(stored.scaling.column_weights, np.float64),
        p=stored.scaling.p,
        geo=geo,
        text_projections=tuple(map(TextProjection.from_state, stored.scaling.text_projections)),
    )
    return Fit(
        options=FitOptions.model_validate(stored.options),
        k=stored.k,
        weighting=stored.weighting,
        scaling=scaling,
        embedding=NeuralEmbedding.from_state(stored.embedding, encoder.layout) if stored.embedding else None,
        calibrator=Calibrator.from_state(stored.calibrator) if stored.calibrator else None,
        geo_slots=stored.geo_slots,
        fold_weights=_from_stored_fold_weights(stored.fold_weights) if stored.fold_weights else None,
        splits=tuple(Split(kind, column) for kind, column in stored.splits),
        conformal=ConformalPredictor.from_state(stored.conformal) if stored.conformal else None,
        novelty=NoveltyDetector.from_state(stored.novelty, encoder.layout) if stored.novelty else None,
        notes=tuple(Diagnostic(code, message) for code, message in stored.notes),
    )


def _to_stored_fold_weights(weights: FoldWeights) -> StoredFoldWeights:
    row_folds = encode_array(weights.row_folds.astype(np.uint8))
    return StoredFoldWeights(weights.column_weights.tolist(), encode_array(weights.row_ids), row_folds)


def _from_stored_fold_weights(stored: StoredFoldWeights) -> FoldWeights:
    row_folds = np.frombuffer(stored.row_folds, np.uint8).astype(np.int64)
    row_ids = decode_array(stored.row_ids, np.int64, row_folds.shape, name="row_ids")
    return FoldWeights(np.array(stored.column_weights, np.float64), row_ids, row_folds)
