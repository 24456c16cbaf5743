"""kvhost's figures, through the Prometheus client as SGLang's own go."""

import functools
from typing import Any

from prometheus_client import Counter, Gauge

from kvhost_client import metrics

_PREFIX = "sglang:kvhost_"
# Each rank runs a kvhost of its own.
_RANKS = ("tp_rank", "pp_rank", "dp_rank")

# A process may declare a series only once, however often a back end is attached.
_counter = functools.cache(Counter)
_gauge = functools.cache(functools.partial(Gauge, multiprocess_mode="mostrecent"))


class Series:
    def __init__(self, storage_config: Any) -> None:
        self._enabled = storage_config.enable_storage_metrics
        self._ranks = [getattr(storage_config, rank) for rank in _RANKS]

    def count(self, series: metrics.Series, amount: float) -> None:
        if self._enabled:
            self._labelled(_counter, series).inc(amount)

    def gauge(self, series: metrics.Series, value: float) -> None:
        if self._enabled:
            self._labelled(_gauge, series).set(value)

    def _labelled(self, declare: Any, series: metrics.Series) -> Any:
        declared = declare(_PREFIX + series.name, series.help, _RANKS + series.label_names)
        return declared.labels(*self._ranks, *series.label_values)
