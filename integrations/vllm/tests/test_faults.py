"""Whatever happens to the plugin or to kvhost, every request finishes with right bytes."""

import signal
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import pytest
import workloads
from harness import Engine, Json, disk, kvhost

DOCUMENTS = workloads.documents()


@pytest.fixture
def warm(model: Path, tmp_path: Path) -> Iterator[Json]:
    """A connector whose disk holds the documents."""
    with Engine(model, [kvhost(disk(tmp_path))]) as engine:
        engine.run(DOCUMENTS)
    yield disk(tmp_path)
    assert not bridges(), "kvhost outlived its engine"


def bridges() -> list[Any]:
    return [child for child in psutil.Process().children() if child.name() == "kvhost"]


@pytest.mark.parametrize("during", ["load", "store"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("victim", ["kvhost", "plugin"])
def test_process_fails(model: Path, warm: Json, victim: str, how: int, during: str) -> None:
    tier = kvhost(warm | {"job_timeout": "2s", "lookup_timeout": "2s"}, silence_timeout=3)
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
            bridge.suspend()
            submit(job)
            submitted.append(job.job_id)

        engine.tier.submit_load = freeze_and_submit
        engine.add(DOCUMENTS[0])
        engine.step_until(lambda: submitted)
        engine.tier.drain_jobs()
        assert not bridge.is_running(), "the result came while kvhost could still write to the rows"
        assert [(result.job_id, result.success) for result in engine.tier.get_finished_jobs()] == [(*submitted, False)]
        assert engine.tier.get_finished_jobs() == []
