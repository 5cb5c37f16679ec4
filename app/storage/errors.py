"""The errors of the storage layer."""

from app.core.errors import (
    ConflictError,
    CorruptDataError,
    NotFoundError,
    PreconditionFailedError,
    StorageFullError,
    UnavailableError,
)

MAX_QUOTED_NAME_LENGTH = 200


def check_version(name: str, version: int | None, expected_version: int | None) -> None:
    """Raise PreconditionFailedError unless `expected_version` is None or equals `version` (None: no such model)."""
    if expected_version is None or version == expected_version:
        return
    state = "does not exist" if version is None else f"is at version {version}"
    raise PreconditionFailedError(
        "version_mismatch",
        f"The request expected version {expected_version}, but the model {name[:MAX_QUOTED_NAME_LENGTH]!r} {state}. "
        "Nothing was changed. Read the model again, and then retry.",
    )


def make_model_exists_error(name: str) -> ConflictError:
    return ConflictError(
        "model_exists",
        f"A model named {name!r} already exists. Choose another name, or send replace=true.",
        field="name",
        model=name,
    )


def make_unknown_model_error(name: str) -> NotFoundError:
    return NotFoundError(
        "unknown_model", f"There is no model named {name[:MAX_QUOTED_NAME_LENGTH]!r}. GET /models lists them."
    )


def make_corrupt_model_error(name: str) -> CorruptDataError:
    return CorruptDataError(
        "model_damaged",
        f"The stored model {name!r} is corrupt. Restore a backup, upload it again with replace=true, or delete it.",
    )


def make_busy_error(timeout_seconds: float) -> UnavailableError:
    return UnavailableError(
        "storage_busy", f"The database stayed locked for {timeout_seconds:g} seconds. Try again shortly."
    )


def make_storage_full_error() -> StorageFullError:
    return StorageFullError(
        "storage_full", "The database's disk or quota is full, so nothing was changed. Free some space and try again."
    )
