"""kvhost's figures, through OpenTelemetry as LMCache's own go."""

import functools

from opentelemetry import metrics

from kvhost_client.metrics import Series

_PREFIX = "lmcache_mp.kvhost_"


class Instruments:
    def __init__(self) -> None:
        meter = metrics.get_meter("lmcache.kvhost")
        self._counter = functools.cache(meter.create_counter)
        self._gauge = functools.cache(meter.create_gauge)

    def count(self, series: Series, amount: float) -> None:
        self._counter(_PREFIX + series.name, "", series.help).add(amount, _labels(series))

    def gauge(self, series: Series, value: float) -> None:
        self._gauge(_PREFIX + series.name, "", series.help).set(value, _labels(series))


def _labels(series: Series) -> dict[str, str]:
    return dict(zip(series.label_names, series.label_values, strict=True))
