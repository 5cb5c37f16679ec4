"""Leases: expiring claims on a task, shared by all workers and replicas. They also carry the task's progress."""

import time
from dataclasses import dataclass

from sqlalchemy import ColumnElement, select

from app.storage import schema
from app.storage.backends.base import Database, Execute

_table = schema.leases


@dataclass(frozen=True, kw_only=True)
class Lease:
    """A claim by `owner` on `task` for the model `model_name`.

    Attributes:
        started_at: Start of the task, in seconds since 1970.
        step: Description of the task's current step.
    """

    model_name: str
    task: str
    owner: str
    started_at: float
    step: str = ""


class LeaseTable:
    """A lease only avoids duplicate work. A task must still check the model's state when it commits."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def acquire(self, lease: Lease, duration_seconds: float) -> bool:
        """Store `lease` unless its task has an unexpired one. Return whether it was stored."""
        if self.list_active(lease.model_name, lease.task):
            return False
        with self._database.begin_write(_get_lock_key(lease)) as execute:
            if execute(select(_table.c.owner).where(_match_active(lease.model_name, lease.task))):
                return False
            _write_lease(execute, lease, duration_seconds)
        return True

    def renew(self, lease: Lease, duration_seconds: float) -> None:
        """Store `lease` beside any others, to expire after `duration_seconds`. A duration of 0 releases it."""
        with self._database.begin_write(_get_lock_key(lease)) as execute:
            _write_lease(execute, lease, duration_seconds)

    def list_active(self, model_name: str, task: str) -> list[Lease]:
        """Return the unexpired leases on a task, oldest first."""
        query = select(_table.c.owner, _table.c.started_at_ms, _table.c.step).where(_match_active(model_name, task))
        with self._database.begin_read() as execute:
            rows = execute(query.order_by(_table.c.started_at_ms))
        return [
            Lease(
                model_name=model_name,
                task=task,
                owner=owner,
                started_at=started_at_ms / 1000,
                step=schema.decode_text(step),
            )
            for owner, started_at_ms, step in rows
        ]


def _get_lock_key(lease: Lease) -> bytes:
    """Not the model's own lock, so that on PostgreSQL a long write does not block a renewal."""
    return schema.hash_text(f"leases/{lease.model_name}")


def _get_time_ms() -> int:
    return int(time.time() * 1000)


def _match_active(model_name: str, task: str) -> ColumnElement[bool]:
    is_task = (_table.c.model == schema.hash_text(model_name)) & (_table.c.task == task)
    return is_task & (_table.c.expires_at_ms > _get_time_ms())


def _write_lease(execute: Execute, lease: Lease, duration_seconds: float) -> None:
    model_hash = schema.hash_text(lease.model_name)
    now_ms = _get_time_ms()
    is_obsolete = (_table.c.owner == lease.owner) | (_table.c.expires_at_ms <= now_ms)
    execute(_table.delete().where(_table.c.model == model_hash, is_obsolete))
    if duration_seconds > 0:
        values = {
            "model": model_hash,
            "task": lease.task,
            "owner": lease.owner,
            "started_at_ms": int(lease.started_at * 1000),
            "expires_at_ms": now_ms + int(duration_seconds * 1000),
            "step": schema.encode_text(lease.step),
        }
        execute(_table.insert(), values)
