"""The operator's guides, followed against a real `vllm serve`. Starts are costly, so each server sees many checks."""

import json
import re
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import faults
import monitoring
import workloads
from faults import Json, wait_until
from harness import Engine, disk, kvhost
from prometheus_client import CollectorRegistry, multiprocess
from prometheus_client.parser import text_string_to_metric_families
from server import Server

from kvhost_client.settings import BUNDLED
from kvhost_vllm import metrics

# Small chunks keep the prompts short.
CHUNK = 32
CHUNK_BYTES = CHUNK * 23040


class Operator:
    """Has a shell beside one vLLM at a time, and the file with its settings."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.environ = {"XDG_RUNTIME_DIR": str(directory / "run"), "XDG_CACHE_HOME": str(directory / "cache")}

    @contextmanager
    def serving(self, connector: Json, **settings: Any) -> Iterator[Server]:
        self.configure(connector)
        tier = {"config": str(self.directory / "kvhost.yaml"), "block_size": CHUNK, "silence_timeout": 60} | settings
        with Server(self.directory, tier, [f"--block-size={CHUNK}"], environ=self.environ) as self.server:
            yield self.server

    def disk(self, chunks: int, **options: Any) -> Json:
        size = chunks * (CHUNK_BYTES + 8192)
        return {"name": "offloading", "options": {"disk": {"path": "kv", "size": size}} | options}

    def configure(self, connector: Json) -> None:
        patient = {"lookup_timeout": "30s", "job_timeout": "60s"}
        (self.directory / "kvhost.yaml").write_text(json.dumps({"connector": patient | connector}))

    def reload(self, connector: Json) -> None:
        self.configure(connector)
        assert "connector was replaced" in self.run("reload")

    def run(self, *arguments: str, status: int | None = 0, stdin: str = "") -> str:
        done = subprocess.run(
            [BUNDLED, *arguments], check=False, env=self.environ, input=stdin, capture_output=True, text=True
        )
        assert status in (done.returncode, None), done.stdout + done.stderr
        return done.stdout + done.stderr

    def show(self, *arguments: str, **options: Any) -> str:
        print("$ kvhost", *arguments, "\n" + (output := self.run(*arguments, **options)))
        return output

    def status(self) -> Json:
        status: Json = json.loads(self.run("status", "--json"))
        return status

    def metric(self, name: str) -> float | None:
        """Return the sum of a series, with no request that would make the engine step."""
        families = text_string_to_metric_families(self.server._call("/metrics"))
        values = [sample.value for family in families for sample in family.samples if sample.name == name]
        return sum(values) if values else None

    def ask(self, chunks: str, **more: Any) -> Json:
        """Return the receipt of a prompt of one chunk for each letter, which vLLM's own caches do not have."""
        self.server.reset()
        tokens = [1000 + ord(letter) for letter in chunks for _ in range(CHUNK)] + [1]
        reply = json.loads(self.server.post("/v1/completions", {"prompt": tokens, "max_tokens": 1} | more))
        self.last_id = reply["id"]
        wait_until(lambda: "no host has" not in self.run("explain", reply["id"], status=None), "the receipt")
        (receipt,) = json.loads(self.run("explain", "--json", reply["id"]))["receipts"]
        cached = (reply["usage"]["prompt_tokens_details"] or {}).get("cached_tokens", 0)
        assert receipt["local_tokens"] + sum(receipt["loaded_tokens"].values()) == cached
        assert receipt["prompt_tokens"] == len(tokens)
        return dict(receipt)

    def store(self, chunks: str, **more: Any) -> Json:
        """Ask for a prompt that misses whole, and wait until it is stored."""
        stored = self.status()["connector"]["stored_bytes"] + len(chunks) * CHUNK_BYTES
        receipt = self.ask(chunks, **more)
        wait_until(lambda: self.status()["connector"]["stored_bytes"] >= stored, "the stores")
        return receipt


@contextmanager
def without_pause(send: Callable[[], object]) -> Iterator[None]:
    """Repeat a request meanwhile, and fail if one does."""
    stop = Event()

    def repeat() -> None:
        while send() and not stop.is_set():
            pass

    with ThreadPoolExecutor(1) as thread:
        sending = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
        sending.result()


def test_a_day_of_operating_vllm(tmp_path: Path) -> None:
    operator = Operator(tmp_path)
    with ExitStack() as s3:
        s3.enter_context(monitoring.s3(tmp_path / "s3"))
        (tmp_path / "s3-secret").write_text("expired")
        with (
            operator.serving(disk_and_s3(operator, 4), scheduler={"load_policy": "always"}) as server,
            monitoring.prometheus(tmp_path, server.port),
        ):
            rotate_a_key_and_resize_the_disk(operator)
            record_and_plan(operator)
            lose_s3_while_idle(operator, s3.close)
            miss_for_each_reason(operator)
            wait_until(lambda: monitoring.query("kvhost_connector_loaded_bytes_total{tier='disk'}"), "a scrape")
            wait_until(lambda: not monitoring.panels_without_data(), f"data for {monitoring.panels_without_data()}")
            purge_and_kill_while_idle(operator)

    with operator.serving(operator.disk(8), model={"revision": "2"}):
        assert operator.store("ab")["ended"] == "new"
        assert re.search("model.revision: +2 here, unset in the store", operator.show("explain", operator.last_id))
        operator.reload(
            {"name": "faulty", "options": {"connector": operator.disk(8), "delay": "50s"}, "stop_timeout": "1s"}
        )
        assert operator.ask("ab")["ended"] == "too_slow"


def disk_and_s3(operator: Operator, chunks: int) -> Json:
    bucket = {"endpoint": f"http://127.0.0.1:{monitoring.S3_PORT}", "bucket": "cache", "region": "us-east-1"}
    keys = {"access_key": "kvhost-local", "secret_key": "${file:s3-secret}"}
    children = [operator.disk(chunks) | {"id": "local"}, {"name": "s3", "options": bucket | keys}]
    return {"name": "multi", "options": {"connectors": children}}


def rotate_a_key_and_resize_the_disk(operator: Operator) -> None:
    wait_until(lambda: operator.metric("kvhost_tier_capacity_bytes"), "series before any request")
    assert (operator.metric("vllm:kvhost_up"), operator.metric("vllm:kvhost_healthy")) == (1, 0)
    assert "UNHEALTHY" in operator.show("status")

    operator.configure(disk_and_s3(operator, 16) | {"role": "consumer"})
    assert "connector.role: cannot change" in operator.run("reload", status=1)
    (operator.directory / "s3-secret").write_text("not-a-real-secret\n")
    with without_pause(lambda: operator.server.complete([1, 2], max_tokens=1)):
        operator.reload(disk_and_s3(operator, 16))
    wait_until(lambda: operator.metric("vllm:kvhost_healthy"), "the new key to work")
    (disk,) = [tier for tier in operator.status()["connector"]["tiers"] if tier["source"] == "local/disk"]
    assert disk["capacity_bytes"] > 16 * CHUNK_BYTES
    (operator.directory / "s3-secret").write_text("mistyped")
    assert '"s3" works now' in operator.show("reload", status=1)
    assert operator.status()["connector"]["healthy"]
    assert "not-a-real-secret" not in operator.run("status", "--json")


def record_and_plan(operator: Operator) -> None:
    trace = operator.directory / "traffic.jsonl"
    with faults.recording(operator.server.kvhost(), trace, requests=2, environ=operator.environ):
        assert operator.store("abcdefgh")["missed_tokens"] == {"new": 8 * CHUNK, "too_short": 1}
        hit = operator.ask("abcdefgx")
    assert (hit["loaded_tokens"], hit["ended"]) == ({"local/disk": 7 * CHUNK}, "new")
    assert hit["avoided_seconds"] > 0
    operator.show("explain", operator.last_id)
    operator.show("status")

    assert faults.shared_blocks(trace) == [True] * 7 + [False] * 2
    measured = json.loads(trace.read_text().splitlines()[-1])["measured"]
    assert measured["kv_bytes_per_token"] == CHUNK_BYTES // CHUNK
    assert measured["prefill_tokens_per_second"] and measured["link_bytes_per_second"]
    operator.show("plan", str(trace))


def lose_s3_while_idle(operator: Operator, stop_s3: Callable[[], None]) -> None:
    alert = "KVHostConnectorUnhealthy"
    wait_until(lambda: monitoring.query("kvhost_connector_healthy{tier=''} == 1"), "a healthy scrape")
    wait_until(lambda: alert not in monitoring.firing(), "the first alert to end")
    stop_s3()
    wait_until(lambda: alert in monitoring.firing(), "the alert")
    assert operator.metric("vllm:kvhost_healthy") == 0
    wait_until(lambda: operator.metric("vllm:kvhost_lookup_failures_total"), "a failure to be counted")
    for path in faults.chunk_files(operator.directory / "kv"):
        path.unlink()
    assert operator.ask("a")["ended"] == "store_down"


def miss_for_each_reason(operator: Operator) -> None:
    operator.reload(operator.disk(2, ttl="2s"))
    operator.store("t")
    wait_until(lambda: not faults.chunk_files(operator.directory / "kv"), "the chunks to expire")
    time.sleep(1)  # The host's clock for a chunk starts a moment after the store's.
    assert operator.store("t")["ended"] == "expired"

    operator.reload(operator.disk(2, eviction="lru"))
    operator.store("a", cache_salt="alice")
    operator.store("a", cache_salt="bob")
    assert "Purged tenant" in operator.show("purge", "--salt-file", "-", stdin="alice\n")
    assert operator.ask("a", cache_salt="bob")["loaded_tokens"] == {"disk": CHUNK}
    assert operator.store("a", cache_salt="alice")["ended"] == "purged"
    operator.store("mn")
    assert operator.store("a", cache_salt="bob")["ended"] == "evicted"
    faults.flip_a_bit(faults.chunk_files(operator.directory / "kv"))
    assert operator.store("a", cache_salt="bob")["ended"] == "damaged"
    assert operator.ask("a", cache_salt="bob", kv_transfer_params={"max_load_tokens": 0})["ended"] == "off"
    assert operator.ask("")["ended"] == "too_short"
    summary = operator.show("explain") + operator.run("explain", "--json") + operator.run("status", "--json")
    assert "What would help most" in summary and "alice" not in summary


def purge_and_kill_while_idle(operator: Operator) -> None:
    assert operator.metric("kvhost_tier_bytes")
    assert "Not emptied: vLLM" in operator.show("purge")
    wait_until(lambda: operator.metric("kvhost_tier_bytes") == 0, "the new size")
    operator.server.kvhost().kill()
    wait_until(lambda: operator.metric("vllm:kvhost_restarts_total") == 1, "a restart")
    wait_until(lambda: operator.metric("vllm:kvhost_up") == 1, "the new kvhost")
    faults.freeze(frozen := operator.server.kvhost())
    wait_until(lambda: operator.metric("vllm:kvhost_up") == 0, "the freeze to show")
    frozen.resume()


def test_several_api_servers_show_a_cache_that_is_off(model: Path, tmp_path: Path, monkeypatch: Any) -> None:
    """With several, vLLM answers scrapes from a registry of its own."""
    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry, tmp_path)
    with Engine(model, [kvhost(disk(tmp_path / "kv"))]) as engine:
        metrics.publish(engine.config)
        monkeypatch.setattr(type(engine.tier._names), "off", "the weights are changing")
        engine.run(workloads.documents(1))
        labels = {"model_name": engine.config.model_config.served_model_name, "engine": "0"}
        engine.step_until(lambda: registry.get_sample_value("kvhost_missed_tokens_total", labels | {"reason": "off"}))
        assert registry.get_sample_value("kvhost_cache_off", labels) == 1
        assert "the weights are changing" in faults.operate(*faults.bridges(), "status")
