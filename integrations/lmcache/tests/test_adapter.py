"""The adapter under a real `lmcache server`. `Worker.load` compares every byte that comes."""

import json
import secrets
import subprocess
import sys
from pathlib import Path

import faults
import pytest
import server as vllm
import torch
from faults import Json, on_disk, wait_until
from lmcache.v1.distributed import api
from lmcache.v1.distributed.l2_adapters.base import L2AdapterInterface
from lmcache_server import LMCache, adapter, prompt

from kvhost_lmcache import KVHostAdapter, keys
from kvhost_lmcache.release import RELEASE

CHUNK_BYTES = 8 << 20


@pytest.fixture
def kv(tmp_path: Path) -> Path:
    return tmp_path / "kv"


def test_bytes_come_back_after_a_restart_but_for_damaged_files(tmp_path: Path, kv: Path) -> None:
    with LMCache(tmp_path, adapter(on_disk(kv))) as server, server.worker() as worker:
        worker.store(prompt(1))
        wait_until(lambda: len(faults.chunk_files(kv)) == 4, "two pieces of each chunk")
        damaged = faults.chunk_files(kv)
        worker.store(prompt(2))
        server.wait_for_stores()
    faults.flip_a_bit(damaged)
    with LMCache(tmp_path, adapter(on_disk(kv))) as server, server.worker() as worker:
        assert worker.load(prompt(2, chunks=3)) == 2
        (bridge,) = faults.bridges(server.pid)
        assert any("lmcache_l1_pool" in mapped.path for mapped in bridge.memory_maps())
        wait_until(lambda: server.metric("loaded_bytes_total") == 2 * CHUNK_BYTES, "the metric")

        assert worker.load(prompt(1)) == 0
        wait_until(lambda: server.metric("rejected_chunks_total"), "the metric")
        wait_until(lambda: "damaged" in faults.operate(bridge, "explain"), "the receipt")
        assert "LMCache" in faults.operate(bridge, "status")
        worker.store(prompt(1))
        server.wait_for_stores()
        assert "was replaced" in faults.operate(bridge, "reload", "--force")
        assert worker.load(prompt(1)) == 2


def test_traffic_is_recorded_for_plan(tmp_path, kv):
    trace = tmp_path / "traffic.jsonl"
    with LMCache(tmp_path, adapter(on_disk(kv))) as server, server.worker() as worker:
        worker.store(prompt(3))
        server.wait_for_stores()
        (bridge,) = faults.bridges(server.pid)
        wait_until(lambda: '"new"' in faults.operate(bridge, "explain", "--json"), "that request to end")
        with faults.recording(bridge, trace, requests=2):
            worker.store(prompt(1) + prompt(2))
            server.wait_for_stores()
            assert worker.load(prompt(1) + prompt(4)) == 2
        assert "2 requests" in subprocess.check_output([bridge.exe(), "plan", trace], text=True)
    assert faults.shared_blocks(trace) == [True, True, False, False]


def test_encrypted_chunks_hit_only_under_their_secret(tmp_path, kv):
    def under(secret):
        return LMCache(tmp_path, adapter(on_disk(kv) | {"cache": {"secret": secret}}))

    ours = secrets.token_hex(32)
    with under(ours) as server, server.worker() as worker:
        worker.store(prompt(1))
        server.wait_for_stores()
    for secret, hits in (ours, 2), (secrets.token_hex(32), 0):
        with under(secret) as server, server.worker() as worker:
            assert worker.load(prompt(1)) == hits


def test_each_fault_is_only_a_miss(tmp_path: Path, kv: Path) -> None:
    with LMCache(tmp_path, adapter(faults.impatient(kv))) as server, server.worker() as worker:
        for seed, (name, strike) in enumerate(faults.STRIKES.items()):

            def hits(tokens: list[int] = prompt(seed)) -> bool:  # noqa: B008
                stored = worker.load(tokens) == 2
                if not stored:
                    worker.store(tokens)
                return stored

            wait_until(hits, "a hit")
            restarts = "restarts_total" if "kvhost" in name else "plugin_restarts_total"
            before = server.metric(restarts)
            server.wait_for_stores()
            strike(*faults.bridges(server.pid))
            assert worker.load(prompt(seed)) == 0 or "killed" in name, "only what was killed is back in time"
            assert server.status()["is_healthy"]
            wait_until(lambda: worker.load(prompt(seed)) == 2, "hits again")  # noqa: B023
            wait_until(lambda: server.metric(restarts) > before, "the restart to be counted")  # noqa: B023


def test_layouts_need_no_option_and_never_mix(tmp_path: Path, kv: Path) -> None:
    """All have the same model's name and tokens, and the first two the same length."""
    layouts = [
        ("(2,64,16,8,128):bfloat16:2", 1),
        ("(2,64,16,8,128):float16:2", 1),
        ("(2,64,16,3,64):float16:30", 1),
        ("(2,64,16,2,64):float16:1", 2),
    ]
    with LMCache(tmp_path, adapter(on_disk(kv))) as server:
        for shapes, ranks in layouts:
            with server.worker(shapes, ranks) as worker:
                assert worker.load(prompt(1)) == 0
                worker.store(prompt(1))
                server.wait_for_stores()
        for shapes, ranks in layouts:
            with server.worker(shapes, ranks) as worker:
                assert worker.load(prompt(1)) == 2
            server.wait_for_stores()


def test_real_weights_under_vllm(tmp_path: Path, kv: Path) -> None:
    tokens = vllm.prompt(1, chunks=2)
    with LMCache(tmp_path, adapter(on_disk(kv) | {"model": {}}, vouched=False)) as lmcache, lmcache.vllm() as server:
        cold = server.complete(tokens)
        own_hit = server.complete(tokens)
        wait_until(lambda: len(faults.chunk_files(kv)) == 4, "two pieces of each chunk")
        lmcache.wait_for_stores()
        server.reset()
        assert server.complete(tokens) == own_hit
        wait_until(lambda: lmcache.metric("loaded_bytes_total"), "the hit to be kvhost's")

        lmcache.wait_for_stores()
        server.reset()
        faults.flip_a_bit(faults.chunk_files(kv))
        assert server.complete(tokens) == cold


def test_an_engine_that_nobody_vouches_for_is_refused(tmp_path, kv):
    with LMCache(tmp_path, adapter(on_disk(kv), vouched=False)) as server, server.worker() as worker:
        worker.store(prompt(1))
        wait_until(lambda: "kvhost neither loads nor stores for 'test-model'" in server.log.read_text(), "the reason")
    assert not faults.chunk_files(kv)


def test_lmcaches_own_check_of_an_adapter(kv: Path) -> None:
    command = [sys.executable, "-m", "lmcache.cli.main", "bench", "l2", "--no-skip-verify", "--data-size-kb", "5000"]
    command += ["--num-keys", "4", "--l2-adapter", json.dumps(adapter(on_disk(kv)))]
    subprocess.run(command, check=True)
    assert faults.chunk_files(kv)


def test_a_store_that_is_down_at_the_start_costs_only_hits(tmp_path: Path) -> None:
    with LMCache(tmp_path, adapter(faults.store_down(tmp_path / "up"))) as server, server.worker() as worker:
        assert worker.load(prompt(1)) == 0
        assert not server.metric("healthy")
        (tmp_path / "up").touch()
        wait_until(lambda: server.metric("healthy"), "the connector")
        worker.store(prompt(1))
        server.wait_for_stores()
        assert worker.load(prompt(1)) == 2


def test_groups_are_looked_up_by_their_own_lengths_and_head_first() -> None:
    asked = [api.ObjectKey(bytes([chunk]), "model", 0, group) for group in (0, 1) for chunk in (0, 1)]
    layouts = [
        api.MemoryLayoutDesc([torch.Size([2, 256, 64])], [torch.bfloat16]),
        api.MemoryLayoutDesc([torch.Size([100]), torch.Size([7])], [torch.uint8, torch.float32]),
    ]
    _, values, tokens = keys.Names(vouched=True).of_lookup(asked, dict(enumerate(layouts)))
    assert tokens == 2 * 256
    assert [value.spans[0].length for value in values] == [65536, 128, 65536, 128]
    assert len({value.name for value in values}) == 4


def test_salts_do_not_share() -> None:
    layout = api.MemoryLayoutDesc([torch.Size([1])], [torch.uint8])
    asked = [api.ObjectKey(b"h", "model", 0, 0, salt) for salt in "ab"]
    first, second = keys.Names(vouched=True).of_lookup(asked, {0: layout}).values
    assert first.name != second.name


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": {}}, "model.revision: is required"),
        ({"kv_cache_dtype": None}, "adapter_params.kv_cache_dtype: is required"),
        ({keys.VOUCHED: False}, "kv_cache_dtype: is not enough .* start vLLM with .*KVHostLMCacheConnector"),
        ({keys.VOUCHED: "no"}, "'no' is neither true nor false"),
        ({"conector": {}}, "adapter_params.conector: kvhost has no such setting"),
        ({"connector": {"name": "nonesuch"}}, "nonesuch"),
    ],
)
def test_a_bad_start_is_explained(kv: Path, changes: Json, message: str) -> None:
    with pytest.raises(Exception, match=message):
        KVHostAdapter(adapter(on_disk(kv) | changes)["adapter_params"])


def test_the_release_is_checked(monkeypatch: pytest.MonkeyPatch) -> None:
    assert RELEASE.installed() == RELEASE.tested
    monkeypatch.setattr(L2AdapterInterface, "__abstractmethods__", {"submit_load_task", "submit_move_task"})
    with pytest.raises(RuntimeError, match="must now have submit_move_task. Install lmcache=="):
        RELEASE.require_known_interface()
