"""A real `lmcache server`, with two kinds of client: LMCache's own stand-in for a worker, and a real `vllm serve`."""

import contextlib
import itertools
import json
import os
import random
import runpy
import sys
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil
import server as vllm
from faults import PATIENCE_SECONDS, Json, wait_until
from prometheus_client.parser import text_string_to_metric_families

CHUNK_TOKENS = 256
# With skip_l1, each hit comes from the adapter.
_ARGUMENTS = """
    --host 127.0.0.1 --http-host 127.0.0.1 --supported-transfer-mode auto
    --l1-size-gb 0.25 --no-l1-use-lazy --shm-name kvhost --eviction-policy LRU --l2-store-policy skip_l1"""
# Nothing else listens in the tests' network namespace.
_PORTS = itertools.count(17000, 3)


def adapter(settings: Json, vouched: bool = True) -> Json:
    """LMCache's stand-in for a worker stamps no hashes, so it needs to be vouched for."""
    params: Json = {"scheduler": {"load_policy": "always"}}
    if vouched:
        params |= {"kv_cache_dtype": "auto", "engines_have_fixed_weights_and_no_adapters_or_embeds": True}
    params |= settings
    return {"type": "plugin", "module_path": "kvhost_lmcache", "class_name": "KVHostAdapter", "adapter_params": params}


def prompt(seed: int, chunks: int = 2) -> list[int]:
    return random.Random(seed).choices(range(1000, 20000), k=chunks * CHUNK_TOKENS)


@dataclass
class LMCache:
    # Where its log goes.
    directory: Path
    l2_adapter: Json

    def __enter__(self) -> Self:
        assert os.environ["LMCACHE_TRACK_USAGE"] == "false", "run it through make, which turns off usage reports"
        self.port = next(_PORTS)
        self.log = self.directory / f"lmcache-{self.port}.log"
        self.log.touch()
        process = vllm.PROCESSES.Process(target=_serve, args=(self,))
        process.start()  # This pickles self, which must not hold the process yet.
        self._process = process
        self.pid = process.pid
        try:
            wait_until(self._is_ready, "LMCache to start")
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        below = psutil.Process(self.pid).children(recursive=True) if self._process.is_alive() else []
        self._process.terminate()
        self._process.join(PATIENCE_SECONDS)
        self._process.kill()
        if failure:
            print(self.log.read_text()[-8000:])
        wait_until(lambda: not any(map(vllm.runs, below)), "the server's processes to end")

    def metric(self, name: str) -> float:
        families = text_string_to_metric_families(self._get("/metrics"))
        samples = [sample for family in families for sample in family.samples]
        return float(sum(sample.value for sample in samples if sample.name == f"lmcache_mp_kvhost_{name}"))

    def status(self) -> Json:
        status: Json = json.loads(self._get("/status"))["storage_manager"]
        return status

    def wait_for_stores(self) -> None:
        """With skip_l1, an object leaves memory once it is stored."""
        wait_until(lambda: not self.status()["l1_manager"]["total_object_count"], "the stores")

    @contextlib.contextmanager
    def worker(self, shapes: str = "(2,64,16,8,128):bfloat16:8", ranks: int = 1) -> Iterator["Worker"]:
        """By default a chunk has 8 MiB."""
        from lmcache.cli.commands.bench.server_bench.client import ServerBenchClient
        from lmcache.cli.commands.bench.server_bench.config import BenchConfig

        url = f"tcp://127.0.0.1:{self.port}"
        config = BenchConfig(url, "", "cpu", "auto", ranks, False, 0, shapes, 64, 16, transfer_timeout_s=60)
        client = ServerBenchClient(config, print)
        client.start()
        try:
            yield Worker(client)
        finally:
            client.close()

    def vllm(self, *arguments: str, stock: bool = False, **server: Any) -> vllm.Server:
        own = {"kv_connector": "LMCacheMPConnector", "kv_connector_module_path": "lmcache_connector"}
        transfer: Json = own if stock else {"kv_connector": "KVHostLMCacheConnector"}
        transfer |= {
            "kv_role": "kv_both",
            "kv_load_failure_policy": "recompute",
            "kv_connector_extra_config": {"lmcache.mp.host": "tcp://127.0.0.1", "lmcache.mp.port": self.port},
        }
        return vllm.Server(self.directory, None, ["--kv-transfer-config", json.dumps(transfer), *arguments], **server)

    def _is_ready(self) -> bool:
        if not self._process.is_alive():
            raise RuntimeError(f"LMCache did not start:\n{self.log.read_text()[-20000:]}")
        try:
            self._get("/healthcheck")
        except OSError:
            return False
        return True

    def _get(self, path: str) -> str:
        with urllib.request.urlopen(f"http://127.0.0.1:{self.port + 1}{path}", timeout=PATIENCE_SECONDS) as reply:
            return str(reply.read().decode())


class Worker:
    """Stores and retrieves KV whose bytes follow from its tokens."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._ids = itertools.count()

    def store(self, tokens: list[int]) -> None:
        with self._request(tokens) as request:
            self._client.lookup(request)
            assert self._client.store(request, 0, len(tokens)).succeeded

    def load(self, tokens: list[int]) -> int:
        """Retrieve what hits, compare its bytes, and return how many chunks did."""
        with self._request(tokens) as request:
            lookup = self._client.lookup(request)
            assert lookup.succeeded
            if count := lookup.hit_chunks * CHUNK_TOKENS:
                right = self._client.compute_checksums(request, 0, count, operation="store")
                self._client.zero_destination(request, 0, count)
                assert self._client.compute_checksums(request, 0, count, operation="retrieve") != right
                assert self._client.retrieve(request, 0, count).succeeded
                assert self._client.compute_checksums(request, 0, count, operation="retrieve") == right
            return int(lookup.hit_chunks)

    @contextlib.contextmanager
    def _request(self, tokens: list[int]) -> Iterator[Any]:
        number = next(self._ids)
        request = self._client.create_request(number, f"request-{id(self)}-{number}", "test", token_ids=tokens)
        try:
            self._client.fill_deterministic_kv(request)
            yield request
        finally:
            self._client.release_request(request)


def _serve(server: LMCache) -> None:
    """Be the `lmcache` command, in the forked process."""
    with server.log.open("a") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    ports = f"--port {server.port} --http-port {server.port + 1} --prometheus-port {server.port + 2}"
    sys.argv = ["lmcache", "server", *f"{_ARGUMENTS} {ports}".split(), "--l2-adapter", json.dumps(server.l2_adapter)]
    runpy.run_module("lmcache.cli.main", run_name="__main__")
