"""Lookups, loads and stores for an engine that has no deadlines, and whose memory kvhost cannot map.

One thread talks to kvhost and makes every copy between the engine's memory and the staging rows. kvhost never
touches the former, so a call can end at its deadline whatever kvhost is doing: only its slabs stay held, until
their jobs end or the process is gone. No call fails. What did not work in time is False in its result.
"""

import contextlib
import itertools
import logging
import socket
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

from kvhost_client import staging
from kvhost_client.child import Message
from kvhost_client.keeper import Keeper
from kvhost_client.metrics import Sink
from kvhost_client.settings import Settings
from kvhost_client.staging import Span

# How many looked-up pieces have their place in a prompt remembered, for the loads and stores that follow.
_MOST_PLACES = 1 << 16
# How often deadlines are checked. An idle client wakes seldom, since each time it takes the engine's GIL.
_BUSY_MILLISECONDS = 10
_IDLE_MILLISECONDS = 250


class Value(NamedTuple):
    # With the engine's identity, it says everything that decides the bytes.
    name: str
    # Its bytes, in order. They must stay valid until the call has ended. A lookup reads only their lengths.
    spans: Sequence[Span]
    # The cache salt, if the engine tells it. It labels the value with its tenant.
    salt: str = ""


class _Piece(NamedTuple):
    # Which of its call's values it belongs to.
    value: int
    key: bytes
    length: int
    spans: list[Span]
    salt: str


@dataclass(eq=False)
class _Call:
    op: str
    deadline: float
    unsent: deque[_Piece]
    # For each value, how many of its pieces have not been found, loaded or stored.
    lacking: list[int]
    open_jobs: int = 0
    result: Future[list[bool]] = field(default_factory=Future)


@dataclass
class _Job:
    call: _Call
    pieces: list[_Piece]
    # Where each piece is staged. The first names the slab. A lookup has none.
    rows: list[int]


class Client:
    """Any thread may call it."""

    def __init__(self, settings: Settings, identity: Message, sink: Sink, logger: logging.Logger) -> None:
        """Start kvhost. `identity` is the engine's part of the hello."""
        self._staging = staging.Staging()
        try:
            self._keeper = Keeper(settings, identity | self._staging.describe(), sink, logger)
        except BaseException:
            self._staging.close()
            raise
        self._ids = itertools.count(1)
        self._calls: list[_Call] = []
        self._jobs: dict[int, _Job] = {}
        # The chain and the position of each key. Eviction needs them to take a prompt's end before its start.
        self._places: OrderedDict[bytes, tuple[int, int]] = OrderedDict()

        self._lock = threading.Lock()
        self._submitted: list[_Call] = []
        self._closed = False
        self._waker, self._woken = socket.socketpair()
        self._waker.setblocking(False)
        self._woken.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="kvhost-client", daemon=True)
        self._thread.start()

    def lookup(self, values: Sequence[Value]) -> Future[list[bool]]:
        """Say which values the connector has. They run from the head of one prompt to its tail."""
        # kvhost answers at the timeout with what it has. This deadline is for when it is silent itself.
        return self._submit("lookup", values, 2 * self._keeper.status["lookup_timeout"])

    def load(self, values: Sequence[Value]) -> Future[list[bool]]:
        """Fill values with verified bytes. One that is False may have been filled in part."""
        return self._submit("load", values, self._keeper.status["job_timeout"])

    def store(self, values: Sequence[Value]) -> Future[list[bool]]:
        return self._submit("store", values, self._keeper.status["job_timeout"])

    def is_up(self) -> bool:
        return self._keeper.ready and bool(self._keeper.status["up"])

    def close(self) -> None:
        """End the open calls, and let the connector flush."""
        with self._lock:
            if not self._closed:
                self._closed = True
                self._wake()
        self._thread.join()

    def _submit(self, op: str, values: Sequence[Value], timeout: float) -> Future[list[bool]]:
        call = _Call(op, time.monotonic() + timeout, deque(), [])
        for index, value in enumerate(values):
            pieces = staging.cut(value.spans)
            length = sum(span.length for span in value.spans)
            # Nothing is kept of an empty value, so it never hits.
            call.lacking.append(len(pieces) or 1)
            for number, spans in enumerate(pieces):
                key = f"{number} of {length} {value.name}".encode(errors="surrogatepass")
                call.unsent.append(_Piece(index, key, sum(span.length for span in spans), spans, value.salt))
        with self._lock:
            if self._closed:
                call.result.set_result([False] * len(values))
                return call.result
            self._submitted.append(call)
            self._wake()
        return call.result

    def _wake(self) -> None:
        with contextlib.suppress(BlockingIOError):  # It has been woken already.
            self._waker.send(b"!")

    def _run(self) -> None:
        try:
            while not self._closed:
                self._step()
        finally:
            with self._lock:
                self._closed = True
            for call in self._calls + self._submitted:
                self._end(call)
            self._keeper.close()
            self._staging.close()
            self._waker.close()
            self._woken.close()

    def _step(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._woken.recv(4096)
        with self._lock:
            self._calls += self._submitted
            self._submitted = []
        for report in self._keeper.receive():
            for answer in itertools.chain(report.get("lookups", ()), report.get("jobs", ())):
                self._finish(answer["id"], answer["ok"])
        if self._keeper.replace_if_gone():
            for job_id in list(self._jobs):
                self._finish(job_id, [])
        self._end_calls()
        child = self._keeper.child
        if child is None:
            time.sleep(0.005)
        elif self._send_next():
            child.flush()
        else:
            child.wait(self._woken, _BUSY_MILLISECONDS if self._calls else _IDLE_MILLISECONDS)

    def _end_calls(self) -> None:
        now = time.monotonic()
        for call in self._calls:
            if not (call.unsent or call.open_jobs) or now > call.deadline or not self._keeper.ready:
                self._end(call)
        self._calls = [call for call in self._calls if not call.result.done()]

    def _end(self, call: _Call) -> None:
        if not call.result.done():
            call.result.set_result([lacking == 0 for lacking in call.lacking])

    def _send_next(self) -> bool:
        """Send one job, if any can go. Requests wait for lookups and loads, and a short one passes a long one."""
        calls = [call for call in self._calls if call.unsent and (call.op == "lookup" or self._staging.free[call.op])]
        if not calls:
            return False
        call = min(calls, key=lambda call: (("lookup", "load", "store").index(call.op), len(call.unsent)))
        job_id = next(self._ids)
        job = self._jobs[job_id] = self._take_lookup(call, job_id) if call.op == "lookup" else self._take_slab(call)
        call.open_jobs += 1
        places = [self._places.get(piece.key, (0, piece.value)) for piece in job.pieces]
        message = {
            "op": call.op,
            "id": job_id,
            "chain": places[0][0],
            "positions": [position for _, position in places],
            "keys": [piece.key for piece in job.pieces],
            "lengths": [piece.length for piece in job.pieces],
            "salts": [piece.salt for piece in job.pieces],
            "rows": job.rows,
        }
        if call.op == "lookup":
            message["seconds"] = self._keeper.status["lookup_timeout"]
        self._keeper.send(message)
        return True

    def _take_lookup(self, call: _Call, chain: int) -> _Job:
        job = _Job(call, list(call.unsent), [])
        call.unsent.clear()
        for position, piece in enumerate(job.pieces):
            self._places[piece.key] = chain, position
            self._places.move_to_end(piece.key)
        while len(self._places) > max(_MOST_PLACES, len(job.pieces)):
            self._places.popitem(last=False)
        return job

    def _take_slab(self, call: _Call) -> _Job:
        job = _Job(call, [], [])
        row = self._staging.free[call.op].pop()
        end = row + staging.SLAB_ROWS
        while call.unsent and row + staging.rows_for(call.unsent[0].length) <= end:
            piece = call.unsent.popleft()
            if call.op == "store":
                self._staging.gather(row, piece.spans)
            job.pieces.append(piece)
            job.rows.append(row)
            row += staging.rows_for(piece.length)
        return job

    def _finish(self, job_id: int, outcomes: list[bool]) -> None:
        job = self._jobs.pop(job_id)
        call = job.call
        call.open_jobs -= 1
        # Once a call has ended, its memory is the engine's again.
        if not call.result.done():
            for index in itertools.compress(range(len(job.pieces)), outcomes):
                if call.op == "load":
                    self._staging.scatter(job.rows[index], job.pieces[index].spans)
                call.lacking[job.pieces[index].value] -= 1
        if job.rows:
            self._staging.free[call.op].append(job.rows[0])
