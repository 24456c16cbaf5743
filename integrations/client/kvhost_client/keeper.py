"""Keeps one kvhost running. The plugins below it are kvhost's to keep."""

import contextlib
import functools
import logging
import os
import time
from concurrent.futures import Future, ThreadPoolExecutor

from kvhost_client.child import Child, Message
from kvhost_client.metrics import Metrics, Sink
from kvhost_client.settings import Settings

_FIRST_DELAY, _LAST_DELAY = 0.05, 5.0


def _give_way() -> None:
    """Keep the processes that this thread starts from taking the CPU of the scheduler that wakes them."""
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


class Keeper:
    def __init__(self, settings: Settings, hello: Message, sink: Sink, logger: logging.Logger) -> None:
        """Start the first kvhost and wait for it: an error now is one for the user to mend."""
        fds = [segment["fd"] for segment in hello["segments"]]
        hello = {**hello, "overrides": settings.overrides()}
        self._start = functools.partial(Child, settings.command(), fds, hello, settings.silence_timeout)
        self._starter = ThreadPoolExecutor(1, "kvhost", _give_way)
        self._starting: Future[Child] | None = None
        self._delay = 0.0
        self._metrics = Metrics(sink)
        self._logger = logger
        # What kvhost last said of itself.
        self.status: Message = {}
        # Where it keeps chunks, in a few words.
        self.connector = ""
        child = self._starter.submit(self._start).result()
        self.child: Child | None = child
        while not child.ready and child.failure is None:
            child.wait()
            self.receive()
        if child.failure is not None:
            self.close()
            raise RuntimeError(f"kvhost could not start: {child.failure}")
        self._started_at = time.monotonic()

    @property
    def ready(self) -> bool:
        return self.child is not None and self.child.ready

    def send(self, message: Message) -> bool:
        """Queue a message, and return whether there is a kvhost to take it."""
        if self.child is None or not self.child.ready:
            return False
        self.child.queue(message)
        return True

    def flush(self) -> None:
        if self.child is not None:
            self.child.flush()

    def wait(self) -> None:
        """Send what is queued, and pause briefly for news."""
        if self.child is not None:
            self.child.wait()

    def receive(self) -> list[Message]:
        """Return the reports that have come. It never blocks."""
        if self.child is None:
            self._adopt()
            return []
        reports = self.child.receive()
        for report in reports:
            self.connector = report.get("connector", self.connector)
            if "status" in report:
                self.status = report["status"]
                self._metrics.observe(self.status)
        return reports

    def replace_if_gone(self) -> bool:
        """Start another kvhost in the background if this one has ended, and with it every job that it had."""
        if self.child is None or not self.child.gone():
            return False
        self._logger.warning("Restarting kvhost, because %s", self.child.failure)
        self._metrics.restarted()
        self.child.close()
        self.child = None
        self._start_later()
        return True

    def close(self) -> None:
        self._starter.shutdown()
        if self._starting is not None and self._starting.exception() is None:
            self._adopt()
        if self.child is not None:
            self.child.close()
        self.child = self._starting = None

    def _start_later(self) -> None:
        steady = time.monotonic() - self._started_at > _LAST_DELAY
        self._delay = 0.0 if steady else min(max(2 * self._delay, _FIRST_DELAY), _LAST_DELAY)
        self._started_at = time.monotonic() + self._delay
        self._starting = self._starter.submit(self._start_after, self._delay)

    def _start_after(self, delay: float) -> Child:
        time.sleep(delay)
        return self._start()

    def _adopt(self) -> None:
        """Take over the replacement, if it has been started."""
        if self._starting is None or not self._starting.done():
            return
        starting, self._starting = self._starting, None
        try:
            self.child = starting.result()
        except OSError as error:
            self._logger.warning("kvhost could not be restarted: %s", error)
            self._start_later()
