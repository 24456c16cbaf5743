"""One kvhost process, and the JSON Lines that go to and from it. Only `wait`, `join` and `close` block."""

import select
import socket
import subprocess
import time
from collections.abc import Sequence
from typing import Any

import msgspec

Message = dict[str, Any]

_PING_SECONDS = 0.5
# Until its first word, which says how long its connector may take.
_EXEC_SECONDS = 60.0

# It comes with each engine, and takes a fraction of json's time from a step.
_encode, _decode_lines = msgspec.json.Encoder().encode, msgspec.json.Decoder().decode_lines


class Child:
    def __init__(self, command: Sequence[str], fds: Sequence[int], hello: Message, silence_timeout: float) -> None:
        # One for each way: reading from a socket would wake whoever waits to read at its other end.
        (self._requests, stdin), (self._reports, stdout) = socket.socketpair(), socket.socketpair()
        with stdin, stdout:
            # In a session of its own, Ctrl-C leaves it time to flush. It ends when its input does.
            self._process = subprocess.Popen(
                command, stdin=stdin.fileno(), stdout=stdout.fileno(), pass_fds=fds, start_new_session=True
            )
        self._requests.setblocking(False)
        self._readable = select.poll()
        self._readable.register(self._reports, select.POLLIN)
        self._inbox, self._outbox = bytearray(), bytearray(_encode(hello) + b"\n")
        self._queued: list[Message] = []
        self._silence_timeout = silence_timeout
        self._answer_by: float | None = time.monotonic() + _EXEC_SECONDS
        self._next_ping = 0.0
        self.ready = False
        # Why it was given up. It may still write to the rows until it is `gone`.
        self.failure: str | None = None
        self._write()

    def queue(self, message: Message) -> None:
        self._queued.append(message)

    def flush(self) -> None:
        """Send what is queued. Waking kvhost costs more than all else here, so a step does it once."""
        now, was_full = time.monotonic(), bool(self._outbox)
        if self._answer_by is None and now >= self._next_ping:
            self._answer_by, self._next_ping = now + self._silence_timeout, now + _PING_SECONDS
            self._queued.append({"op": "ping"})
        if self._queued:
            self._outbox += _encode(self._queued) + b"\n"
            self._queued.clear()
        if self._write() and was_full:
            self._extend_patience(now)

    def receive(self) -> list[Message]:
        """Return the reports that have come, and kill the process if it has stopped answering."""
        if self.failure is not None:
            return []
        # The time is read first, so that a pause of our own is never taken for its silence.
        now = time.monotonic()
        reports = []
        if self._readable.poll(0):
            reports = self._read()
            self._extend_patience(now)
        for report in reports:
            busy = report.get("busy")
            self._answer_by = now + busy + self._silence_timeout if busy else None
            self.ready = not busy and self.failure is None
            if "error" in report:
                self.give_up(report["error"])
        if self._answer_by is not None and now > self._answer_by:
            # After a long step, room in a socket that was full is its answer.
            if self._write():
                self._extend_patience(now)
            else:
                self.give_up("it stopped answering")
        return reports

    def gone(self) -> bool:
        return self.failure is not None and self._process.poll() is not None

    def join(self) -> None:
        """Wait for the end of the process. Any thread may call it."""
        self._process.wait()

    def wait(self, wake: socket.socket | None = None, milliseconds: int = 20) -> None:
        """Send what is queued, and pause briefly: until there may be news, or `wake` can be read."""
        news = select.poll()
        if wake is not None:
            news.register(wake, select.POLLIN)
        if self.failure is None:
            self.flush()
            news.register(self._reports, select.POLLIN)
        news.poll(1 if self._outbox or self.failure else milliseconds)

    def close(self) -> None:
        """Let the connector flush, and end the process."""
        self._requests.shutdown(socket.SHUT_WR)
        while not self.gone():
            self.wait()
            self.receive()
        self._requests.close()
        self._reports.close()

    def _extend_patience(self, now: float) -> None:
        """A long message takes many steps to cross the socket, and a ping or its answer waits behind it."""
        if self._answer_by is not None:
            self._answer_by = max(self._answer_by, now + self._silence_timeout)

    def _write(self) -> bool:
        """Return whether the socket took anything."""
        if not self._outbox:
            return False
        try:
            del self._outbox[: self._requests.send(self._outbox, socket.MSG_NOSIGNAL)]
        except BlockingIOError:
            return False
        except OSError:
            self._outbox.clear()  # It is ending, and a read will find out why.
            return False
        return True

    def _read(self) -> list[Message]:
        try:
            data = self._reports.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            self.give_up("it ended")
        lines, _, self._inbox = (self._inbox + data).rpartition(b"\n")
        try:
            reports: list[Message] = _decode_lines(lines)
        except msgspec.DecodeError:
            self.give_up("it wrote something other than JSON")
            return []
        return reports

    def give_up(self, why: str) -> None:
        self.ready, self.failure = False, self.failure or why
        self._process.kill()
