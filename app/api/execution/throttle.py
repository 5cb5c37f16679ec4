"""Gives small predictions priority over long jobs that hold the GIL."""

import time
from collections.abc import Callable, Iterable, Iterator

PAUSE_SECONDS = 0.001


class BatchThrottle:
    """Pauses a long job between its items whenever a small prediction has started.

    A small prediction releases the GIL about a dozen times, and would otherwise wait for it after each.
    """

    def __init__(self, sleep: Callable[[float], None] = time.sleep) -> None:
        self.small_prediction_count = 0
        self._sleep = sleep

    def throttle_iterator[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, and pause after one if `small_prediction_count` has changed."""
        last_count = self.small_prediction_count
        for item in items:
            yield item
            if last_count != self.small_prediction_count:
                last_count = self.small_prediction_count
                self._sleep(PAUSE_SECONDS)
