"""The back end under SGLang's controller. `Engine.load` compares every byte that comes."""

import fnmatch
import functools
import secrets
import subprocess
from pathlib import Path
from typing import Any

import faults
import pytest
import rig
import torch
from faults import on_disk
from prometheus_client import REGISTRY
from rig import PAGE_TOKENS, TOKENS, Engine, Json, carries_over, prompt
from sglang.srt.mem_cache import hicache_storage
from sglang.srt.mem_cache.hicache_storage import PoolName

from kvhost_client.staging import Staging
from kvhost_sglang import engine as identity
from kvhost_sglang.release import RELEASE


@pytest.fixture
def model(tmp_path):
    return rig.write_model(tmp_path / "model")


@pytest.fixture
def kv(tmp_path):
    return tmp_path / "kv"


def metric(name: str) -> float:
    ranks = {"tp_rank": "0", "pp_rank": "0", "dp_rank": "0"}
    return REGISTRY.get_sample_value(f"sglang:kvhost_{name}", ranks) or 0.0


def test_real_pages_hit_after_a_restart(model: Path, kv: Path) -> None:
    qwen3_8b = functools.partial(rig.mha, 36)
    with Engine(model, on_disk(kv), qwen3_8b) as engine:
        assert engine.load(prompt(1)) == 0
        assert engine.store(prompt(1)) == TOKENS
    assert not faults.bridges(), "kvhost outlived its back end"
    before = metric("loaded_bytes_total")
    with Engine(model, on_disk(kv), qwen3_8b) as engine:
        assert engine.load(prompt(1) + prompt(2)) == TOKENS
        faults.wait_until(lambda: metric("loaded_bytes_total") - before == TOKENS * 144 * 1024, "the metric")
        (bridge,) = faults.bridges()
        loaded = f'"loaded_tokens":{{"disk":{TOKENS}}}'
        faults.wait_until(lambda: loaded in faults.operate(bridge, "explain", "--json"), "the receipt")
        assert "Not emptied: SGLang" in faults.operate(bridge, "purge")
        assert not faults.chunk_files(kv)


def test_traffic_is_recorded_for_plan(model, kv, tmp_path):
    trace = tmp_path / "traffic.jsonl"
    with Engine(model, on_disk(kv)) as engine:
        (bridge,) = faults.bridges()
        with faults.recording(bridge, trace, requests=2):
            assert engine.load(prompt(1) + prompt(2)) == 0
            assert engine.store(prompt(1)) == TOKENS
            assert engine.load(prompt(1) + prompt(3)) == TOKENS
        assert "2 requests" in subprocess.check_output([bridge.exe(), "plan", trace], text=True)
    assert faults.shared_blocks(trace) == [True] * 4 + [False] * 4


def test_encrypted_pages_hit_only_under_their_secret(model, kv):
    ours, other = ({"kvhost": on_disk(kv) | {"cache": {"secret": secrets.token_hex(32)}}} for _ in range(2))
    assert carries_over(model, kv, ours, ours)
    assert not carries_over(model, kv, ours, other)


@pytest.mark.parametrize("device", [rig.mha, rig.mla])
@pytest.mark.parametrize("layout", ["layer_first", "page_first", "page_first_direct"])
def test_both_interfaces_share_each_layout(model: Path, kv: Path, device: Any, layout: str) -> None:
    backend = "direct" if layout == "page_first_direct" else "kernel"
    in_place = {"device": device, "hicache_mem_layout": layout, "hicache_io_backend": backend}
    by_copy = in_place | {"extra": {"interface_v1": 0}}
    assert carries_over(model, kv / "a", in_place, by_copy)
    assert carries_over(model, kv / "b", by_copy, in_place)


@pytest.mark.parametrize("allocator", ["shm", "default"])
def test_only_a_pool_that_is_not_shared_is_staged(model, kv, allocator, monkeypatch):
    staged = []
    for name in ("gather", "scatter"):
        copy = getattr(Staging, name)
        monkeypatch.setattr(Staging, name, lambda *given, copy=copy: staged.append(copy(*given)))
    engine = {"side_pools": [PoolName.MAMBA], "extra": {"allocator": allocator}}
    assert carries_over(model, kv, engine, engine)
    assert bool(staged) == (allocator == "default")


INDEXERS = {
    "DSA": {"device": rig.dsa},
    "DSA in FP4": {"device": functools.partial(rig.dsa, use_fp4_indexer=True)},
    "compressed": {"indexer": rig.compressed_indexer},
    "keys only": {"indexer": rig.keys_only_indexer},
}


@pytest.mark.parametrize("indexer", INDEXERS)
@pytest.mark.parametrize("layout", ["layer_first", "page_first"])
def test_a_sparse_indexers_pages_come_back(model, kv, indexer, layout):
    engine = INDEXERS[indexer] | {"hicache_mem_layout": layout}
    assert carries_over(model, kv, engine, engine)


def test_kv_is_no_hit_without_its_indexer(model, kv):
    with Engine(model, on_disk(kv), rig.dsa) as engine:
        engine.store(prompt(1))
    min(faults.chunk_files(kv), key=lambda file: file.stat().st_size).unlink()
    with Engine(model, on_disk(kv), rig.dsa) as engine:
        assert engine.load(prompt(1)) < TOKENS


@pytest.mark.parametrize("side", [[PoolName.SWA], [PoolName.MAMBA], [PoolName.SWA, PoolName.MAMBA]], ids="+".join)
def test_a_hybrid_model_resumes_only_where_every_pool_can(model: Path, kv: Path, side: list[str]) -> None:
    long = prompt(1, 6)
    with Engine(model, on_disk(kv), side_pools=side) as engine:
        engine.store(long[: 2 * PAGE_TOKENS])
        engine.store(long)
    with Engine(model, on_disk(kv), side_pools=side) as engine:
        assert engine.load(long) == 6 * PAGE_TOKENS
        assert engine.load(long[: 5 * PAGE_TOKENS]) == 2 * PAGE_TOKENS


def test_damaged_files_miss_and_are_stored_again(model: Path, kv: Path) -> None:
    with Engine(model, on_disk(kv)) as engine:
        engine.store(prompt(1))
    faults.flip_a_bit(faults.chunk_files(kv))
    before = metric("rejected_chunks_total")
    with Engine(model, on_disk(kv)) as engine:
        assert engine.load(prompt(1)) == 0
        faults.wait_until(lambda: metric("rejected_chunks_total") > before, "the metric")
        engine.store(prompt(1))
        assert engine.load(prompt(1)) == TOKENS


@pytest.mark.parametrize("strike", faults.STRIKES)
def test_a_fault_between_lookup_and_load_is_a_miss(model: Path, kv: Path, strike: str) -> None:
    with Engine(model, on_disk(kv)) as engine:
        engine.store(prompt(1))
    with Engine(model, faults.impatient(kv)) as engine:
        load = engine.controller.page_get_func
        struck: list[int] = []

        def strike_and_load(*arguments: Any) -> int:
            engine.controller.page_get_func = load
            faults.STRIKES[strike](*faults.bridges())
            struck.append(load(*arguments))
            return struck[0]

        engine.controller.page_get_func = strike_and_load
        faults.wait_until(lambda: engine.load(prompt(1)) or struck, "a lookup to hit")
        assert struck == [0] or "killed" in strike, "only what was killed is back in time for the load"
        faults.wait_until(lambda: engine.load(prompt(1)) == TOKENS, "hits again")
        assert not engine.controller.dead_storage_workers()


def test_a_store_that_is_down_at_the_start_costs_only_hits(model: Path, tmp_path: Path) -> None:
    with Engine(model, faults.store_down(tmp_path / "up")) as engine:
        assert (engine.store(prompt(1)), engine.load(prompt(1))) == (0, 0)
        (tmp_path / "up").touch()
        faults.wait_until(lambda: engine.store(prompt(1)), "the connector")
        assert engine.load(prompt(1)) == TOKENS


FP8 = {"device": functools.partial(rig.mha, dtype=torch.float8_e4m3fn)}
DIFFERENT: dict[str, tuple[Json, Json]] = {
    "8-bit format": (FP8, {"device": functools.partial(rig.mha, dtype=torch.float8_e5m2)}),
    "layout": ({}, {"hicache_mem_layout": "layer_first"}),
    "rope": ({}, {"json_model_override_args": '{"rope_theta": 1000000}'}),
    "revision": ({}, {"revision": "other"}),
    "a flag that nobody listed": ({}, {"enable_tf32_matmul": True}),
    "rank": ({"tp_size": 2}, {"tp_size": 2, "rank": 1}),
}
ALIKE: dict[str, tuple[Json, Json]] = {
    "replica": ({}, {"port": 1234, "nccl_port": 99, "hicache_ratio": 3.0, "served_model_name": "b", "api_key": "k"}),
    "rank of MLA": ({"tp_size": 2, "device": rig.mla}, {"tp_size": 2, "rank": 1, "device": rig.mla}),
    "rank of an indexer": ({"tp_size": 2, "device": rig.dsa}, {"tp_size": 2, "rank": 1, "device": rig.dsa}),
}


@pytest.mark.parametrize("what", DIFFERENT | ALIKE)
def test_only_the_same_kv_is_shared(model: Path, kv: Path, what: str) -> None:
    assert carries_over(model, kv, *(DIFFERENT | ALIKE)[what]) == (what in ALIKE)


@pytest.mark.parametrize(
    ("variable", "counts"),
    [
        ("SGLANG_RUN_ID", False),
        ("SGLANG_ROUTER_PORT_80_TCP", False),
        # SGLang reads the first without declaring it, and the second has no prefix.
        ("SGLANG_QK_RMSNORM_TORCH", True),
        ("USE_TRITON_W8A8_FP8_KERNEL", True),
    ],
)
def test_only_variables_that_sglang_reads_count(model, kv, monkeypatch, variable, counts):
    with Engine(model, on_disk(kv)) as engine:
        engine.store(prompt(1))
    monkeypatch.setenv(variable, "1")
    with Engine(model, on_disk(kv)) as engine:
        assert engine.load(prompt(1)) == (0 if counts else TOKENS)


def test_every_neutral_pattern_names_a_setting(model: Path, kv: Path) -> None:
    with Engine(model, on_disk(kv)):
        names = identity.settings()
    assert [p for p in identity.NEUTRAL if "." in p and not fnmatch.filter(names, p)] == []


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"kvhost": {"prefill_tokens_per_second": "fast"}}, "prefill_tokens_per_second: 'fast' is not a number"),
        ({"kvhost": {"conector": {}}}, "kvhost.conector: kvhost has no such setting"),
        ({"extra": {"connector": {}}}, "connector: kvhost's settings go one level down"),
        ({"side_pools": [PoolName.DRAFT]}, "does not support the host pool draft"),
    ],
)
def test_a_bad_start_is_explained(model: Path, kv: Path, changes: Json, message: str) -> None:
    good: Json = {"kvhost": on_disk(kv)}
    with pytest.raises(Exception, match=message):
        Engine(model, **good | changes)
    assert not faults.bridges()


def test_the_release_is_checked(monkeypatch: pytest.MonkeyPatch, caplog: pytest.LogCaptureFixture) -> None:
    assert RELEASE.installed() == RELEASE.tested
    monkeypatch.setattr("sglang.__version__", "9.9")
    RELEASE.require_known_interface()
    assert f"tested with SGLang {RELEASE.tested}, and this is 9.9" in caplog.text
    monkeypatch.delattr(hicache_storage.HiCacheStorage, "batch_get_v2")
    with pytest.raises(RuntimeError, match="HiCacheStorage has no batch_get_v2. Install sglang=="):
        RELEASE.require_known_interface()
