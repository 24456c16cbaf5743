"""kvhost's figures, through the Prometheus client as SGLang's own go."""

import functools
from typing import Any

from prometheus_client import Counter, Gauge

from kvhost_client.metrics import COUNTERS, GAUGES

_PREFIX = "sglang:kvhost_"
# Each rank runs a kvhost of its own.
_RANKS = ("tp_rank", "pp_rank", "dp_rank")


@functools.cache
def _series() -> dict[str, Any]:
    """A process may declare a series only once, however often a back end is attached."""
    counters = {name: Counter(_PREFIX + name, text, _RANKS) for name, text in COUNTERS.items()}
    return counters | {
        name: Gauge(_PREFIX + name, text, _RANKS + labels, multiprocess_mode="mostrecent")
        for name, (text, labels) in GAUGES.items()
    }


class Series:
    def __init__(self, storage_config: Any) -> None:
        self._enabled = storage_config.enable_storage_metrics
        self._ranks = [getattr(storage_config, rank) for rank in _RANKS]

    def count(self, name: str, amount: int) -> None:
        if self._enabled:
            _series()[name].labels(*self._ranks).inc(max(amount, 0))

    def gauge(self, name: str, value: float, labels: tuple[str, ...]) -> None:
        if self._enabled:
            _series()[name].labels(*self._ranks, *labels).set(value)
