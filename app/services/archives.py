"""A whole model as one file, which is written and read one chunk of rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from app.core.progress import ProgressCallback
from app.model import LocalRowStore
from app.registry import ModelRegistry, ModelVersion, apply_stored_changes
from app.registry.metadata import encode_metadata
from app.services.archive_chunks import encode_chunk
from app.services.archive_frames import write_frames
from app.services.archive_reader import ArchiveReader, Manifest
from app.services.fitting import ModelContent, build_unstored_version
from app.services.model_card import ModelSummary, decode_summary, encode_summary
from app.services.models import check_name_available, evict_stale_models
from app.services.options import validate_model_name
from app.services.purging import erase_unused_values
from app.services.row_keys import format_keys
from app.services.row_queries import iterate_typed_rows
from app.storage import NO_DATA, NO_IDS, Segment, merge_segments
from app.storage.segments import split_segment
from app.tables import ReadLimits

MAX_UNLABELED_CHUNK_BYTES = 4 * 2**20


def read_model_content(registry: ModelRegistry, name: str) -> ModelContent:
    """Return the stored model with its unlabeled rows, all of one version."""
    model = registry.get_model(name)
    if not model.record.unlabeled_row_count:
        return ModelContent(model, Segment(NO_IDS, NO_DATA, NO_IDS))
    with registry.store.begin_read(name) as snapshot:
        if snapshot.record.version == model.version:
            return ModelContent(model, snapshot.read_rows(snapshot.list_unlabeled_ids()))
    # An edit came in between. The write lock prevents another.
    with registry.store.begin_edit(name) as transaction:
        return ModelContent(registry.get_model(name), transaction.read_rows(transaction.list_unlabeled_ids()))


def write_archive(content: ModelContent) -> Iterator[bytes]:
    """Yield the bytes of an archive in the current format."""
    return write_frames(_iterate_frame_contents(content))


def import_archive(
    registry: ModelRegistry,
    file: BinaryIO,
    name: str | None,
    replace: bool,
    progress: ProgressCallback,
    *,
    expected_version: int | None = None,
) -> ModelSummary:
    """Store an archive of any format, in one transaction. If `name` is None, the model keeps its own."""
    reader = ArchiveReader(file, registry.settings)
    manifest = reader.manifest
    name = validate_model_name(manifest.name if name is None else name)
    check_name_available(registry, name, replace=replace, expected_version=expected_version)

    def iterate_rows() -> Iterator[Segment]:
        for rows in reader.iterate_rows():
            progress("Storing the model")
            yield rows

    with registry.store.begin_create(
        name,
        summary=encode_summary(reader.metadata.fitted),
        row_count=manifest.row_count,
        unlabeled_row_count=manifest.unlabeled_row_count,
        next_id=manifest.next_id,
        replace=replace,
        expected_version=expected_version,
    ) as transaction:
        transaction.write_model(encode_metadata(reader.metadata), iterate_rows())
        transaction.insert_unlabeled_ids(reader.unlabeled_ids)
        if reader.keys is not None:
            transaction.insert_keys(format_keys(reader.keys), reader.ids)
    if replace:
        evict_stale_models(registry)
    return decode_summary(transaction.record)


def load_archive(path: Path, limits: ReadLimits) -> ModelVersion:
    """Validate an archive and index its labeled rows, without a store."""
    with path.open("rb") as file:
        reader = ArchiveReader(file, limits)
        stored_rows = merge_segments(list(reader.iterate_rows())[::-1])
    rows = apply_stored_changes(LocalRowStore(), stored_rows, reader.metadata.fitted)
    return build_unstored_version(reader.manifest.name, reader.metadata, rows, reader.manifest.next_id)


def _iterate_frame_contents(content: ModelContent) -> Iterator[bytes]:
    model = content.model
    unlabeled_rows = content.unlabeled_rows
    yield msgspec.msgpack.encode(Manifest(model.name, model.row_count, model.record.next_id, len(unlabeled_rows.ids)))
    metadata = model.metadata
    if model.record.removal_version:  # its purge may be pending
        metadata = erase_unused_values(metadata, model.rows.statistics)
    yield encode_metadata(metadata)
    for ids, data in iterate_typed_rows(model):
        yield encode_chunk(ids, data)
    if len(unlabeled_rows.ids):
        for chunk in split_segment(unlabeled_rows, MAX_UNLABELED_CHUNK_BYTES):
            yield encode_chunk(chunk.ids, chunk.data)
