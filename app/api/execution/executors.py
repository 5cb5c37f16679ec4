"""Thread pools with bounded queues, one for each kind of work, so that no kind delays another."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from app.core.errors import UnavailableError
from app.core.resources import get_cpu_count
from app.settings import Settings


class BoundedExecutor:
    """A thread pool with a slot for each running or queued request. Only the event loop changes the slots."""

    def __init__(self, name: str, *, thread_count: int, queue_size: int) -> None:
        self.name = name
        self.pool = ThreadPoolExecutor(thread_count, name)
        self.capacity = thread_count + queue_size
        self.used_slots = 0

    @contextmanager
    def reserve_slot(self, *, allow_overflow: bool = False) -> Iterator[None]:
        """Hold a slot. If none is free, raise UnavailableError, unless `allow_overflow` is set."""
        if self.used_slots >= self.capacity and not allow_overflow:
            raise UnavailableError("overloaded", f"The server's {self.name} queue is full. Retry shortly.")
        self.used_slots += 1
        try:
            yield
        finally:
            self.used_slots -= 1


class Executors:
    """The executors of one worker process."""

    def __init__(self, settings: Settings) -> None:
        cpu_count = get_cpu_count()
        self.search = BoundedExecutor("search", thread_count=cpu_count, queue_size=settings.search_queue)
        # Two threads even on one CPU, so that one long job does not block all others of its kind.
        self.batch = BoundedExecutor("batch", thread_count=2, queue_size=settings.search_queue // 4)
        self.fit = BoundedExecutor("fit", thread_count=2, queue_size=settings.fit_queue)
        # These mostly wait for the database.
        self.read = BoundedExecutor("read", thread_count=8, queue_size=4 * settings.search_queue)
        self.edit = BoundedExecutor("edit", thread_count=4, queue_size=settings.search_queue)

    def close(self) -> None:
        """Cancel the queued jobs, and wait for the running ones."""
        for executor in (self.search, self.batch, self.fit, self.read, self.edit):
            executor.pool.shutdown(cancel_futures=True)
