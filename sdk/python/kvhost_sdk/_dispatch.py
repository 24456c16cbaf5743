"""Converts a call, hands it to the connector and converts the answer."""

import contextlib
import traceback
from collections.abc import Iterable, Sequence
from typing import Any

from . import _connector_pb2 as pb
from ._connector import Chunk, Connector, Health, Outcome, Result, overrides
from ._context import Context
from ._errors import ConnectorError, Denied, Fatal, Full, TooLarge
from ._logs import log_once

_ERROR_CLASSES = {
    Full: pb.ERROR_CLASS_FULL,
    Denied: pb.ERROR_CLASS_DENIED,
    TooLarge: pb.ERROR_CLASS_TOO_LARGE,
    Fatal: pb.ERROR_CLASS_FATAL,
}


def encode_error(error: BaseException) -> pb.Error:
    message = str(error) or type(error).__name__
    if not isinstance(error, ConnectorError):
        message = traceback.format_exception_only(error)[-1].strip()
        log_once("the connector raised an exception", error)

    error_class = next((c for kind, c in _ERROR_CLASSES.items() if isinstance(error, kind)), pb.ERROR_CLASS_UNAVAILABLE)
    if not isinstance(error, Exception):  # Such as SystemExit, which would end only its thread.
        error_class = pb.ERROR_CLASS_FATAL
    # "class" is a keyword.
    fields: dict[str, Any] = {"class": error_class, "message": _valid_text(message)}
    return pb.Error(**fields)


def _valid_text(text: str) -> str:
    """Protobuf strings are UTF-8."""
    return text.encode(errors="replace").decode()


def _encode_health(health: Health) -> pb.Health:
    return pb.Health(
        source=health.source,
        down=health.down,
        last_error=encode_error(ConnectorError(health.last_error)) if health.last_error else None,
        last_error_unix_micros=int(health.last_error_at * 1e6),
    )


def is_fatal(reply: pb.Reply) -> bool:
    return bool(getattr(reply.error, "class") == pb.ERROR_CLASS_FATAL)


def _decode_runs(runs: Iterable[pb.Run], chain: int, window: memoryview) -> list[Chunk]:
    """Applies each run's reachable mask and resolves its slots."""
    chunks = []
    for run in runs:
        group = run.group
        first = run.first
        positions = [first + i for i, reachable in enumerate(run.reachable) if reachable]
        keys = zip(run.keys, positions or range(first, first + len(run.keys)), strict=True)
        if not run.slots:
            chunks += [Chunk(key, group=group, position=position, chain=chain) for key, position in keys]
            continue
        for (key, position), slot in zip(keys, run.slots, strict=True):
            offset = slot.offset
            chunks.append(Chunk(key, window[offset : offset + slot.length], group, position, chain, offset))
    return chunks


def _encode_results(reply: pb.Reply, method: str, chunks: int, answer: Iterable[Outcome | Result] | None) -> None:
    results: Sequence[Any] = [] if answer is None else list(answer)
    kinds = set(map(type, results))
    if len(results) != chunks or not kinds <= {Outcome, Result}:
        raise TypeError(f"{method} must return an Outcome for each of its {chunks} chunks, not {answer!r:.100}")
    if Result in kinds:
        reply.sources.extend([r.source if isinstance(r, Result) else "" for r in results])
        results = [r.outcome if isinstance(r, Result) else r for r in results]
    reply.outcomes.extend(results)


class Dispatcher:
    def __init__(self, connector: Connector, window: memoryview) -> None:
        self._connector = connector
        self._window = window
        self._read_only_window = window.toreadonly()

    def run(self, ctx: Context, call: pb.Call) -> pb.Reply:
        """Never raises."""
        chunks: list[Chunk] = []
        try:
            ctx.check()
            window = self._read_only_window if call.op == pb.OP_STORE else self._window
            chunks = _decode_runs(call.runs, call.chain, window)
            if peer := call.peer:
                for chunk in chunks:
                    chunk.peer = peer
            if tenant := call.tenant:
                for chunk in chunks:
                    chunk.tenant = tenant
            return self._answer(ctx, call, chunks)
        except BaseException as error:  # noqa: BLE001 - Every call gets its reply.
            return pb.Reply(id=call.id, error=encode_error(error))
        finally:
            if call.op in (pb.OP_LOAD, pb.OP_STORE):
                _release(chunks)

    def _answer(self, ctx: Context, call: pb.Call, chunks: list[Chunk]) -> pb.Reply:
        connector = self._connector
        reply = pb.Reply(id=call.id)
        match call.op:
            case pb.OP_LOOKUP:
                _encode_results(reply, "lookup", len(chunks), connector.lookup(ctx, chunks))
                if not connector.traits.lookup_sources:
                    del reply.sources[:]
            case pb.OP_LOAD:
                _encode_results(reply, "load", len(chunks), connector.load(ctx, chunks))
            case pb.OP_STORE:
                outcomes = connector.store(ctx, chunks)
                if outcomes is None:
                    outcomes = [Outcome.STORED] * len(chunks)
                _encode_results(reply, "store", len(chunks), outcomes)
            case pb.OP_DELETE:
                connector.delete(ctx, [chunk.key for chunk in chunks])
            case pb.OP_RESET if overrides(connector, "reset"):
                connector.reset(ctx)
            case pb.OP_DROP_TENANT if overrides(connector, "drop_tenant") and call.tenant:
                connector.drop_tenant(ctx, call.tenant)
            case pb.OP_FLUSH if overrides(connector, "flush"):
                connector.flush(ctx)
            case pb.OP_STATS if overrides(connector, "stats") or overrides(connector, "health"):
                for stat in connector.stats(ctx) if overrides(connector, "stats") else []:
                    reply.stats.add(
                        source=stat.source, name=stat.name, value=stat.value, gauge=stat.gauge, tenant=stat.tenant
                    )
                if overrides(connector, "health"):
                    reply.health.extend(map(_encode_health, connector.health()))
            case _:
                raise ConnectorError(f"this connector does not answer op {call.op}")
        if call.op in (pb.OP_LOAD, pb.OP_STORE) and pb.OUTCOME_FAILED in reply.outcomes:
            for chunk, outcome in zip(chunks, reply.outcomes, strict=True):
                reply.reasons.append(_valid_text(chunk.reason) if outcome == pb.OUTCOME_FAILED else "")
        return reply

    def hint(self, chains: Iterable[pb.Chain]) -> None:
        """A hint is only advice, so an exception is logged and no more."""
        try:
            for chain in chains:
                chunks = _decode_runs(chain.runs, chain.id, self._window)
                self._connector.hint(sorted(chunks, key=lambda chunk: (chunk.position, chunk.group)))
        except Exception as error:  # noqa: BLE001
            log_once("a hint failed", error)


def _release(chunks: Iterable[Chunk]) -> None:
    """Makes a view that the connector kept raise on its next use, rather than touch a slot that is the host's again.
    Slices of it, and arrays over it, are out of reach."""
    for chunk in chunks:
        with contextlib.suppress(BufferError):
            chunk.value.release()
