"""Starts kvhost, and starts it again whenever it ends, even while the engine is idle and asks nothing."""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

from kvhost_client.child import Child

_FIRST_DELAY, _LAST_DELAY = 0.05, 5.0


class Starter:
    def __init__(self, start: Callable[[int], Child], logger: logging.Logger) -> None:
        """`start` is given the number of restarts so far."""
        self._start = start
        self._logger = logger
        self._closing = threading.Event()
        self._lock = threading.Lock()
        self._replacement: Child | None = None
        self.first: Future[Child] = Future()
        self._thread = threading.Thread(target=self._run, name="kvhost", daemon=True)
        self._thread.start()

    def take_replacement(self) -> Child | None:
        with self._lock:
            child, self._replacement = self._replacement, None
        return child

    def close(self, current: Child | None) -> None:
        """End the kvhost in use, and any that was started to replace it."""
        with self._lock:
            self._closing.set()
        for child in filter(None, [current, self.take_replacement()]):
            child.close()
        self._thread.join()

    def _run(self) -> None:
        # What this thread starts must not take the CPU of the scheduler that wakes it.
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        try:
            first = self._start(0)
        except Exception as error:  # noqa: BLE001 (the caller raises it)
            self.first.set_exception(error)
            return
        self.first.set_result(first)
        child: Child | None = first
        restarts, delay = 0, _FIRST_DELAY
        while True:
            started = time.monotonic()
            if child is not None:
                child.join()
            steady = time.monotonic() - started > _LAST_DELAY
            delay = 0.0 if steady else min(max(2 * delay, _FIRST_DELAY), _LAST_DELAY)
            if self._closing.wait(delay):
                return
            restarts += 1
            child = self._replace(restarts)

    def _replace(self, restarts: int) -> Child | None:
        try:
            child = self._start(restarts)
        except OSError as error:
            self._logger.warning("kvhost could not be restarted: %s", error)
            return None
        with self._lock:
            if self._closing.is_set():
                unused: Child | None = child
            else:
                unused, self._replacement = self._replacement, child
        if unused is not None:
            unused.close()
        return child
