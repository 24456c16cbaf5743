"""Lookups, loads and stores for an engine that has no deadlines: LMCache and SGLang.

One thread talks to kvhost. No call fails: what did not work in time is False in its result. When a call has ended,
its memory is the engine's again, and nothing may touch it:

- Bytes in a pool that kvhost maps are copied by kvhost. A call that is out of time cancels its jobs, and ends when
  kvhost has answered them or is gone. A request waits for a load, so a kvhost that does not answer at once is killed.
- Other bytes cross in the staging, and this thread copies them. Only their slabs wait for kvhost.
"""

import contextlib
import itertools
import logging
import socket
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from kvhost_client.calls import PIECE_BYTES, Call, Piece, Value
from kvhost_client.child import Child, Message
from kvhost_client.keeper import Keeper
from kvhost_client.metrics import Sink
from kvhost_client.pools import Pools
from kvhost_client.receipts import Receipts
from kvhost_client.settings import Settings
from kvhost_client.staging import Staging

# How many looked-up pieces have their place in a prompt remembered, for the loads and stores that follow.
_MOST_PLACES = 1 << 16
_MOST_JOB_PIECES = 64
# How often deadlines are checked. An idle client wakes seldom, since each time it takes the engine's GIL.
_BUSY_MILLISECONDS = 10
_IDLE_MILLISECONDS = 250
# How long kvhost may take over what it does without the connector: to end a lookup, or to cancel a load.
_ANSWER_SECONDS = 0.5
# Requests wait for lookups and loads.
_URGENCY = ("lookup", "load", "hint", "store")


@dataclass
class _Job:
    call: Call
    pieces: list[Piece] = field(default_factory=list)
    # Each load and store holds one, even if it stages nothing, which bounds the bytes that are under way.
    slab: int | None = None
    # The offset in the staging of each piece that crosses there, by its number.
    staged: dict[int, int] = field(default_factory=dict)

    def lends_memory(self) -> bool:
        return self.slab is not None and len(self.staged) < len(self.pieces)


class Client:
    """Any thread may call it."""

    def __init__(self, settings: Settings, hello: Message, sink: Sink, logger: logging.Logger) -> None:
        """Start kvhost. `hello` is the engine's part of it."""
        self._staging = Staging()
        try:
            self._keeper = Keeper(settings, hello | self._staging.describe(), sink, logger)
        except BaseException:
            self._staging.close()
            raise
        self._pools = Pools()
        self._receipts = Receipts()
        self._off = ""
        # The latest kvhost, how many of the pools it has mapped, and what it was told of `_off`.
        self._told: tuple[Child | None, int, str] = None, 0, ""
        self._ids = itertools.count(1)
        self._calls: list[Call] = []
        self._jobs: dict[int, _Job] = {}
        # The chain and the position of each key. Eviction needs them to take a prompt's end before its start.
        self._places: OrderedDict[bytes, tuple[int, int]] = OrderedDict()

        self._lock = threading.Lock()
        self._submitted: list[Call] = []
        self._closed = False
        self._waker, self._woken = socket.socketpair()
        self._waker.setblocking(False)
        self._woken.setblocking(False)
        self._thread = threading.Thread(target=self._run, name="kvhost-client", daemon=True)
        self._thread.start()

    def share(self, address: int) -> bool:
        """Have kvhost map the pool that an address lies in, and return whether it can. The pool must outlive this."""
        with self._lock:
            return not self._closed and self._pools.add(address)

    def lookup(self, values: Sequence[Value], tokens: int = 0) -> Future[list[bool]]:
        """Say which values the connector has. They run from the head of one prompt, and stand for so many tokens."""
        return self._submit(Call("lookup", values, tokens, self._keeper.status))

    def load(self, values: Sequence[Value], tokens: int = 0) -> Future[list[bool]]:
        """Fill values with verified bytes. One that is False may hold anything, and must not be used."""
        return self._submit(Call("load", values, tokens, self._keeper.status))

    def store(self, values: Sequence[Value]) -> Future[list[bool]]:
        return self._submit(Call("store", values, 0, self._keeper.status))

    def touch(self, values: Sequence[Value]) -> None:
        """Tell the connector that a request has used values which the engine had. They are given as to `lookup`."""
        self._submit(Call("hint", values, 0, self._keeper.status))

    def cancel(self) -> None:
        """End the open calls soon, with what they have."""
        with self._lock:
            for call in self._calls + self._submitted:
                call.expire()
            self._wake()

    def set_off(self, reason: str) -> None:
        """Say, for kvhost's status, why the engine neither loads nor stores; "" when it does again."""
        self._off = reason

    def is_up(self) -> bool:
        return self._keeper.ready and bool(self._keeper.status["up"])

    def close(self) -> None:
        """End the open calls, and let the connector flush."""
        with self._lock:
            self._wake()
            self._closed = True
        self._thread.join()

    def _submit(self, call: Call) -> Future[list[bool]]:
        with self._lock:
            if self._closed:
                call.end()
            else:
                self._submitted.append(call)
                self._wake()
        return call.result

    def _wake(self) -> None:
        if not self._closed:
            with contextlib.suppress(BlockingIOError):  # It has been woken already.
                self._waker.send(b"!")

    def _run(self) -> None:
        try:
            while not self._closed:
                self._step()
        finally:
            with self._lock:
                self._closed = True
            # Until it is gone, kvhost may touch the calls' memory.
            self._keeper.close()
            for call in self._calls + self._submitted:
                call.end()
            self._pools.close()
            self._staging.close()
            self._waker.close()
            self._woken.close()

    def _step(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._woken.recv(4096)
        with self._lock:
            self._calls += self._submitted
            self._submitted = []
        # The time is read first, so that a pause of our own is never taken for kvhost's.
        now = time.monotonic()
        for report in self._keeper.receive():
            for answer in itertools.chain(report.get("lookups", ()), report.get("jobs", ())):
                self._finish(answer["id"], answer["ok"])
        if self._keeper.replace_if_gone():
            for job_id in list(self._jobs):
                self._finish(job_id, [])
        self._end_calls(now)
        child = self._keeper.child
        if child is None:
            time.sleep(0.005)
            return
        self._bring_up_to_date()
        if self._send_jobs():
            child.flush()
        else:
            child.wait(self._woken, _BUSY_MILLISECONDS if self._calls else _IDLE_MILLISECONDS)

    def _end_calls(self, now: float) -> None:
        jobs: dict[Call, dict[int, _Job]] = {call: {} for call in self._calls}
        for job_id, job in self._jobs.items():
            jobs.get(job.call, {})[job_id] = job
        for call, own in jobs.items():
            # kvhost ends a lookup itself, with the answers that it has.
            overdue = now > call.deadline + (_ANSWER_SECONDS if call.op == "lookup" else 0)
            if call.stopped_at is None and (overdue or not self._keeper.ready):
                call.stopped_at = time.monotonic()
                call.unsent.clear()
                for job_id in own if call.op != "lookup" else ():
                    self._keeper.send({"op": "cancel", "id": job_id})
            if call.stopped_at is None:
                if not call.unsent and not own:
                    call.end()
            elif not any(job.lends_memory() for job in own.values()):
                call.end()
            elif call.op == "load" and now > call.stopped_at + _ANSWER_SECONDS and self._keeper.child:
                self._keeper.child.give_up("it did not let go of the engine's memory")
        for receipt in self._receipts.follow(self._calls):
            self._keeper.send(receipt)
        self._calls = [call for call in self._calls if not call.result.done()]

    def _bring_up_to_date(self) -> None:
        """A pool is shared before any call names it, so kvhost maps it before it hears of that call."""
        child, count, off = self._told
        if child is not self._keeper.child:
            child, count, off = self._keeper.child, 0, ""
        count += sum(self._keeper.send(request) for request in self._pools.requests(count))
        if (reason := self._off) != off and self._keeper.send({"op": "off", "reason": reason}):
            off = reason
        self._told = child, count, off

    def _send_jobs(self) -> bool:
        """Queue the jobs that can go, and return whether any could. A short call passes a long one."""
        sent = False
        for call in sorted(self._calls, key=lambda call: (_URGENCY.index(call.op), len(call.unsent))):
            while call.unsent and (call.op not in self._staging.free or self._staging.free[call.op]):
                job, sent = self._send(call), True
                if job.staged and call.op == "store":
                    return True  # kvhost can work on this one while the next is copied.
        return sent

    def _send(self, call: Call) -> _Job:
        job_id, job = next(self._ids), _Job(call)
        if call.op != "hint":  # It gets no answer.
            self._jobs[job_id] = job
        own = self._take_slab(job) if call.op in self._staging.free else self._take_prompt(job, job_id)
        places = [self._places.get(piece.key, (0, piece.value)) for piece in job.pieces]
        common = {
            "op": call.op,
            "id": job_id,
            "chain": places[0][0],
            "positions": [position for _, position in places],
            "keys": [piece.key for piece in job.pieces],
            "lengths": [piece.length for piece in job.pieces],
            "salts": [piece.salt for piece in job.pieces],
        }
        self._keeper.send(common | own)
        return job

    def _take_prompt(self, job: _Job, chain: int) -> Message:
        job.pieces = job.call.pieces
        job.call.unsent.clear()
        for position, piece in enumerate(job.pieces):
            self._places[piece.key] = chain, position
            self._places.move_to_end(piece.key)
        while len(self._places) > max(_MOST_PLACES, len(job.pieces)):
            self._places.popitem(last=False)
        return {"seconds": max(job.call.deadline - time.monotonic(), 0.001)}

    def _take_slab(self, job: _Job) -> Message:
        unsent = job.call.unsent
        job.slab = offset = self._staging.free[job.call.op].pop()
        spans = []
        while unsent and len(job.pieces) < _MOST_JOB_PIECES and offset + unsent[0].length <= job.slab + PIECE_BYTES:
            piece = unsent.popleft()
            located = self._pools.locate(piece.spans)
            if located is None:
                located = [(0, offset, piece.length)]
                job.staged[piece.number] = offset
                if job.call.op == "store":
                    self._staging.gather(offset, piece.spans)
            job.pieces.append(piece)
            spans.append(located)
            offset += piece.length
        return {"spans": spans}

    def _finish(self, job_id: int, outcomes: list[bool]) -> None:
        job = self._jobs.pop(job_id)
        if not job.call.result.done():
            for piece in itertools.compress(job.pieces, outcomes):
                if job.call.op == "load" and piece.number in job.staged:
                    self._staging.scatter(job.staged[piece.number], piece.spans)
                job.call.note(piece)
        if job.slab is not None:
            self._staging.free[job.call.op].append(job.slab)
