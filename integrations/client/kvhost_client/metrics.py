"""kvhost's figures, under the same names in every engine's /metrics."""

from typing import Protocol

from kvhost_client.child import Message

COUNTERS = {
    "stored_bytes": "KV bytes that the connector stored.",
    "loaded_bytes": "KV bytes that were loaded and matched their seals.",
    "rejected_chunks": "Loaded chunks that did not match their seals.",
    "evicted_chunks": "Chunks that were gone between their lookup and their load.",
    "declined_chunks": "Chunks that the connector chose not to store.",
    "dropped_chunks": "Chunks not stored because the connector was down, failing or behind.",
    "lookup_failures": "Lookups that failed, and so missed.",
    "load_failures": "Loads that failed.",
    "store_failures": "Stores that failed.",
    "timeouts": "Deadlines that the connector missed.",
    "connector_rests": "Times that a failing connector was left alone for a while.",
    "contract_violations": "Replies that broke the connector contract.",
    "plugin_restarts": "Times that the connector's process was restarted.",
    "restarts": "Times that kvhost itself was restarted.",
    "overtaken_tokens": "Tokens left to the engine to compute, because that was quicker than loading them.",
}
# kvhost's names for the counters that have another here.
_RENAMED = {"missing_chunks": "evicted_chunks"}
_ESTIMATES = {
    "latency_seconds": "Measured time of a small load.",
    "bytes_per_second": "Measured speed of loads.",
    "pays_off": "1 while loading is quicker than computing.",
}
# Each has its text and the names of its labels.
GAUGES: dict[str, tuple[str, tuple[str, ...]]] = {
    "up": ("1 while kvhost and its connector run.", ()),
    "healthy": ("1 while the connector's store works too.", ()),
    "connector_stat": ("The connector's own figures.", ("source", "name")),
    "prefill_tokens_per_second": ("The engine's measured speed of prefill.", ()),
} | {"source_" + name: (text, ("source",)) for name, text in _ESTIMATES.items()}


class Sink(Protocol):
    """An engine's own way to publish metrics."""

    def count(self, name: str, amount: int) -> None: ...

    def gauge(self, name: str, value: float, labels: tuple[str, ...]) -> None: ...


class Metrics:
    """Turns each kvhost's running totals into increments, so that no counter falls at a restart."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._totals: dict[str, int] = {}

    def observe(self, status: Message) -> None:
        self._sink.gauge("up", int(status["up"]), ())
        self._sink.gauge("healthy", int(status["healthy"]), ())
        totals = {_RENAMED.get(name, name): total for name, total in status["counts"].items()}
        for name in totals.keys() & COUNTERS.keys():
            self._sink.count(name, totals[name] - self._totals.get(name, 0))
        self._totals = totals
        self._sink.gauge("prefill_tokens_per_second", status["prefill_rate"], ())
        for source in status.get("sources", ()):
            for name in _ESTIMATES:
                self._sink.gauge("source_" + name, float(source[name]), (source["name"],))
        for stat in status.get("stats", ()):
            self._sink.gauge("connector_stat", stat["Value"], (stat["Source"], stat["Name"]))

    def restarted(self) -> None:
        self._totals = {}
        self._sink.count("restarts", 1)
        self._sink.gauge("up", 0, ())
        self._sink.gauge("healthy", 0, ())
