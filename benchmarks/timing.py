"""Interleaved timing, and the Markdown tables that report it."""

import time
from collections.abc import Callable, Iterable

_COOLDOWN_SECONDS = 0.12  # for the previous implementation's threads to stop spinning
_MIN_ROUND_SECONDS = 0.1


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall-clock duration of one call."""
    started_at = time.perf_counter()
    function()
    return time.perf_counter() - started_at


def time_interleaved(implementations: dict[str, Callable[[], object]], rounds: int = 3) -> dict[str, float]:
    """Return the shortest duration of each implementation, in seconds.

    They alternate, so that a change in the machine's load affects all. A fast one repeats within each round, so
    that it runs with warm caches.
    """
    min_seconds = dict.fromkeys(implementations, float("inf"))
    for _ in range(rounds):
        for name, function in implementations.items():
            time.sleep(_COOLDOWN_SECONDS)
            started_at = time.perf_counter()
            while time.perf_counter() - started_at < _MIN_ROUND_SECONDS:
                min_seconds[name] = min(min_seconds[name], measure_seconds(function))
    return min_seconds


def print_table_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_table_header(title: str, columns: Iterable[str]) -> None:
    """Print a heading, and the header of a Markdown table."""
    columns = list(columns)
    print(f"\n### {title}\n")
    print_table_row(*columns)
    print("|" + "---|" * len(columns))


def format_ratio(value: float) -> str:
    """Format a ratio with two decimals below 3, and with one otherwise."""
    return f"{value:.{2 if value < 3 else 1}f}x"
