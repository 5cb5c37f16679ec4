"""The stored responses of writes that had an idempotency key."""

from collections.abc import Callable
from typing import Literal

import msgspec

from app.core.errors import InvalidInputError
from app.core.schema import Diagnostic
from app.registry.metadata import StoredNote, from_stored_notes, to_stored_notes
from app.services.row_changes import WriteOutcome
from app.storage import IdempotencyRecord, WriteTransaction


class _StoredOutcome(msgspec.Struct, frozen=True):
    """As JSON. Format 1 has only the first three keys."""

    ids: list[int]
    version: int
    notes: tuple[StoredNote, ...]
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    format: Literal[1, 2] = 1


def find_stored_outcome(transaction: WriteTransaction, idempotency_key: str, digest: bytes) -> WriteOutcome | None:
    """Return the outcome of the earlier request with this key, whose content must have had the same `digest`."""
    record = transaction.get_idempotency_record(idempotency_key)
    if record is None:
        return None
    if record.digest != digest:
        message = "This Idempotency-Key was already used with other rows. Use a new key for new rows."
        raise InvalidInputError("idempotency_key_reused", message)
    stored = msgspec.json.decode(record.response, type=_StoredOutcome)
    return WriteOutcome(
        version=stored.version,
        ids=stored.ids,
        inserted_count=stored.inserted,
        updated_count=stored.updated,
        deleted_count=stored.deleted,
        notes=from_stored_notes(stored.notes),
    )


def save_outcome(transaction: WriteTransaction, idempotency_key: str, digest: bytes, outcome: WriteOutcome) -> None:
    stored = _StoredOutcome(
        ids=outcome.ids,
        version=outcome.version,
        notes=to_stored_notes(outcome.notes),
        inserted=outcome.inserted_count,
        updated=outcome.updated_count,
        deleted=outcome.deleted_count,
        format=2,
    )
    record = IdempotencyRecord(digest, msgspec.json.encode(stored))
    transaction.save_idempotency_record(idempotency_key, record, quotes_values=bool(outcome.notes))


def redact_stored_outcome(response: bytes, redact_note: Callable[[Diagnostic], Diagnostic]) -> bytes:
    """Return a stored response with `redact_note` applied to its notes."""
    stored = msgspec.json.decode(response, type=_StoredOutcome)
    notes = to_stored_notes(map(redact_note, from_stored_notes(stored.notes)))
    return msgspec.json.encode(msgspec.structs.replace(stored, notes=notes))
