"""A call's deadline and cancellation."""

import threading
import time
from collections.abc import Callable

from ._errors import Cancelled


class Context:
    """Says whether the host still waits for a call.

    A cancelled call must end within `Env.cancel_grace`, or the process is killed. Call `check` between keys, and give
    a blocking client `remaining()` as its timeout.
    """

    def __init__(self, deadline: float | None = None) -> None:
        self.deadline = deadline
        """When the host stops waiting, by `time.monotonic`. None if it has set no limit, as for a reset."""
        self._cancelled = False
        self._callbacks: list[Callable[[], object]] = []
        self._lock = threading.Lock()

    @property
    def cancelled(self) -> bool:
        return self._cancelled

    def check(self) -> None:
        """Raises `Cancelled` if the call was cancelled."""
        if self._cancelled:
            raise Cancelled("the call was cancelled")

    def remaining(self) -> float | None:
        """Returns the seconds until the deadline, or None if there is none."""
        return None if self.deadline is None else max(0.0, self.deadline - time.monotonic())

    def on_cancel(self, callback: Callable[[], object]) -> None:
        """Runs callback when the call is cancelled, or now if it has been. It must not block."""
        with self._lock:
            if not self._cancelled:
                self._callbacks.append(callback)
                return
        callback()

    def cancel(self) -> None:
        """Cancels the call. The SDK does this for the host; a test may too."""
        with self._lock:
            self._cancelled = True
            callbacks = self._callbacks
            self._callbacks = []
        for callback in callbacks:
            callback()
