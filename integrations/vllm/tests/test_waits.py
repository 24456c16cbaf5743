# mypy: ignore-errors
"""How long a request waits for kvhost, under vLLM's own scheduler. The tier's clock moves only when a test moves it."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import models
import pytest
import workloads
from faults import bridges, freeze, wait_until
from harness import Engine, Json, Shape, disk, kvhost
from server import Server, prompt
from vllm.v1.core.sched.interface import PauseState
from vllm.v1.engine.core import EngineCoreProc, EngineShutdownState

from kvhost_vllm import tier as tier_module

CHUNK_TOKENS = Shape().chunk_tokens
LONG = workloads.documents(4, chunks=24)
AUTO = {"load_policy": "auto"}


@pytest.fixture(scope="module")
def warm(model: Path, tmp_path_factory: pytest.TempPathFactory) -> Json:
    """A connector whose disk holds the long prompts."""
    connector = disk(tmp_path_factory.mktemp("kv"))
    with Engine(model, [kvhost(connector)], Shape(concurrency=1)) as engine:
        engine.run_in_lockstep(LONG)
    return connector


@pytest.fixture
def clock(monkeypatch: pytest.MonkeyPatch) -> Any:
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(tier_module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


def hung(connector: Json) -> Json:
    return {"name": "faulty", "options": {"delay": "1h", "connector": connector}, "job_timeout": "1h"}


def name_our_connector(config: Any) -> None:
    transfer = config.kv_transfer_config
    extra = transfer.kv_connector_extra_config
    transfer.kv_connector, transfer.kv_connector_module_path = "KVHostConnector", "kvhost_vllm.connector"
    transfer.kv_connector_extra_config = {key: extra[key] for key in ("block_size", "cpu_bytes_to_use")} | {
        key: extra["secondary_tiers"][0][key] for key in ("connector", "scheduler", "silence_timeout")
    }


@pytest.mark.parametrize(("requests", "rows"), [(1, 23), (4, 23), (4, 30)])
def test_a_prefix_larger_than_the_cpu_tier_hits_what_fits(model: Path, warm: Json, requests: int, rows: int) -> None:
    fits = min(rows, 24)
    with Engine(model, [kvhost(warm, access_mode="read")], Shape(cpu_rows=rows, gpu_blocks=256)) as engine:
        submit, loaded = engine.tier.submit_load, []

        def count_and_submit(job: Any) -> None:
            loaded.extend(job.keys)
            assert len(loaded) <= 24 * requests, "the prefix evicts its own rows, and loads them again"
            submit(job)

        engine.tier.submit_load = count_and_submit
        outcome = engine.run(LONG[:requests])
    assert outcome.wrong_blocks == 0
    assert outcome.hit_tokens == requests * fits * CHUNK_TOKENS


@pytest.mark.parametrize("fault", ["hung store", "kvhost frozen at the lookup", "kvhost frozen at the load"])
@pytest.mark.parametrize("adjust", [None, name_our_connector], ids=["tier", "connector"])
def test_a_wait_ends_with_its_credit(model: Path, warm: Json, clock: Any, fault: str, adjust: Any) -> None:
    connector = hung(warm) if fault == "hung store" else warm
    # kvhost's own clock is the real one, so a busy machine could spend a short credit before the load begins.
    entry = kvhost(connector | {"job_timeout": "1h", "stop_timeout": "1s"}, silence_timeout=3600)
    with Engine(model, [entry], adjust=adjust) as engine:
        (bridge,) = bridges()
        submit, loads = engine.tier.submit_load, []

        def strike_and_submit(job: Any) -> None:
            if fault == "kvhost frozen at the load":
                freeze(bridge)
            loads.append(job)
            submit(job)

        engine.tier.submit_load = strike_and_submit
        if fault == "kvhost frozen at the lookup":
            freeze(bridge)
        engine.add(LONG[0])
        engine.step_until(lambda: loads or "lookup" in fault)
        for _ in range(5):
            engine.step()
        assert not engine.scheduler.running

        clock.now += 3601
        for _ in range(5):
            engine.step()
        assert (engine.outcome.finished, engine.outcome.hit_tokens) == (1, 0)
        if fault == "kvhost frozen at the load":
            assert engine.manager.primary_tier.num_deferred_release_chunks == 24, "kvhost may still write there"
        bridge.resume()
        engine.step_until(lambda: not engine.manager.primary_tier.num_deferred_release_chunks)
        assert engine.outcome.wrong_blocks == 0


def test_a_load_that_ends_early_keeps_its_leading_chunks(model: Path, warm: Json, clock: Any) -> None:
    link = {"name": "faulty", "options": {"bandwidth": "40KB", "connector": warm}, "stop_timeout": "1s"}
    with Engine(model, [kvhost(link, scheduler=AUTO)], adjust=name_our_connector) as engine:
        # An engine so slow that no machine is too busy for the lookup.
        engine.tier._keeper.send({"op": "step", "prefills": [(0, 512)], "seconds": 100})
        engine.add(LONG[0])
        engine.step_until(lambda: any(job.keys[0] in job.verified for job in engine.tier._jobs.values()))
        (bridge,) = bridges()
        freeze(bridge)
        clock.now += 1e6
        engine.step_until(lambda: engine.outcome.finished)
        bridge.resume()
        assert 0 < engine.outcome.hit_tokens < 24 * CHUNK_TOKENS
        assert engine.outcome.wrong_blocks == 0


def test_a_reset_and_a_shutdown_do_not_wait_for_stores(model: Path, tmp_path: Path) -> None:
    entry = kvhost(hung(disk(tmp_path)) | {"lookup_timeout": "100ms", "stop_timeout": "5m"})
    with Engine(model, [entry]) as engine:
        process = engine.tier._keeper.child._process
        for document, reset in zip(LONG, [True, False], strict=False):
            finished = engine.outcome.finished
            engine.add(document)
            engine.step_until(lambda: engine.outcome.finished > finished and engine.tier._jobs)  # noqa: B023
            if reset:
                assert engine.scheduler.reset_prefix_cache(reset_connector=True)
                assert not engine.tier._jobs
    assert process.returncode == 0, "the connector had to be killed"


@pytest.mark.parametrize("stop", ["sleep", "shutdown"])
def test_a_server_that_stops_waits_only_briefly_for_stores(model: Path, tmp_path: Path, clock: Any, stop: str) -> None:
    """Unlike the scheduler, a server begins neither while it has work, and an open store is work."""
    with Engine(model, [kvhost(hung(disk(tmp_path)) | {"lookup_timeout": "100ms"})]) as engine:
        core = engine.tier._core = object.__new__(EngineCoreProc)
        core.scheduler, core.engines_running, core.batch_queue = engine.scheduler, False, None
        core.shutdown_state = EngineShutdownState.RUNNING
        engine.add(LONG[0])
        engine.step_until(lambda: engine.outcome.finished)
        for _ in range(4):
            clock.now += 10
            engine.step()
        assert core.has_work()

        if stop == "sleep":
            engine.scheduler.set_pause_state(PauseState.PAUSED_NEW)
        else:
            core.shutdown_state = EngineShutdownState.SHUTTING_DOWN
        engine.step()
        clock.now += 10
        engine.step_until(lambda: not core.has_work())


def test_a_short_request_does_not_wait_for_a_long_ones_load(model: Path, warm: Json, clock: Any) -> None:
    entry = kvhost(hung(warm), scheduler=AUTO)
    with Engine(model, [entry], adjust=name_our_connector) as engine:
        # The long prompt then has a credit of 240 s, and the short one of 20 s.
        engine.tier._keeper.send({"op": "step", "prefills": [(0, CHUNK_TOKENS)], "seconds": 100})
        engine.add(LONG[0])
        engine.step_until(lambda: engine.tier._jobs)
        short = engine.add(LONG[0][: 2 * CHUNK_TOKENS + 1])
        for seconds, waits in [(0, True), (19, True), (2, False)]:
            clock.now += seconds
            for _ in range(4):
                engine.step()
            assert (short in engine.scheduler.requests) == waits
        assert engine.tier._open_loads()


def test_a_load_goes_on_while_vllm_has_no_room_for_its_request(model: Path, warm: Json, clock: Any) -> None:
    with Engine(model, [kvhost(hung(warm))], adjust=name_our_connector) as engine:
        engine.add(LONG[0])
        engine.add(LONG[1])
        engine.step_until(lambda: len(engine.tier._open_loads()) == 2)
        clock.now += 3601
        # The first takes all of one step's budget, and a part of the next.
        for open_loads in (1, 0):
            engine.step()
            assert len(engine.tier._open_loads()) == open_loads


def test_kvhost_is_restarted_while_the_engine_is_idle(model: Path, warm: Json) -> None:
    with Engine(model, [kvhost(warm)]) as engine:
        (first,) = bridges()
        first.kill()
        wait_until(lambda: any(bridge != first and bridge.children() for bridge in bridges()), "another kvhost")
        engine.step_until(lambda: engine.tier._keeper.ready and engine.tier._keeper.child._process.pid != first.pid)
        assert engine.run(LONG[:1]).hit_tokens == 24 * CHUNK_TOKENS


def test_a_real_server_does_not_wait_for_a_hung_store(tmp_path: Path) -> None:
    """Nothing but the credit can end these waits, from the first request after the start."""
    model, store = models.write(tmp_path / "model", 0), disk(tmp_path / "kv")
    with Server(tmp_path, kvhost(store), models.ARGUMENTS, model) as first:
        first.wait_until_on()
        cold = [first.complete(prompt(seed, 2)) for seed in range(3)]
        first.forget()
        assert first.complete(prompt(2, 2)).cached_tokens
    with Server(tmp_path, kvhost(hung(store), scheduler=None), models.ARGUMENTS, model) as server:
        server.wait_until_on()
        assert [server.complete(prompt(seed, 2)) for seed in range(3)] == cold
        wait_until(lambda: server.metric("vllm:kvhost_prefill_tokens_per_second"), "vLLM's speed")
