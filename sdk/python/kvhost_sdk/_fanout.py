"""Spreads the keys of a call over a pool of threads."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ._connector import Outcome
from ._context import Context
from ._errors import Fatal, Unavailable
from ._logs import log_once
from ._workers import Workers

# How long requests may hold every thread. Their calls have ended, so the host cannot see that they hang, and only a
# new process gets the threads back.
HUNG_SECONDS = 60.0


class FanOut:
    """One call's requests, one for each key, first keys first.

    A thread makes one request and then goes to the back of the pool's queue. So calls take turns, and a short one
    does not wait for a long one to finish. The call may end before its requests do.
    """

    def __init__(self, workers: Workers, keys: int, unanswered: Outcome) -> None:
        self._workers = workers
        self._outcomes = [unanswered] * keys
        self._errors: list[BaseException] = []
        self._started = 0
        self._succeeded = 0
        self._over = threading.Event()
        self._lock = threading.Lock()

    @contextmanager
    def slots(self) -> Iterator[None]:
        """Hold this to touch a slot, for a copy and never for I/O. The call cannot end meanwhile."""
        with self._lock:
            if self._over.is_set():
                raise Unavailable("the call has ended, and its slots are the host's again")
            yield

    def run(
        self, ctx: Context, request: Callable[[int], Outcome], timeout: float | None = None, need_all: bool = False
    ) -> list[Outcome]:
        """Returns the outcomes. It raises the first error if no request succeeded, or with need_all if any did not."""
        keys = len(self._outcomes)
        if keys == 0:
            return []
        ctx.on_cancel(self._over.set)
        for _ in range(min(keys, self._workers.limit)):
            self._workers.submit(lambda: self._ask(request))
        self._over.wait(timeout)
        with self._lock:
            self._over.set()

        if self._workers.stalled_for() >= HUNG_SECONDS:
            raise Fatal(f"all {self._workers.limit} requests to the store have hung for {HUNG_SECONDS:g} s")
        for error in self._errors:
            if _is_fatal(error):
                raise error
        if self._succeeded < (keys if need_all else 1):
            raise self._errors[0] if self._errors else Unavailable("the store had not answered")
        if self._errors and not ctx.cancelled:
            log_once("some keys of a call failed", self._errors[0])
        return self._outcomes

    def _more_to_start(self) -> bool:
        # After a whole round of failures, the store is down.
        return self._started < len(self._outcomes) and len(self._errors) < self._workers.limit

    def _ask(self, request: Callable[[int], Outcome]) -> None:
        with self._lock:
            if self._over.is_set() or not self._more_to_start():
                return
            index = self._started
            self._started += 1
        answer: Outcome | BaseException
        try:
            answer = request(index)
        except BaseException as error:  # noqa: BLE001 - The call's own thread raises it.
            answer = error
        if self._record(index, answer):
            self._workers.submit(lambda: self._ask(request))

    def _record(self, index: int, answer: Outcome | BaseException) -> bool:
        """Returns whether there are more requests to make."""
        with self._lock:
            if self._over.is_set():
                return False
            if isinstance(answer, BaseException):
                self._errors.append(answer)
            else:
                self._outcomes[index] = answer
                self._succeeded += 1
            all_answered = self._succeeded + len(self._errors) == self._started and not self._more_to_start()
            if all_answered or _is_fatal(answer):
                self._over.set()
            return self._more_to_start()


def _is_fatal(answer: Outcome | BaseException) -> bool:
    return isinstance(answer, Fatal) or not isinstance(answer, Outcome | Exception)
