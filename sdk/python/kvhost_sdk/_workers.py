"""A pool of threads."""

import threading
import time
from collections import deque
from collections.abc import Callable

Task = Callable[[], None]

_IDLE_SECONDS = 60


class Workers:
    """Runs tasks on at most `limit` threads, urgent ones first.

    Unlike those of a ThreadPoolExecutor the threads are daemons, so one that hangs in a client does not hold up the
    exit. They start when needed and end when idle, so a pool needs no closing.
    """

    def __init__(self, limit: int) -> None:
        self.limit = max(limit, 1)
        self._changed = threading.Condition()
        self._urgent: deque[Task] = deque()
        self._normal: deque[Task] = deque()
        self._threads = 0
        self._busy = 0
        self._last_start = time.monotonic()

    def submit(self, task: Task, urgent: bool = False) -> None:
        """Queues a task, which must not raise."""
        with self._changed:
            (self._urgent if urgent else self._normal).append(task)
            wanted = self._busy + len(self._urgent) + len(self._normal)
            if self._threads < min(wanted, self.limit):
                self._threads += 1
                threading.Thread(target=self._work, daemon=True).start()
            self._changed.notify()

    def stalled_for(self) -> float:
        """Returns for how long every thread has been busy with the same task."""
        with self._changed:
            return time.monotonic() - self._last_start if self._busy == self.limit else 0.0

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._changed.wait_for(lambda: self._urgent or self._normal, _IDLE_SECONDS):
                    self._threads -= 1
                    return
                task = (self._urgent or self._normal).popleft()
                self._busy += 1
                self._last_start = time.monotonic()
            task()
            with self._changed:
                self._busy -= 1
