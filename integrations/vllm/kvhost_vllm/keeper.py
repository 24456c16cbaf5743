"""Keeps one kvhost running. The plugins below it are kvhost's to keep."""

import contextlib
import os
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from kvhost_vllm.child import Child
from kvhost_vllm.release import logger

_FIRST_DELAY, _LAST_DELAY = 0.05, 5.0


def _give_way() -> None:
    """Keep the processes that this thread starts from taking the CPU of the scheduler that wakes them."""
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class Keeper:
    def __init__(self, start: Callable[[], Child]) -> None:
        """Start the first kvhost and wait for it: an error now is one for the user to mend."""
        self._starter = ThreadPoolExecutor(1, "kvhost", _give_way)
        child = self._starter.submit(start).result()
        while not child.ready and child.failure is None:
            child.wait()
            child.receive()
        if child.failure is not None:
            child.close()
            raise RuntimeError(f"kvhost could not start: {child.failure}")
        self.child: Child | None = child
        self._start = start
        self._starting: Future[Child] | None = None
        self._started_at = time.monotonic()
        self._delay = 0.0

    def replace(self) -> None:
        """Start another in the background, in place of one that is gone or did not start."""
        if self.child is not None:
            logger.warning("Restarting kvhost, because %s", self.child.failure)
            self.child.close()
            self.child = None
        steady = time.monotonic() - self._started_at > _LAST_DELAY
        self._delay = 0.0 if steady else min(max(2 * self._delay, _FIRST_DELAY), _LAST_DELAY)
        self._started_at = time.monotonic() + self._delay
        self._starting = self._starter.submit(self._start_after, self._delay)

    def adopt(self) -> None:
        """Take over the replacement, if it has been started."""
        if self._starting is None or not self._starting.done():
            return
        starting, self._starting = self._starting, None
        try:
            self.child = starting.result()
        except OSError as error:
            logger.warning("kvhost could not be restarted: %s", error)
            self.replace()

    def close(self) -> None:
        self._starter.shutdown()
        if self._starting is not None and self._starting.exception() is None:
            self.adopt()
        if self.child is not None:
            self.child.close()
        self.child = self._starting = None

    def _start_after(self, delay: float) -> Child:
        time.sleep(delay)
        return self._start()
