"""kvhost's figures, in the form that vLLM's /metrics takes."""

from vllm.distributed.kv_transfer.kv_connector.v1.offloading.metrics import OffloadingConnectorStats
from vllm.v1.kv_offload.base import OffloadingCounterMetadata, OffloadingGaugeMetadata, OffloadingMetricMetadata

from kvhost_vllm.child import Message

_PREFIX = "vllm:kvhost_"
_COUNTERS = {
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
    "overtaken_tokens": "Tokens left to vLLM to compute, because that was quicker than loading them.",
}
# kvhost's names for the counters that have another here.
_RENAMED = {"missing_chunks": "evicted_chunks"}
_ESTIMATES = {
    "latency_seconds": "Measured time of a small load.",
    "bytes_per_second": "Measured speed of loads.",
    "pays_off": "1 while loading is quicker than computing.",
}


def definitions() -> dict[str, OffloadingMetricMetadata]:
    return (
        {_PREFIX + name: OffloadingCounterMetadata(text) for name, text in _COUNTERS.items()}
        | {
            _PREFIX + "up": OffloadingGaugeMetadata("1 while kvhost and its connector run."),
            _PREFIX + "connector_stat": OffloadingGaugeMetadata("The connector's own figures.", ("source", "name")),
            _PREFIX + "prefill_tokens_per_second": OffloadingGaugeMetadata("vLLM's measured speed of prefill."),
        }
        | {_PREFIX + "source_" + name: OffloadingGaugeMetadata(text, ("source",)) for name, text in _ESTIMATES.items()}
    )


class Metrics:
    """Turns each kvhost's running totals into the increments that vLLM collects."""

    def __init__(self) -> None:
        self._totals: dict[str, int] = {}
        self._unread: OffloadingConnectorStats | None = None

    def observe(self, status: Message) -> None:
        stats = self._stats()
        stats.set_gauge(_PREFIX + "up", int(status["up"]))
        for name, total in status["counts"].items():
            stats.increase_counter(_PREFIX + _RENAMED.get(name, name), total - self._totals.get(name, 0))
        self._totals = status["counts"]
        stats.set_gauge(_PREFIX + "prefill_tokens_per_second", status["prefill_rate"])
        for source in status.get("sources", ()):
            for name in _ESTIMATES:
                stats.set_gauge(_PREFIX + "source_" + name, float(source[name]), (source["name"],))
        for stat in status.get("stats", ()):
            stats.set_gauge(_PREFIX + "connector_stat", stat["Value"], (stat["Source"], stat["Name"]))

    def restarted(self) -> None:
        self._totals = {}
        self._stats().increase_counter(_PREFIX + "restarts")
        self._stats().set_gauge(_PREFIX + "up", 0)

    def take(self) -> OffloadingConnectorStats | None:
        stats, self._unread = self._unread, None
        return stats

    def _stats(self) -> OffloadingConnectorStats:
        if self._unread is None:
            self._unread = OffloadingConnectorStats()
        return self._unread
