"""The progress of running fits, which any worker or replica can read."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from app.core.progress import ProgressCallback
from app.registry import ModelRegistry
from app.services.task_leases import TaskLease

# The stored names of the tasks.
REQUESTED_FIT_TASK = "fit"
BACKGROUND_REFIT_TASK = "refit"


@dataclass(frozen=True)
class FitProgress:
    """`step` and `elapsed_seconds` are null unless a fit is `running`. A `background` fit was not requested."""

    running: bool
    step: str | None = None
    elapsed_seconds: float | None = None
    background: bool = False


def get_fit_progress(registry: ModelRegistry, name: str) -> FitProgress:
    """Return the progress of the oldest running upload or refit under `name`, which need not be a stored model."""
    for task in (REQUESTED_FIT_TASK, BACKGROUND_REFIT_TASK):
        for lease in registry.store.leases.list_active(name, task):
            elapsed_seconds = round(max(time.time() - lease.started_at, 0), 1)
            return FitProgress(True, lease.step or "Starting", elapsed_seconds, task == BACKGROUND_REFIT_TASK)
    return FitProgress(running=False)


@contextmanager
def publish_progress(lease: TaskLease, progress: ProgressCallback) -> Iterator[ProgressCallback]:
    """Yield a callback that calls `progress`, and publishes each step through `lease`."""

    def report_step(step: str) -> None:
        lease.set_step(step)
        progress(step)

    with lease.keep_alive():
        yield report_step
