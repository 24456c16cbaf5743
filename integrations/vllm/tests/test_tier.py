"""Starting, settings, and the calls of vLLM one by one."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import workloads
from harness import Engine, Json, Shape, disk, kvhost
from vllm.v1.kv_offload.base import LookupResult, ReqContext
from vllm.v1.kv_offload.cpu import shared_offload_region
from vllm.v1.kv_offload.tiering import base
from vllm.v1.request import RequestStatus

from kvhost_vllm import release, rows

MANUAL = Path(__file__).parents[3] / "docs/vllm.md"


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"connector": {"name": "nonesuch"}}, "nonesuch"),
        ({"connector": {"name": "none"}}, "name a connector"),
        ({"connector": {"job_timeout": "soon"}}, "connector.job_timeout"),
        ({"connector": "mooncake"}, "not a JSON object"),
        ({"conector": {}}, "conector"),
        ({"silence_timeout": "5s"}, "silence_timeout"),
    ],
)
def test_bad_entry_is_explained(model: Path, tmp_path: Path, entry: Json, message: str) -> None:
    with pytest.raises(Exception, match=message):
        Engine(model, [kvhost(disk(tmp_path)) | entry])


def test_vllms_own_keys_for_a_tier_are_taken(model: Path, tmp_path: Path) -> None:
    with Engine(model, [kvhost(disk(tmp_path), locality="REMOTE", access_mode="read")]) as engine:
        assert (engine.tier.locality.name, engine.tier.access_mode.name) == ("REMOTE", "READ")


def test_rows_that_cannot_be_shared_are_refused() -> None:
    with pytest.raises(RuntimeError, match="CPU tier is not in files"):
        rows.open_segments(memoryview(bytearray(1 << 20)))


def test_unknown_interface_is_refused(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.delattr(base, "TransferJob")
    with pytest.raises(RuntimeError, match=f"has no .*TransferJob. Install vllm=={release.TESTED}"):
        release.RELEASE.require_known_interface()


def test_the_tested_release_is_installed() -> None:
    assert release.RELEASE.installed() == release.TESTED
    assert f"vllm=={release.TESTED}" in MANUAL.read_text()


def test_rows_in_several_files(model: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with Engine(model, [kvhost(disk(tmp_path))]) as engine:
        engine.run_in_lockstep(workloads.documents())
    # vLLM splits a CPU tier of 2 GiB or more.
    monkeypatch.setattr(shared_offload_region, "_MIN_SEGMENT_BYTES", 100_000)
    # To reserve addresses it uses a call that conda's Python is built without. Any file does as well.
    monkeypatch.setattr(os, "memfd_create", lambda name: os.open(tmp_path, os.O_TMPFILE | os.O_RDWR), raising=False)
    with Engine(model, [kvhost(disk(tmp_path))]) as engine:
        assert len(engine.manager.primary_tier._mmap_region._segments) > 2
        outcome = engine.run_in_lockstep(workloads.documents())
    assert outcome.wrong_blocks == 0
    assert outcome.hit_rate > 0.9


def test_aborted_requests_leave_nothing_behind(model: Path, tmp_path: Path) -> None:
    with Engine(model, [kvhost(disk(tmp_path))], Shape(concurrency=1)) as engine:
        engine.run_in_lockstep(workloads.documents())
        for steps, document in enumerate(workloads.documents(6)):
            name = engine.add(document)
            for _ in range(steps):
                engine.step()
            engine.scheduler.finish_requests(name, RequestStatus.FINISHED_ABORTED)
        assert engine.run(workloads.documents(6)).wrong_blocks == 0
        assert not any([engine.tier._requests, engine.tier._unasked, engine.tier._lookups, engine.tier._jobs])


def test_a_request_finds_what_it_stored_after_a_miss(model: Path, tmp_path: Path) -> None:
    with Engine(model, [kvhost(disk(tmp_path))]) as engine:
        tier, context = engine.tier, ReqContext("preempted")

        def answer() -> Any:
            engine.step_until(lambda: tier.lookup(b"key", context) is not LookupResult.RETRY)
            return tier.lookup(b"key", context)

        assert answer() is LookupResult.MISS
        tier.submit_store(base.TransferJob(1, [b"key"], np.array([0]), False, context))
        engine.settle()
        assert [result.success for result in tier.get_finished_jobs()] == [True]
        assert answer() is LookupResult.HIT


def test_a_failed_load_names_the_keys_that_did_load(model: Path, tmp_path: Path) -> None:
    with Engine(model, [kvhost(disk(tmp_path))]) as engine:
        tier, context = engine.tier, ReqContext("partial")
        engine.rows[:5] = np.arange(5)[:, None]
        tier.submit_store(base.TransferJob(1, [b"a", b"b"], np.array([0, 1]), False, context))
        engine.settle()
        tier.submit_load(base.TransferJob(2, [b"a", b"b", b"absent"], np.array([3, 2, 4]), True, context))
        engine.settle()
        _, load = tier.get_finished_jobs()
        assert (load.job_id, load.success, load.successful_keys) == (2, False, [b"a", b"b"])
        assert (engine.rows[:5] == [[0], [1], [1], [0], [4]]).all()
