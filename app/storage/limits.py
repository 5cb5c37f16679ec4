"""Thresholds of the storage layer."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class StorageLimits:
    """Thresholds whose defaults suit production. Tests inject smaller ones.

    Attributes:
        lock_timeout_seconds: Timeout for acquiring a write lock or a pooled connection.
        max_segment_bytes: Size at which rows are split into segments. It bounds the cost of purging one row.
        uncompacted_segment_count: Number of newest segments that are never merged, so that a worker that is a few
            versions behind reads only those versions.
        max_wal_bytes: Size of SQLite's write-ahead log above which a checkpoint starts.
        idempotency_retention_seconds: One day, plus one hour for clock skew between replicas.
    """

    lock_timeout_seconds: float = 30.0
    max_segment_bytes: int = 16 * 2**20
    uncompacted_segment_count: int = 8
    max_wal_bytes: int = 16 * 2**20
    idempotency_retention_seconds: int = 25 * 3600
