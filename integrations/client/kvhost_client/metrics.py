"""kvhost's figures, under the same names in every engine's /metrics. kvhost names them: see host/internal/control."""

from typing import NamedTuple, Protocol

from kvhost_client.child import Message


class Series(NamedTuple):
    # It lacks the engine's prefix, and a counter's _total.
    name: str
    help: str
    label_names: tuple[str, ...]
    label_values: tuple[str, ...]


class Sink(Protocol):
    """An engine's own way to publish metrics."""

    def count(self, series: Series, amount: float) -> None: ...

    def gauge(self, series: Series, value: float) -> None: ...


class Metrics:
    """Turns each kvhost's running totals into increments, so that no counter falls at a restart."""

    def __init__(self, sink: Sink | None) -> None:
        self._sink = sink
        self._totals: dict[Series, float] = {}
        self._levels: set[Series] = set()

    def observe(self, status: Message) -> None:
        if self._sink is None:
            return
        levels = set()
        for sample in status["metrics"]:
            labels = sample.get("labels", [])
            series = Series(sample["name"], sample["help"], tuple(labels[::2]), tuple(labels[1::2]))
            if sample["counter"]:
                self._sink.count(series, max(sample["value"] - self._totals.get(series, 0), 0))
                self._totals[series] = sample["value"]
            else:
                self._sink.gauge(series, sample["value"])
                levels.add(series)
        # An engine cannot take a series back, so one whose store is gone must not keep its last size.
        for series in self._levels - levels:
            self._sink.gauge(series, 0)
        self._levels = levels

    def restarted(self) -> None:
        """Follow the end of a kvhost. The next one counts from 0, but is told how many there have been."""
        self._totals = {series: total for series, total in self._totals.items() if series.name == "restarts"}
        self.observe({"metrics": []})
