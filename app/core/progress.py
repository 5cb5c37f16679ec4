"""Progress reporting and cancellation for long-running work."""

from collections.abc import Callable

type ProgressCallback = Callable[[str], None]
"""Receives a short description of each step. It raises an exception to cancel the work."""


def ignore_progress(step: str) -> None:
    """The `ProgressCallback` for work that is neither displayed nor cancelled."""
