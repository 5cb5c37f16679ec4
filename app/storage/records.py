"""Rows of the SQL tables as objects. `schema.py` maps their fields to stored column names."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class ModelRecord:
    """The state of one stored model.

    Attributes:
        uid: Random identifier of the upload.
        version: Incremented by each write. It never repeats under one name.
        fit_version: Version of the last upload or refit.
        metadata_revision: Incremented whenever the metadata blob is rewritten, which a purge does within a version.
        row_count: Number of rows with a label.
        unlabeled_row_count: Number of stored rows without a label.
        next_id: Id of the next appended row.
        summary: Opaque description for listings.
        fitted_row_count: `row_count` when the last fit read its rows.
        changed_row_count: Number of rows inserted, updated or deleted since then.
        removal_version: Last version that deleted or overwrote a row, or 0.
        purged_version: Values removed up to this version have been purged.
    """

    name: str
    uid: str
    version: int
    fit_version: int
    metadata_revision: int
    row_count: int
    unlabeled_row_count: int = 0
    next_id: int
    summary: bytes
    fitted_row_count: int
    changed_row_count: int = 0
    removal_version: int = 0
    purged_version: int = 0

    @property
    def fit_id(self) -> tuple[str, int]:
        """Equal for exactly those versions that share fitted parameters."""
        return self.uid, self.fit_version

    @property
    def needs_purge(self) -> bool:
        return self.removal_version > self.purged_version


@dataclass(frozen=True, kw_only=True)
class SegmentEntry:
    """The description of a stored segment.

    Attributes:
        position: Its order in the log, and the key of its blob.
        first_id: Smallest id that it writes or deletes. `last_id` is the largest.
        dead_row_count: Upper bound on the number of its rows that later segments overwrite or delete.
    """

    position: int
    version: int
    first_id: int
    last_id: int
    row_count: int
    byte_count: int
    dead_row_count: int = 0

    @property
    def id_range(self) -> range:
        return range(self.first_id, self.last_id + 1)


@dataclass(frozen=True)
class IdempotencyRecord:
    """The digest of a request that had an idempotency key, and its opaque response."""

    digest: bytes
    response: bytes
