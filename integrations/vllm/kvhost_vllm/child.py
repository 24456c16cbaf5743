"""One kvhost process, and the JSON Lines that go to and from it. Only `wait` and `close` block."""

import json
import select
import socket
import subprocess
import time
from collections.abc import Sequence
from typing import Any

Message = dict[str, Any]

_PING_SECONDS = 0.5
# Until its first word, which says how long its connector may take.
_EXEC_SECONDS = 60.0


class Child:
    def __init__(self, command: Sequence[str], fds: Sequence[int], hello: Message, silence_timeout: float) -> None:
        self._socket, theirs = socket.socketpair()
        with theirs:
            # In a session of its own, Ctrl-C leaves it time to flush. It ends when the socket closes.
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), pass_fds=fds, start_new_session=True
            )
        self._socket.setblocking(False)
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._inbox, self._outbox = bytearray(), bytearray()
        self._silence_timeout = silence_timeout
        self._answer_by: float | None = time.monotonic() + _EXEC_SECONDS
        self._next_ping = 0.0
        self._stopping = False
        self.ready = False
        # Why it was given up. It may still write to the rows until it is `gone`.
        self.failure: str | None = None
        self.send(hello)

    def send(self, message: Message) -> None:
        self._outbox += json.dumps(message).encode() + b"\n"
        self._flush()

    def receive(self) -> list[Message]:
        """Return the reports that have come, and kill the process if it has stopped answering."""
        if self.failure is not None:
            return []
        # The time is read first, so that a pause of our own is never taken for its silence.
        now = time.monotonic()
        self._flush()
        reports = self._read() if self._readable.poll(0) else []
        for report in reports:
            busy = report.get("busy")
            self._answer_by = now + busy + self._silence_timeout if busy else None
            self.ready = not busy and self.failure is None
            if "error" in report:
                self._give_up(report["error"])
        if self._answer_by is not None:
            if now > self._answer_by:
                self._give_up("it stopped answering")
        elif now >= self._next_ping or self._stopping:
            self._answer_by, self._next_ping = now + self._silence_timeout, now + _PING_SECONDS
            self.send({"op": "ping"})
        return reports

    def gone(self) -> bool:
        return self.failure is not None and self._process.poll() is not None

    def wait(self) -> None:
        """Pause until there may be news."""
        if self.failure is None:
            self._readable.poll(1 if self._outbox else 20)
        else:
            self._process.wait()

    def close(self) -> None:
        """Let the connector flush, and end the process."""
        self._stopping = True
        self._socket.shutdown(socket.SHUT_WR)
        while not self.gone():
            self.wait()
            self.receive()
        self._socket.close()

    def _flush(self) -> None:
        if self._outbox and not self._stopping:
            try:
                del self._outbox[: self._socket.send(self._outbox, socket.MSG_NOSIGNAL)]
            except BlockingIOError:
                pass
            except OSError:
                self._outbox.clear()  # It has ended, and the next read finds out why.

    def _read(self) -> list[Message]:
        try:
            data = self._socket.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            self._give_up("it ended")
        *lines, self._inbox = (self._inbox + data).split(b"\n")
        try:
            return [json.loads(line) for line in lines]
        except ValueError:
            self._give_up("it wrote something other than JSON")
            return []

    def _give_up(self, why: str) -> None:
        self.ready, self.failure = False, self.failure or why
        self._process.kill()
