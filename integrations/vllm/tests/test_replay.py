"""Hits rise over vLLM alone, and outlive the process."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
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


def serve_documents(model: Path, tier: Json) -> Outcome:
    with Engine(model, [tier]) as engine:
        return engine.run_in_lockstep(workloads.documents())


def test_new_process_hits_what_the_last_stored(model: Path, tmp_path: Path, mooncake: Json) -> None:
    tiers = [kvhost(disk(tmp_path)), kvhost(mooncake)]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as other_process:
        for cold in other_process.map(serve_documents, [model] * len(tiers), tiers):
            assert cold.hit_tokens == 0
    for tier in tiers:
        warm = serve_documents(model, tier)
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


def test_model_with_a_sliding_window(model: Path, tmp_path: Path) -> None:
    for hit_rate in (0, pytest.approx(1, abs=0.1)):
        with Engine(model, [kvhost(disk(tmp_path))], Shape(window=1024, gpu_blocks=256)) as engine:
            outcome = engine.run_in_lockstep(workloads.documents())
        assert (outcome.hit_rate, outcome.wrong_blocks) == (hit_rate, 0)


def test_the_stand_in_notices_a_wrong_byte(model: Path) -> None:
    with Engine(model, [], Shape(gpu_blocks=32, concurrency=1)) as engine:
        engine.run(workloads.documents(4))
        engine.rows[:, 7] ^= 1
        assert engine.run(workloads.documents(1)).wrong_blocks > 0
