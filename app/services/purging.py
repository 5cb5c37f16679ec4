"""Erases the values of deleted and overwritten rows from everything that is stored."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa

from app.core.errors import CorruptDataError, NotFoundError
from app.core.messages import format_value
from app.core.model_options import FitOptions
from app.core.schema import Diagnostic
from app.model import FeatureEncoder, FittedModel, RowStatistics
from app.registry import ModelMetadata, ModelRegistry, select_labeled_rows
from app.registry.metadata import encode_metadata
from app.services.idempotency import redact_stored_outcome
from app.storage import Segment
from app.tables import ColumnOptions, ReadOptions

REDACTED_VALUE = "(erased)"
# A string as `format_value` writes it. An apostrophe inside a word does not start one.
_QUOTED_STRING = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")""")
_OPTION_NAMES = (*ReadOptions.model_fields, *ColumnOptions.model_fields, *FitOptions.model_fields)


def purge_model(registry: ModelRegistry, name: str) -> None:
    """Purge all removals so far, without creating a version. If it is interrupted, the next call repeats it."""
    store = registry.store
    purged_record = store.purge_segments(name)
    store.request_checkpoint()
    with store.begin_read(name) as snapshot:
        fitted = registry.read_metadata(snapshot).fitted
        texts = _read_texts(snapshot.iterate_changes(), fitted)
    fit = fitted.fit.erase_unused_terms(_concatenate_texts(texts))
    if fitted.encoder.vocabularies:
        registry.wait_for_model(name)  # so that the write lock is not held during a first load

    with store.begin_edit(name) as transaction:
        record = transaction.record
        if record.uid != purged_record.uid or record.metadata_revision != snapshot.record.metadata_revision:
            return
        if fit is not fitted.fit and record.version > snapshot.record.version:
            # A row that was written in the meantime may use an erased term.
            new_texts = _read_texts(transaction.iterate_changes(snapshot.record.version), fitted)
            texts = [old + new for old, new in zip(texts, new_texts, strict=True)]
            fit = fitted.fit.erase_unused_terms(_concatenate_texts(texts))
        metadata = registry.read_metadata(transaction)
        purged = metadata if fit is fitted.fit else replace(metadata, fitted=replace(metadata.fitted, fit=fit))
        statistics = registry.get_model(name).rows.statistics if fitted.encoder.vocabularies else None
        purged = erase_unused_values(purged, statistics)
        transaction.finish_purge(
            max(purged_record.removal_version, record.purged_version),
            None if purged is metadata else encode_metadata(purged),
            partial(redact_stored_outcome, redact_note=_make_note_redactor(fitted.encoder, keep_classes=False)),
        )
    store.request_checkpoint()
    registry.evict_stale_models()


def purge_models(registry: ModelRegistry) -> None:
    """Purge every model that needs it, such as before a backup. A corrupt model is skipped."""
    for record in registry.store.list_models():
        if record.needs_purge:
            with suppress(CorruptDataError, NotFoundError):
                purge_model(registry, record.name)


def erase_unused_values(metadata: ModelMetadata, statistics: RowStatistics | None) -> ModelMetadata:
    """Return `metadata` without unused categories and without the values that notes quote, or itself if it has none.

    Args:
        statistics: Those of the rows. It may be None if the model has no categories.
    """
    fitted = metadata.fitted
    encoder = fitted.encoder.erase_unused_categories(statistics) if statistics else fitted.encoder
    fit_notes = tuple(map(_make_note_redactor(encoder, keep_classes=True), fitted.fit.notes))
    if encoder is fitted.encoder and fit_notes == fitted.fit.notes and not metadata.notes_quote_values:
        return metadata
    redact_note = _make_note_redactor(encoder, keep_classes=False)
    return replace(
        metadata,
        fitted=FittedModel(encoder, replace(fitted.fit, notes=fit_notes)),
        notes=tuple(map(redact_note, metadata.notes)) if metadata.notes_quote_values else metadata.notes,
        notes_quote_values=False,
    )


def _make_note_redactor(encoder: FeatureEncoder, *, keep_classes: bool) -> Callable[[Diagnostic], Diagnostic]:
    """A note does not record which row it quotes, so every quoted string is erased unless it is a known name.

    Args:
        keep_classes: Whether the classes of `encoder` count as known. Only for notes that later purges see again.
    """
    names = (*encoder.column_by_name, *_OPTION_NAMES, ".", ",", *(encoder.class_names if keep_classes else ()))
    quoted_names = set(map(format_value, names))

    def redact_match(match: re.Match[str]) -> str:
        return match[0] if match[0] in quoted_names else REDACTED_VALUE

    return lambda note: Diagnostic(note.code, _QUOTED_STRING.sub(redact_match, note.message))


def _read_texts(segments: Iterable[Segment], fitted: FittedModel) -> list[list[pa.Array]]:
    """Return the chunks of each text feature. If there is none, `segments` is not read."""
    chunks_by_name: dict[str, list[pa.Array]] = {
        column.name: [] for column in fitted.encoder.layout.get_columns("text")
    }
    for segment in segments if chunks_by_name else ():
        labeled = select_labeled_rows(segment, fitted.schema)
        for name, chunks in chunks_by_name.items() if len(labeled.ids) else ():
            # The copy releases the rest of the segment.
            chunks.append(pa.concat_arrays(labeled.data[name].cast(pa.large_string()).chunks))
    return list(chunks_by_name.values())


def _concatenate_texts(texts: list[list[pa.Array]]) -> list[pa.Array]:
    return [pa.concat_arrays(chunks) for chunks in texts]
