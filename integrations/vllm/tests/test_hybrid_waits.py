# mypy: ignore-errors
"""A hybrid model's hit, in stages, under vLLM's own scheduler. No bytes are checked here; test_handoff.py does that."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

import harness
import pytest
import workloads
from harness import Engine, Shape, disk, finished_step, kvhost
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core.single_type_kv_cache_manager import SlidingWindowManager

SHAPE = Shape(gpu_blocks=256, concurrency=1)
PROMPTS = workloads.documents(2, chunks=24)


class HybridEngine(Engine):
    def _work(self, plan: Any) -> Any:
        return finished_step(self.scheduler, plan)


def keep_every_window(config: Any) -> None:
    config.cache_config.prefix_cache_retention_interval = None


@pytest.fixture(autouse=True)
def second_group(monkeypatch: pytest.MonkeyPatch) -> None:
    def with_window(num_blocks: int, kv_cache_tensors: list[Any], kv_cache_groups: list[Any]) -> Any:
        manager = kv.ManagerConfig(SlidingWindowManager, SlidingWindowManager.Params(sliding_window=SHAPE.chunk_tokens))
        group = kv.KVCacheGroup.from_layers({"window": kv.KVCacheLayerConfig(manager, SHAPE.attention)})
        (tensor,) = kv_cache_tensors
        overlay = kv.KVCacheTensor(tensor.size, ["window"], tensor.layer_stride, tensor.block_stride)
        return kv.KVCacheConfig(num_blocks, [tensor, overlay], [*kv_cache_groups, group])

    monkeypatch.setattr(harness, "kv", SimpleNamespace(**vars(kv) | {"KVCacheConfig": with_window}))


def test_a_long_hit_comes_in_stages(model: Path, tmp_path: Path) -> None:
    with HybridEngine(model, [kvhost(disk(tmp_path))], SHAPE, keep_every_window) as engine:
        engine.run_in_lockstep(PROMPTS)
    # A chunk takes 0.1 s to load and 0.4 s to compute, so the credit does not cover a whole load.
    link = {"name": "faulty", "options": {"bandwidth": "40KB", "connector": disk(tmp_path)}}
    with HybridEngine(model, [kvhost(link, scheduler={"load_policy": "auto"})], SHAPE, keep_every_window) as engine:
        # The stand-in's own steps must not change the measure, and the tier's clock ends no wait.
        engine.tier._steps.measure = list
        engine.tier._end_wait_if_overdue = lambda request: False
        engine.tier._keeper.send({"op": "step", "prefills": [(0, SHAPE.chunk_tokens)], "seconds": 0.4})
        engine.run(PROMPTS[:1])  # This measures the store.
        engine.tier.submit_load = loads = Mock(wraps=engine.tier.submit_load)
        assert engine.run(PROMPTS[1:]).hit_tokens == 24 * SHAPE.chunk_tokens
        assert loads.call_count > 1
