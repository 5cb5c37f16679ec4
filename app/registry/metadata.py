"""Everything about a model except its rows, and its versioned stored form."""

import threading
from collections import OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import msgspec

from app.core.schema import Diagnostic
from app.model import CategoryAdditions, FittedModel, decode_format1_model, decode_model, encode_model
from app.storage import ModelRecord, Snapshot, make_corrupt_model_error

MAX_CACHED_METADATA_COUNT = 8
DECODE_ERRORS = (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class ModelMetadata:
    """A fitted model, with what is known about its upload.

    Attributes:
        source: How the uploaded file was read.
        notes: What was inferred or skipped in reading it.
        notes_quote_values: Whether `notes` may quote cells, as those of format 1 do until they are purged.
        source_digest: A digest of the file and the options, if `knn serve FILE` created the model.
        byte_count: Size of the stored form, or 0 if unknown.
    """

    fitted: FittedModel
    source: dict[str, str | bool | None]
    notes: tuple[Diagnostic, ...]
    source_digest: str = ""
    byte_count: int = 0
    notes_quote_values: bool = False

    def add_categories(self, additions: CategoryAdditions) -> ModelMetadata:
        if not additions:
            return self
        return replace(self, fitted=replace(self.fitted, encoder=self.fitted.encoder.add_categories(additions)))


class StoredNote(msgspec.Struct, frozen=True):
    code: str
    message: str


class _StoredUpload(msgspec.Struct, frozen=True, kw_only=True):
    """The keys that formats 1 and 2 share. Format 1 is a JSON object whose other keys describe the fit."""

    source: dict[str, str | bool | None]
    notes: tuple[StoredNote, ...]
    source_digest: str = msgspec.field(default="", name="origin")
    notes_quote_values: bool = True


class _StoredMetadata(_StoredUpload, frozen=True, kw_only=True):
    """Format 2, in MessagePack."""

    format: Literal[2]
    model: bytes


def to_stored_notes(notes: Iterable[Diagnostic]) -> tuple[StoredNote, ...]:
    return tuple(StoredNote(note.code, note.message) for note in notes)


def from_stored_notes(notes: Iterable[StoredNote]) -> tuple[Diagnostic, ...]:
    return tuple(Diagnostic(note.code, note.message) for note in notes)


def encode_metadata(metadata: ModelMetadata) -> bytes:
    stored = _StoredMetadata(
        format=2,
        model=encode_model(metadata.fitted),
        source=metadata.source,
        notes=to_stored_notes(metadata.notes),
        source_digest=metadata.source_digest,
        notes_quote_values=metadata.notes_quote_values,
    )
    return msgspec.msgpack.encode(stored)


def decode_metadata(content: bytes) -> ModelMetadata:
    """Decode and validate metadata of any format. Raise one of DECODE_ERRORS if it is invalid."""
    stored: _StoredUpload
    if content.startswith(b"{"):
        stored = msgspec.json.decode(content, type=_StoredUpload)
        fitted = decode_format1_model(content)
    else:
        stored = msgspec.msgpack.decode(content, type=_StoredMetadata)
        fitted = decode_model(stored.model)
    return ModelMetadata(
        fitted=fitted,
        source=stored.source,
        notes=from_stored_notes(stored.notes),
        source_digest=stored.source_digest,
        byte_count=len(content),
        notes_quote_values=stored.notes_quote_values,
    )


def encode_category_additions(additions: CategoryAdditions) -> bytes | None:
    return msgspec.msgpack.encode(additions) if additions else None


class VersionedMetadata(NamedTuple):
    record: ModelRecord
    metadata: ModelMetadata


class MetadataReader:
    """Reads metadata from snapshots. It reuses recent results, so a new category costs no pass over the others."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, VersionedMetadata] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, snapshot: Snapshot, known: VersionedMetadata | None = None) -> ModelMetadata:
        """Return the metadata of `snapshot`, starting from `known` if that is of an earlier state of the same blob."""
        record = snapshot.record
        candidates = [
            each for each in (known, self._recent.get(record.name)) if each and _precedes(each.record, record)
        ]
        if candidates:
            base_record, metadata = max(candidates, key=lambda candidate: candidate.record.version)
            if base_record.version < record.version:
                metadata = _apply_additions(metadata, snapshot, base_record.version)
        else:
            try:
                metadata = _apply_additions(decode_metadata(snapshot.read_metadata()), snapshot, 0)
            except DECODE_ERRORS:
                raise make_corrupt_model_error(record.name) from None
        with self._lock:
            self._recent[record.name] = VersionedMetadata(record, metadata)
            self._recent.move_to_end(record.name)
            if len(self._recent) > MAX_CACHED_METADATA_COUNT:
                self._recent.popitem(last=False)
        return metadata

    def evict_stale_entries(self, record_by_name: dict[str, ModelRecord]) -> None:
        with self._lock:
            for name, entry in list(self._recent.items()):
                if name not in record_by_name or not _precedes(entry.record, record_by_name[name]):
                    del self._recent[name]


def _precedes(earlier: ModelRecord, later: ModelRecord) -> bool:
    is_same_blob = earlier.uid == later.uid and earlier.metadata_revision == later.metadata_revision
    return is_same_blob and earlier.version <= later.version


def _apply_additions(metadata: ModelMetadata, snapshot: Snapshot, after_version: int) -> ModelMetadata:
    additions: CategoryAdditions = defaultdict(list)
    for content in snapshot.read_category_additions(after_version):
        for name, values in msgspec.msgpack.decode(content).items():
            additions[name] += values
    return metadata.add_categories(additions)
