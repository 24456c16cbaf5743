"""kvhost's figures, in the form that vLLM's /metrics takes."""

from vllm.distributed.kv_transfer.kv_connector.v1.offloading.metrics import OffloadingConnectorStats
from vllm.v1.kv_offload.base import OffloadingCounterMetadata, OffloadingGaugeMetadata, OffloadingMetricMetadata

from kvhost_client.metrics import COUNTERS, GAUGES

_PREFIX = "vllm:kvhost_"


def definitions() -> dict[str, OffloadingMetricMetadata]:
    counters = {_PREFIX + name: OffloadingCounterMetadata(text) for name, text in COUNTERS.items()}
    return counters | {_PREFIX + name: OffloadingGaugeMetadata(*gauge) for name, gauge in GAUGES.items()}


class Collected:
    """Keeps what has been measured until vLLM takes it."""

    def __init__(self) -> None:
        self._unread: OffloadingConnectorStats | None = None

    def count(self, name: str, amount: int) -> None:
        self._stats().increase_counter(_PREFIX + name, amount)

    def gauge(self, name: str, value: float, labels: tuple[str, ...]) -> None:
        self._stats().set_gauge(_PREFIX + name, value, labels)

    def take(self) -> OffloadingConnectorStats | None:
        stats, self._unread = self._unread, None
        return stats

    def _stats(self) -> OffloadingConnectorStats:
        if self._unread is None:
            self._unread = OffloadingConnectorStats()
        return self._unread
