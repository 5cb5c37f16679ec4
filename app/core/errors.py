"""Exception classes for the failures that the service explains. The API maps each class to an HTTP status."""

from typing import Self


class ServiceError(Exception):
    """A failure whose message names the cause, the location and the remedy.

    Args:
        code: Stable identifier for programs.
        message: Explanation for users.
        location: The location for programs: any of `line`, `column`, `point`, `row` and `field`.
    """

    def __init__(self, code: str, message: str, **location: int | str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message
        self.location = location

    def __str__(self) -> str:
        return self.message

    def with_location(self, prefix: str, **location: int | str) -> Self:
        """Return a copy whose message starts with `prefix`, and whose location includes `location`."""
        return type(self)(self.code, f"{prefix}: {self.message}", **self.location | location)


class InvalidInputError(ServiceError):
    """The input is invalid."""


class UnauthorizedError(ServiceError):
    """The API key is missing or invalid."""


class ForbiddenError(ServiceError):
    """The caller lacks permission for the operation."""


class NotFoundError(ServiceError):
    """The model or row does not exist."""


class ConflictError(ServiceError):
    """The request conflicts with the stored state."""


class PreconditionFailedError(ServiceError):
    """The stored model is not at the version that the write expected."""


class LimitExceededError(ServiceError):
    """The input exceeds a documented limit."""


class RequestTimeoutError(ServiceError):
    """The request body did not arrive before its timeout."""


class UnavailableError(ServiceError):
    """The service is overloaded, starting, or disconnected from storage or a shard. A retry may succeed."""


class ShardsNotReadyError(UnavailableError):
    """A model's shards are starting, restarting or loading their rows."""


class StorageFullError(ServiceError):
    """The write exceeded the available disk space and was rolled back."""


class CorruptDataError(ServiceError):
    """Stored data failed its checksum or cannot be decoded."""
