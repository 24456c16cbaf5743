"""kvhost's figures in vLLM's /metrics.

vLLM's own way carries figures from the engine only with a step's output, so an idle engine would show none,
or old ones. Instead the process that answers a scrape asks each engine's kvhost, on its control socket.
"""

import contextlib
import functools
import hashlib
import os
import re
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import REGISTRY, multiprocess
from prometheus_client.metrics_core import Metric
from prometheus_client.parser import text_string_to_metric_families
from vllm.config import VllmConfig

from kvhost_client.child import Message

_PREFIX = "vllm:kvhost_"
# Routers scrape many times a second, and kvhost refreshes once.
_FRESH_SECONDS = 0.25
# A scrape waits this long for kvhost, and then shows its last answer until that is too old.
_WAIT_SECONDS = 0.25
_TOO_OLD_SECONDS = 5.0
_LOGINS = Path("/run/user")
_DOWN = f"""
{_PREFIX}up 0
{_PREFIX}healthy 0
kvhost_connector_up 0
kvhost_connector_healthy{{tier=""}} 0
"""


def about(config: VllmConfig) -> Message:
    """Return the part of the hello by which operators, and the collector below, know this engine's kvhost."""
    instance = f"{_server(config)}-{config.parallel_config.data_parallel_index}"
    pool = (config.cache_config.num_gpu_blocks or 0) * config.cache_config.block_size
    return {
        "engine": "vLLM",
        "model": config.model_config.served_model_name,
        "instance": instance,
        "local_tokens": pool,
    }


def _server(config: VllmConfig) -> str:
    """Return a name that all of one server's processes agree on. vLLM adds a rank to each engine's id."""
    engine_id = re.sub(r"(_dp\d+)+$", "", config.kv_transfer_config.engine_id)
    return hashlib.sha256(engine_id.encode()).hexdigest()[:16]


class Collector:
    """Asks one server's kvhosts."""

    def __init__(self, config: VllmConfig) -> None:
        self._lock = threading.Lock()
        self._config = config
        # For each engine's rank, what its kvhost last said, and when.
        self._answers: dict[str, tuple[str, float]] = {}
        self._families: list[Metric] = []
        self._collected_at = -_FRESH_SECONDS

    def collect(self) -> list[Metric]:
        with self._lock:
            if time.monotonic() > self._collected_at + _FRESH_SECONDS:
                self._ask()
                self._families = self._merge()
                self._collected_at = time.monotonic()
            return self._families

    def _ask(self) -> None:
        now = time.monotonic()
        answers = dict.fromkeys(self._answers, (_DOWN, now))
        for rank, path in _sockets(_server(self._config)):
            try:
                answers[rank] = _scrape(path), now
            except TimeoutError:
                if rank in self._answers and now < self._answers[rank][1] + _TOO_OLD_SECONDS:
                    answers[rank] = self._answers[rank]
            except OSError:
                pass  # It is the socket of one that was killed.
        self._answers = answers

    def _merge(self) -> list[Metric]:
        config = self._config
        merged: dict[str, Metric] = {}
        answers = self._answers or {str(config.parallel_config.data_parallel_index): (_DOWN, 0.0)}
        for rank, (text, _) in answers.items():
            labels = {"model_name": config.model_config.served_model_name, "engine": rank}
            for family in text_string_to_metric_families(text):
                into = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
                into.samples += [sample._replace(labels=sample.labels | labels) for sample in family.samples]
        return list(merged.values())


def _sockets(server: str) -> Iterator[tuple[str, str]]:
    """Yield the rank and the address of each of a server's kvhosts. host/internal/control decides where they are."""
    runtime = os.environ.get("XDG_RUNTIME_DIR")
    if runtime:
        yield from _sockets_in(Path(runtime, "kvhost"), server)
    if not runtime or Path(runtime) == _LOGINS / str(os.getuid()):  # After a logout, kvhost moves here.
        yield from _sockets_in(Path(os.environ.get("TMPDIR") or "/tmp", f"kvhost-{os.getuid()}"), server)


def _sockets_in(path: Path, server: str) -> Iterator[tuple[str, str]]:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        directory = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        stack.callback(os.close, directory)
        if (stat := os.fstat(directory)).st_uid != os.getuid() or stat.st_mode & 0o077:
            return
        for name in os.listdir(directory):
            if match := re.fullmatch(rf"\d+-{server}-(\d+)\.sock", name):
                yield match[1], f"/proc/self/fd/{directory}/{name}"


def _scrape(address: str) -> str:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(_WAIT_SECONDS)
        connection.connect(address)
        # In this version of HTTP, the body is all that follows the headers.
        connection.sendall(f"GET /metrics?prefix={_PREFIX} HTTP/1.0\r\n\r\n".encode())
        with connection.makefile("rb") as reply:
            headers, _, body = reply.read().partition(b"\r\n\r\n")
    if not headers.startswith(b"HTTP/1.0 200") or not body.endswith(b"\n"):
        raise ConnectionError("kvhost ended while it answered")
    return body.decode()


class _Published:
    """Stands in the registries for the latest server of this process."""

    collector: Collector

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> list[Metric]:
        return self.collector.collect()


@functools.cache
def _register() -> _Published:
    published = _Published()
    REGISTRY.register(published)
    # With several API servers, vLLM makes a registry that has only this class's series.
    theirs = multiprocess.MultiProcessCollector.collect
    multiprocess.MultiProcessCollector.collect = lambda other: [*theirs(other), *published.collect()]
    return published


def publish(config: VllmConfig) -> None:
    """Add a server's kvhosts to the scrapes that this process answers."""
    _register().collector = Collector(config)
