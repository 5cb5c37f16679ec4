"""The limits on the size of a file, and their errors."""

from typing import Literal, Protocol

from app.core.errors import LimitExceededError

MIB = 2**20

type LimitName = Literal["max_unpacked_bytes", "max_rows", "max_columns", "max_cell_bytes"]


class ReadLimits(Protocol):
    """The settings that bound reading. `Settings` implements this protocol."""

    @property
    def max_unpacked_bytes(self) -> int: ...

    @property
    def max_rows(self) -> int: ...

    @property
    def max_columns(self) -> int: ...

    @property
    def max_cell_bytes(self) -> int: ...


def check_limit(size: int, limits: ReadLimits, limit_name: LimitName, cause: str, **location: int | str) -> None:
    """Raise `too_large`, with a message that starts with `cause`, if `size` exceeds the named limit."""
    if size > getattr(limits, limit_name):
        raise make_limit_error(limits, limit_name, cause, **location)


def make_limit_error(
    limits: ReadLimits, limit_name: LimitName, cause: str, **location: int | str
) -> LimitExceededError:
    """Return the `too_large` error for the named limit, with a message that starts with `cause`."""
    unit = " bytes" if limit_name.endswith("bytes") else ""
    message = f"{cause}: the limit is {getattr(limits, limit_name):,}{unit}."
    return LimitExceededError(
        "too_large", f"{message} Reduce the input, or raise KNN_{limit_name.upper()}.", **location
    )
