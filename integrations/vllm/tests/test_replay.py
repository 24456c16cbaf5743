"""Hits rise over vLLM alone, on more traffic than a CPU could compute."""

from pathlib import Path

import pytest
import workloads
from harness import Engine, Json, Outcome, Shape, disk, kvhost

# The GPU and the CPU tier each hold about two of the longest prompts.
TRACE_SHAPE = Shape(gpu_blocks=1024, cpu_rows=512)


@pytest.fixture(params=["disk", "mooncake"])
def connector(request: pytest.FixtureRequest, tmp_path: Path) -> Json:
    chosen: Json = disk(tmp_path) if request.param == "disk" else request.getfixturevalue("mooncake")
    return chosen


def replay_trace(model: Path, tiers: list[Json]) -> Outcome:
    if not workloads.CONVERSATION.exists():
        pytest.skip(f"{workloads.CONVERSATION} is not here")
    with Engine(model, tiers, TRACE_SHAPE) as engine:
        outcome = engine.run_in_lockstep(workloads.conversation(1000))
    print("kvhost's counts:", dict(+engine.counters))
    assert (outcome.finished, outcome.wrong_blocks) == (1000, 0)
    return outcome


@pytest.fixture(scope="module")
def alone(model: Path) -> Outcome:
    return replay_trace(model, [])


def test_trace_hits_rise(model: Path, alone: Outcome, connector: Json) -> None:
    outcome = replay_trace(model, [kvhost(connector)])
    print(f"hits: {alone.hit_rate:.2%} alone, {outcome.hit_rate:.2%} with {connector.get('name', 'disk')}")
    assert outcome.hit_rate > 5 * alone.hit_rate > 0


def test_documents_hit_after_vllm_has_evicted_them(model: Path, tmp_path: Path) -> None:
    def second_pass(tiers: list[Json]) -> Outcome:
        with Engine(model, tiers, Shape(gpu_blocks=64, cpu_rows=64)) as engine:
            engine.run_in_lockstep(workloads.documents())
            return engine.run_in_lockstep(workloads.documents())

    assert second_pass([]).hit_tokens == 0
    warm = second_pass([kvhost(disk(tmp_path))])
    assert warm.wrong_blocks == 0
    assert warm.hit_rate > 0.9


def serve_documents(model: Path, tier: Json) -> Outcome:
    with Engine(model, [tier]) as engine:
        return engine.run_in_lockstep(workloads.documents())


def test_mooncake_outlives_the_engine(model: Path, mooncake: Json) -> None:
    assert serve_documents(model, kvhost(mooncake)).hit_tokens == 0
    warm = serve_documents(model, kvhost(mooncake))
    assert warm.wrong_blocks == 0
    assert warm.hit_rate > 0.9


def test_multi_reaches_its_second_child(model: Path, tmp_path: Path) -> None:
    serve_documents(model, kvhost(disk(tmp_path)))
    children = [
        {"name": "offloading", "id": "near", "options": {"memory": "8MiB"}},
        {"name": "offloading", "id": "far", "options": {"memory": 0, "disk": {"path": str(tmp_path)}}},
    ]
    outcome = serve_documents(model, kvhost({"name": "multi", "options": {"connectors": children}}))
    assert outcome.wrong_blocks == 0
    assert outcome.hit_rate > 0.9


def test_the_stand_in_notices_a_wrong_byte(model: Path) -> None:
    with Engine(model, [], Shape(gpu_blocks=32, concurrency=1)) as engine:
        engine.run(workloads.documents(4))
        engine.rows[:, 7] ^= 1
        assert engine.run(workloads.documents(1)).wrong_blocks > 0
