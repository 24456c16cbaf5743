"""kvhost's figures, through OpenTelemetry as LMCache's own go."""

from opentelemetry import metrics

from kvhost_client.metrics import COUNTERS, GAUGES

_PREFIX = "lmcache_mp.kvhost_"


class Instruments:
    def __init__(self) -> None:
        meter = metrics.get_meter("lmcache.kvhost")
        self._counters = {name: meter.create_counter(_PREFIX + name, "", text) for name, text in COUNTERS.items()}
        self._gauges = {name: meter.create_gauge(_PREFIX + name, "", text) for name, (text, _) in GAUGES.items()}

    def count(self, name: str, amount: int) -> None:
        self._counters[name].add(amount)

    def gauge(self, name: str, value: float, labels: tuple[str, ...]) -> None:
        self._gauges[name].set(value, dict(zip(GAUGES[name][1], labels, strict=True)))
