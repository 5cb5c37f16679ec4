"""Upgrades the JSON document that described a model in database format 1 and archive format 1."""

import msgspec

from app.core.model_options import Metric, Scale, VoteWeighting
from app.core.stored_schema import StoredSchema
from app.model.fitted_model import FittedModel
from app.model.integrity import require
from app.model.serialization import StoredFit, StoredModel, StoredScaling, StoredVocabularies, from_stored_model


class _Encoding(msgspec.Struct):
    schema: StoredSchema
    vocabularies: StoredVocabularies


class _Profile(msgspec.Struct):
    median: list[float]
    deviation: list[float]
    range: list[float]


class _Fit(msgspec.Struct):
    """`asked` has null for `auto`. `column_weights` lists the numbers and dates, and then the categories."""

    asked: dict[str, int | str | None]
    profile: _Profile
    k: int
    metric: Metric
    scale: Scale
    weights: VoteWeighting
    column_weights: list[float]


class _Document(msgspec.Struct):
    encoding: _Encoding
    fit: _Fit


def decode_format1_model(document: bytes | memoryview) -> FittedModel:
    """Restore the model in a format 1 document, or raise ValueError. The document's other keys are ignored."""
    decoded = msgspec.json.decode(document, type=_Document)
    fit = decoded.fit
    types = [column.type for column in decoded.encoding.schema.columns if column.role == "feature"]
    require(len(types) == len(fit.column_weights), "its weights do not match its columns")
    column_order = sorted(range(len(types)), key=lambda index: types[index] == "category")
    weight_by_column = dict(zip(column_order, fit.column_weights, strict=True))
    scaling = StoredScaling(
        metric=fit.metric,
        scale=fit.scale,
        median=fit.profile.median,
        std=fit.profile.deviation,
        range=fit.profile.range,
        column_weights=[weight_by_column[index] for index in range(len(types))],
    )
    options: dict[str, object] = {name: value for name, value in fit.asked.items() if value is not None}
    stored_fit = StoredFit(options=options, k=fit.k, weighting=fit.weights, scaling=scaling)
    return from_stored_model(StoredModel(2, decoded.encoding.schema, decoded.encoding.vocabularies, stored_fit))
