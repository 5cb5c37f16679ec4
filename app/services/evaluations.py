"""A model's quality: cross-validated once per version, or measured on a held-out file."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import BinaryIO

import msgspec

from app.core.arrays import sample_indices
from app.core.errors import StorageFullError, UnavailableError
from app.core.progress import ProgressCallback, ignore_progress
from app.model import Evaluation, cross_validate, evaluate_test_set
from app.registry import ModelRegistry, ModelVersion
from app.services.files import make_line_locator
from app.services.refits import get_max_sample_size
from app.tables import ReadLimits, ReadOptions, read_labeled_rows

# Starts each stored evaluation. Change it with the fields of `Evaluation`, so that older ones are recomputed.
FORMAT_PREFIX = b"evaluation 2\n"


@dataclass(frozen=True)
class StoredEvaluation:
    """The JSON of the `Evaluation` of one version."""

    version: int
    content: bytes


def get_cached_evaluation(registry: ModelRegistry, name: str) -> StoredEvaluation | None:
    """Return the evaluation of the current version, if any worker has computed it."""
    _, version = registry.resolve_version(name)
    content = registry.store.get_evaluation(name, version)
    if content is None or not content.startswith(FORMAT_PREFIX):
        return None
    return StoredEvaluation(version, content.removeprefix(FORMAT_PREFIX))


def get_or_compute_evaluation(registry: ModelRegistry, name: str) -> StoredEvaluation:
    """It cannot be cancelled, so that a client with a short timeout gets the result on a retry."""
    if stored := get_cached_evaluation(registry, name):
        return stored
    model = registry.wait_for_model(name)
    max_row_count = get_max_sample_size(registry, model.record, model.fitted.schema)
    content = msgspec.json.encode(compute_evaluation(model, max_row_count=max_row_count))
    with suppress(StorageFullError, UnavailableError):  # it can be recomputed
        registry.store.save_evaluation(model.record, FORMAT_PREFIX + content)
    return StoredEvaluation(model.version, content)


def compute_evaluation(
    model: ModelVersion, progress: ProgressCallback = ignore_progress, *, max_row_count: int | None = None
) -> Evaluation:
    """Cross-validate on the model's rows, or on a seeded sample of `max_row_count` of them."""
    positions = sample_indices(model.row_count, max_row_count or model.row_count, seed=0)
    evaluation = cross_validate(model.fitted, model.rows.get_rows(model.rows.get_ids_by_position(positions)), progress)
    if len(positions) == model.row_count:
        return evaluation
    scope = f"using only a random {len(positions):,} of the model's {model.row_count:,} rows"
    return replace(evaluation, method=f"{evaluation.method}, {scope}")


def evaluate_file(
    model: ModelVersion, file: BinaryIO, read_options: ReadOptions, limits: ReadLimits, progress: ProgressCallback
) -> Evaluation:
    """Score the labeled rows of a held-out file."""
    schema = model.fitted.schema
    # Nothing is stored, so an ignored column may hold anything.
    columns = tuple(replace(column, type="text") if column.role == "ignored" else column for column in schema.columns)
    rows = read_labeled_rows(file, replace(schema, columns=columns), read_options, limits, progress=progress)
    return evaluate_test_set(model.predictor, rows.data, make_line_locator(rows.line_numbers), progress)
