"""Creates, verifies and deletes whole models."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

import numpy as np

from app.core.errors import ConflictError, CorruptDataError, NotFoundError, UnavailableError
from app.core.messages import format_value
from app.core.progress import ProgressCallback
from app.registry import (
    MetadataReader,
    ModelRegistry,
    ModelVersion,
    find_unlabeled_ids,
    release_memory,
    select_labeled_rows,
)
from app.registry.metadata import encode_metadata
from app.services.fit_progress import REQUESTED_FIT_TASK, publish_progress
from app.services.fitting import read_and_fit
from app.services.model_card import encode_summary, has_valid_summary
from app.services.options import UploadOptions
from app.services.row_keys import format_keys
from app.services.task_leases import TaskLease
from app.storage import ModelRecord, Snapshot, check_version, make_model_exists_error


def create_model(
    registry: ModelRegistry,
    file: BinaryIO,
    name: str,
    options: UploadOptions,
    progress: ProgressCallback,
    source_digest: str = "",
    *,
    expected_version: int | None = None,
) -> ModelVersion:
    """Read a table, fit a model and store both, in one transaction at the end.

    Args:
        source_digest: See `ModelMetadata`.
        expected_version: The version that the model being replaced must have.
    """
    check_name_available(registry, name, replace=options.replace, expected_version=expected_version)
    with publish_progress(TaskLease(registry, name, REQUESTED_FIT_TASK), progress) as report_step:
        model, rows = read_and_fit(file, name, options, registry.settings, report_step)
        release_memory()
        report_step("Storing the model")
        metadata = replace(model.metadata, source_digest=source_digest)
        encoded_metadata = encode_metadata(metadata)
        unlabeled_ids = find_unlabeled_ids(rows, model.fitted.schema)
        with registry.store.begin_create(
            name,
            summary=encode_summary(model.fitted),
            row_count=model.row_count,
            unlabeled_row_count=len(unlabeled_ids),
            next_id=model.record.next_id,
            replace=options.replace,
            expected_version=expected_version,
        ) as transaction:
            transaction.write_model(encoded_metadata, [rows])
            transaction.insert_unlabeled_ids(unlabeled_ids)
            if key_name := model.fitted.fit.options.key:
                transaction.insert_keys(format_keys(rows.data[key_name]), rows.ids)
    if options.replace:
        evict_stale_models(registry)
    model = ModelVersion(transaction.record, replace(metadata, byte_count=len(encoded_metadata)), model.rows)
    registry.register_model(model)
    return model


def check_name_available(registry: ModelRegistry, name: str, *, replace: bool, expected_version: int | None) -> None:
    """Raise, before any long work, the errors that `Store.begin_create` would raise now."""
    version = registry.store.get_version(name)
    check_version(name, version, expected_version)
    if version is not None and not replace:
        raise make_model_exists_error(name)


def check_model_not_replaced(current: ModelRecord, previous: ModelRecord) -> None:
    if current.uid != previous.uid:
        message = f"The model {format_value(current.name)} was replaced during the request. Check it, and try again."
        raise ConflictError("model_replaced", message)


def delete_model(registry: ModelRegistry, name: str, *, expected_version: int | None = None) -> None:
    registry.store.delete_model(name, expected_version=expected_version)
    evict_stale_models(registry)


def evict_stale_models(registry: ModelRegistry) -> None:
    """Release a removed model at once. A failure is ignored, since the write is committed and maintenance retries."""
    with suppress(UnavailableError):
        registry.evict_stale_models()


def verify_models(registry: ModelRegistry) -> Iterator[tuple[str, str | None]]:
    """Read every model in full. Yield each name with a description of its corruption, or None."""
    for record in registry.store.list_models():
        try:
            with registry.store.begin_read(record.name) as snapshot:
                corruption = _find_corruption(snapshot)
            yield record.name, corruption
        except CorruptDataError as error:
            yield record.name, error.message
        except NotFoundError:
            continue  # deleted since the listing


def _find_corruption(snapshot: Snapshot) -> str | None:
    record = snapshot.record
    fitted = MetadataReader().read(snapshot).fitted
    if not has_valid_summary(record, fitted):
        return "Its entry in the list of models is corrupt. A refit writes it again."
    key_name = fitted.fit.options.key
    row_count = 0
    for segment in snapshot.iterate_changes():
        labeled = select_labeled_rows(segment, fitted.schema)
        row_count += len(labeled.ids)
        if len(labeled.ids) and fitted.encoder.find_new_categories(labeled.data):
            return "Its rows have a category that it does not list. A refit lists them again."
        has_keys = key_name is not None and len(segment.ids)
        if has_keys and not np.array_equal(snapshot.resolve_keys(format_keys(segment.data[key_name])), segment.ids):
            return "Its keys do not match its rows. Download its archive, and import that with replace=true."
    if row_count != record.row_count:
        return f"It should have {record.row_count:,} rows, but has {row_count:,}."
    return None
