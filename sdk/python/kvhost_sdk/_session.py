"""One open connector and its stream."""

import queue
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import grpc

from . import _connector_pb2 as pb
from ._connector import Connector, Env, overrides
from ._context import Context
from ._dispatch import Dispatcher, encode_error, is_fatal
from ._errors import Cancelled
from ._workers import Workers

# Past this size another message is started, to stay well under gRPC's limit.
_MESSAGE_BYTES = 1 << 20
_LEAST_CONTROL_THREADS = 4

# What is still to be sent. None marks the end.
Outbox = queue.SimpleQueue[pb.Reply | pb.Notice | None]


@dataclass(slots=True)
class _OpenCall:
    call: pb.Call
    ordered: bool
    arrived: float = field(default_factory=time.monotonic)
    ctx: Context = field(default_factory=Context)
    # Whoever takes this sends the reply: a worker, or a cancellation that comes first.
    claim: threading.Lock = field(default_factory=threading.Lock)


class Session:
    """One thread reads the stream, pools of workers run the calls, and gRPC's thread sends the replies."""

    def __init__(self, connector: Connector, env: Env, outbox: Outbox) -> None:
        self._connector = connector
        self._env = env
        self._dispatcher = Dispatcher(connector, env.window)
        # Lookups and other short calls have workers of their own, so that they never wait behind a transfer.
        self._transfers = Workers(connector.traits.concurrency)
        self._control = Workers(max(connector.traits.concurrency, _LEAST_CONTROL_THREADS))
        self._ordered = Workers(1)
        self._fatal: pb.Error | None = None
        self._open: dict[int, _OpenCall] = {}
        self._call_ended = threading.Condition()
        self._replies = outbox
        self._close_error: BaseException | None = None

    def declare(self) -> pb.Opened:
        traits = self._connector.traits
        return pb.Opened(
            concurrency=traits.concurrency,
            can_reset=overrides(self._connector, "reset"),
            can_drop_tenant=overrides(self._connector, "drop_tenant"),
            can_flush=overrides(self._connector, "flush"),
            can_stats=overrides(self._connector, "stats") or overrides(self._connector, "health"),
            explains_failures=True,
            declines_stores=traits.declines_stores,
            persistent=traits.persistent,
            shared=traits.shared,
            ordered_batches=True,
            lookup_sources=traits.lookup_sources,
            notices=traits.notices,
            reads_peers=traits.reads_peers,
            peer_address=traits.peer_address,
        )

    def serve(self, messages: Iterator[pb.HostMessage]) -> Iterator[pb.Replies]:
        """Yields replies until the host has closed its side, every call has ended and the connector is closed."""
        threading.Thread(target=self._read, args=(messages,), daemon=True).start()
        message = pb.Replies()
        size = 0
        while (item := self._replies.get()) is not None:
            if isinstance(item, pb.Reply):
                message.replies.append(item)
            elif self._connector.traits.notices:
                message.notices.append(item)
            size += item.ByteSize()
            if size >= _MESSAGE_BYTES or self._replies.empty():
                yield message
                message = pb.Replies()
                size = 0
        if message.replies or message.notices:
            yield message
        if self._close_error:
            raise self._close_error

    def _read(self, messages: Iterator[pb.HostMessage]) -> None:
        try:
            try:
                for message in messages:
                    self._take(message.batch)
            except grpc.RpcError:  # The host has gone.
                for call_id in list(self._open):
                    self._cancel(call_id)
            with self._call_ended:
                self._call_ended.wait_for(lambda: not self._open)
            self._close()
        except BaseException as error:  # noqa: BLE001 - The stream's own thread raises it.
            self._close_error = error
        self._replies.put(None)

    def _close(self) -> None:
        try:
            if overrides(self._connector, "flush"):
                self._connector.flush(Context())
        finally:
            if overrides(self._connector, "close"):
                self._connector.close()

    def _take(self, batch: pb.Batch) -> None:
        if batch.hints and overrides(self._connector, "hint"):
            if batch.ordered:
                self._ordered.submit(partial(self._dispatcher.hint, batch.hints))
            else:
                self._dispatcher.hint(batch.hints)
        for call in batch.calls:
            opened = _OpenCall(call, batch.ordered)
            self._open[call.id] = opened
            if batch.ordered:
                self._ordered.submit(partial(self._run, opened))
            else:
                workers = self._transfers if call.op in (pb.OP_LOAD, pb.OP_STORE) else self._control
                # A request waits for a load or a lookup; none waits for a store.
                workers.submit(partial(self._run, opened), urgent=call.op in (pb.OP_LOAD, pb.OP_LOOKUP))
        for call_id in batch.cancels:
            self._cancel(call_id)

    def _cancel(self, call_id: int) -> None:
        opened = self._open.get(call_id)
        if opened is None:
            return
        if opened.claim.acquire(blocking=False):
            self._end(pb.Reply(id=call_id, error=encode_error(Cancelled("cancelled before it started"))))
        else:
            opened.ctx.cancel()

    def _run(self, opened: _OpenCall) -> None:
        if not opened.claim.acquire(blocking=False):
            return
        if opened.ordered:
            self._end(self._run_in_order(opened.ctx, opened.call))
            return
        # A lookup's time runs from its arrival, since a request is waiting. Another call is not charged for its wait
        # behind the host's own jobs. The optional calls have no deadline.
        op = opened.call.op
        if op == pb.OP_LOOKUP and self._env.lookup_timeout:
            opened.ctx.deadline = opened.arrived + self._env.lookup_timeout
        elif op in (pb.OP_LOAD, pb.OP_STORE, pb.OP_DELETE) and self._env.job_timeout:
            opened.ctx.deadline = time.monotonic() + self._env.job_timeout
        self._end(self._dispatcher.run(opened.ctx, opened.call))

    def _run_in_order(self, ctx: Context, call: pb.Call) -> pb.Reply:
        # Otherwise how many more calls ran would depend on how soon the host's kill came.
        if self._fatal:
            return pb.Reply(id=call.id, error=self._fatal)
        reply = self._dispatcher.run(ctx, call)
        changes_store = call.op in (pb.OP_LOAD, pb.OP_STORE, pb.OP_DELETE)
        if changes_store and not reply.HasField("error") and overrides(self._connector, "flush"):
            flushed = self._dispatcher.run(ctx, pb.Call(id=call.id, op=pb.OP_FLUSH))
            # The call has succeeded even if its flush fails.
            reply = flushed if is_fatal(flushed) else reply
        if is_fatal(reply):
            self._fatal = reply.error
        return reply

    def _end(self, reply: pb.Reply) -> None:
        self._replies.put(reply)
        with self._call_ended:
            del self._open[reply.id]
            self._call_ended.notify()
