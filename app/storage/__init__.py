"""Models in SQL. A model is a record, opaque metadata and a log of Arrow segments; this package interprets neither."""

from app.storage.backends import open_database
from app.storage.errors import (
    check_version,
    make_corrupt_model_error,
    make_model_exists_error,
    make_unknown_model_error,
)
from app.storage.leases import Lease, LeaseTable
from app.storage.limits import StorageLimits
from app.storage.records import IdempotencyRecord, ModelRecord
from app.storage.segments import NO_DATA, NO_IDS, Segment, merge_segments
from app.storage.snapshot import Snapshot
from app.storage.store import Store
from app.storage.transactions import WriteTransaction

__all__ = [
    "NO_DATA",
    "NO_IDS",
    "IdempotencyRecord",
    "Lease",
    "LeaseTable",
    "ModelRecord",
    "Segment",
    "Snapshot",
    "StorageLimits",
    "Store",
    "WriteTransaction",
    "check_version",
    "make_corrupt_model_error",
    "make_model_exists_error",
    "make_unknown_model_error",
    "merge_segments",
    "open_database",
]
