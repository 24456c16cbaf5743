"""Whatever happens to the plugin or to kvhost, every request finishes with right bytes."""

import contextlib
import multiprocessing
import select
import signal
import socket
import time
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import psutil
import pytest
import workloads
from faults import freeze, store_down
from harness import PATIENCE_SECONDS, Engine, Json, disk, kvhost
from vllm.v1.kv_offload.base import LookupResult, ReqContext

from kvhost_client import child

DOCUMENTS = workloads.documents()


@pytest.fixture
def warm(model: Path, tmp_path: Path) -> Iterator[Json]:
    """A connector whose disk holds the documents."""
    with Engine(model, [kvhost(disk(tmp_path))]) as engine:
        engine.run_in_lockstep(DOCUMENTS)
    yield disk(tmp_path)
    assert not bridges(), "kvhost outlived its engine"


def bridges() -> list[Any]:
    return [process for process in psutil.Process().children() if process.name() == "kvhost"]


@pytest.mark.parametrize("during", ["load", "store"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("victim", ["kvhost", "plugin"])
def test_process_fails(model: Path, warm: Json, victim: str, how: int, during: str) -> None:
    tier = kvhost(warm | {"job_timeout": "1s", "lookup_timeout": "1s"}, silence_timeout=2)
    with Engine(model, [tier]) as engine:
        submit, struck = getattr(engine.tier, f"submit_{during}"), False

        def strike_and_submit(job: Any) -> None:
            nonlocal struck
            if not struck:
                (bridge,), struck = bridges(), True
                (bridge if victim == "kvhost" else bridge.children()[0]).send_signal(how)
            submit(job)

        setattr(engine.tier, f"submit_{during}", strike_and_submit)
        outcome = engine.run(DOCUMENTS[:24] + workloads.documents(24, first=100))
        assert struck
        assert (outcome.finished, outcome.wrong_blocks) == (48, 0)

        engine.step_until(lambda: engine.counters["restarts" if victim == "kvhost" else "plugin_restarts"])
        # The connector may be resting after its failures, so each try takes a document that only the disk has.
        for document in DOCUMENTS[24:]:
            engine.counters["up"] = 0
            engine.step_until(lambda: engine.counters["up"])
            if engine.run([document]).hit_tokens:
                break
        assert engine.outcome.hit_tokens > 0
        assert engine.outcome.wrong_blocks == 0


def test_a_store_that_is_down_at_the_start_costs_only_hits(model: Path, tmp_path: Path) -> None:
    with Engine(model, [kvhost(store_down(tmp_path / "up")["connector"])]) as engine:
        outcome = engine.run(DOCUMENTS[:4])
        assert (outcome.finished, outcome.hit_tokens, engine.counters["up"]) == (4, 0, 0)
        (tmp_path / "up").touch()
        engine.step_until(lambda: engine.counters["up"])
        engine.run_in_lockstep(DOCUMENTS[4:8])
        engine.step_until(lambda: engine.counters["stored_bytes"])


def test_corrupting_plugin(model: Path, warm: Json) -> None:
    inner = {"name": "offloading", "options": {"memory": 0} | warm["options"]}
    faulty = {"name": "faulty", "options": {"connector": inner, "seed": 1, "corrupt_load": 0.3, "fail_load": 0.1}}
    with Engine(model, [kvhost(faulty)]) as engine:
        outcome = engine.run(DOCUMENTS)
        assert (outcome.finished, outcome.wrong_blocks) == (len(DOCUMENTS), 0)
        assert 0 < outcome.hit_rate < 0.99
        engine.step_until(lambda: engine.counters["rejected_chunks"])


def test_a_hit_that_never_loads_does_not_spin(model: Path, warm: Json) -> None:
    inner = {"name": "offloading", "options": {"memory": 0} | warm["options"]}
    with Engine(model, [kvhost({"name": "faulty", "options": {"connector": inner, "fail_load": 1}})]) as engine:
        outcome = engine.run(DOCUMENTS[:1])
        assert (outcome.finished, outcome.hit_tokens) == (1, 0)
        engine.step_until(lambda: engine.counters["load_failures"])
        assert engine.counters["load_failures"] == 1


def test_reset_drains_a_frozen_kvhost(model: Path, warm: Json) -> None:
    with Engine(model, [kvhost(warm, silence_timeout=2)]) as engine:
        (bridge,) = bridges()
        submit, submitted = engine.tier.submit_load, []

        def freeze_and_submit(job: Any) -> None:
            freeze(bridge)
            submit(job)
            submitted.append(job.job_id)

        engine.tier.submit_load = freeze_and_submit
        engine.add(DOCUMENTS[0])
        engine.step_until(lambda: submitted)
        engine.tier.drain_jobs()
        assert not bridge.is_running(), "the result came while kvhost could still write to the rows"
        assert [(result.job_id, result.success) for result in engine.tier.get_finished_jobs()] == [(*submitted, False)]
        assert engine.tier.get_finished_jobs() == []


def test_kvhost_leaves_stopping_to_the_engine(model: Path, tmp_path: Path) -> None:
    with Engine(model, [kvhost(disk(tmp_path))]) as engine:
        (bridge,), context = bridges(), ReqContext("later")
        (plugin,) = bridge.children()
        bridge.terminate()
        plugin.terminate()
        engine.step_until(lambda: engine.tier.lookup(b"first", context) is LookupResult.MISS)
        engine.step_until(lambda: engine.tier.lookup(b"second", context) is LookupResult.MISS)
        assert engine.tier._keeper.child.ready
        assert (bridges(), bridge.children()) == ([bridge], [plugin])


def test_lookups_miss_while_kvhost_is_stopping(model: Path, tmp_path: Path) -> None:
    patient = dict.fromkeys(["lookup_timeout", "stop_timeout"], "1m")
    with Engine(model, [kvhost(disk(tmp_path) | patient)]) as engine:
        (bridge,), context = bridges(), ReqContext("waiting")
        (plugin,) = bridge.children()
        freeze(plugin)
        engine.tier.lookup(b"key", context)
        engine.step()
        engine.tier._keeper.child._requests.shutdown(socket.SHUT_WR)
        engine.step_until(lambda: engine.tier.lookup(b"key", context) is LookupResult.MISS)
        assert plugin.is_running(), "the lookup waited for the connector's end"
        plugin.resume()


def test_long_lookup_over_slow_steps_is_no_silence(model: Path, warm: Json, monkeypatch: pytest.MonkeyPatch) -> None:
    with Engine(model, [kvhost(warm, silence_timeout=3)]) as engine, monkeypatch.context() as patch:
        kvhost_process, context, now = engine.tier._keeper.child, ReqContext("long"), time.monotonic()
        patch.setattr(child, "time", SimpleNamespace(monotonic=lambda: now))
        for n in range(200_000):
            engine.tier.lookup(n.to_bytes(36), context)
        engine.step()
        assert kvhost_process._outbox
        while kvhost_process._outbox and kvhost_process.failure is None:
            select.select([], [kvhost_process._requests], [], PATIENCE_SECONDS)
            now += 2
            engine.step()
        assert kvhost_process.failure is None


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_nothing_outlives_a_killed_vllm(model: Path, tmp_path: Path) -> None:
    processes = multiprocessing.get_context("fork")  # It spares importing vLLM again.
    ours, theirs = processes.Pipe()

    def serve() -> None:
        with Engine(model, [kvhost(disk(tmp_path))]) as engine:
            theirs.send(engine.manager.primary_tier._mmap_region.mmap_path)
            signal.pause()

    vllm = processes.Process(target=serve)
    vllm.start()
    theirs.close()
    try:
        rows = Path(ours.recv())
        below = psutil.Process(vllm.pid).children(recursive=True)
    finally:
        vllm.kill()
        vllm.join()
    assert not rows.exists()
    assert len(below) >= 2
    deadline = time.monotonic() + PATIENCE_SECONDS
    for process in below:
        with contextlib.suppress(psutil.NoSuchProcess):
            while process.status() != psutil.STATUS_ZOMBIE:
                assert time.monotonic() < deadline, f"{process} outlived vLLM"
                time.sleep(0.01)


def test_kvhost_stops_in_order_when_nobody_reads(model: Path, tmp_path: Path) -> None:
    """As when vLLM is killed: the connector must still get to flush."""
    with Engine(model, [kvhost(disk(tmp_path))]) as engine:
        kvhost_process = engine.tier._keeper.child
        kvhost_process._reports.shutdown(socket.SHUT_RD)
        kvhost_process._requests.shutdown(socket.SHUT_WR)
        assert kvhost_process._process.wait(PATIENCE_SECONDS) == 0
