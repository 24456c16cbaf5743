"""Whatever changes the bytes of a row must miss, though vLLM's own key stays the same."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import vllm
import workloads
from harness import Engine, Json, Shape, disk, kvhost, write_model
from huggingface_hub import ResolvedRevision
from vllm.config import MultiModalConfig
from vllm.v1.attention.backends.registry import AttentionBackendEnum

DOCUMENT = workloads.documents(1)


@pytest.fixture(scope="module")
def store(model: Path, tmp_path_factory: pytest.TempPathFactory) -> Json:
    """A connector that holds the document, and takes no more."""
    connector = disk(tmp_path_factory.mktemp("kv"))
    with Engine(model, [kvhost(connector)]) as engine:
        engine.run(DOCUMENT)
    return connector | {"role": "consumer"}


def hits(model: Path, tier: Json, shape: Shape | None = None, adjust: Callable[[Any], None] | None = None) -> int:
    with Engine(model, [tier], shape, adjust) as engine:
        return engine.run(DOCUMENT).hit_tokens


def test_capacity_and_placement_change_nothing(model: Path, store: Json, monkeypatch: pytest.MonkeyPatch) -> None:
    def another_replica(config: Any) -> None:
        config.parallel_config.data_parallel_index = 3

    for name in ("VLLM_DP_RANK", "VLLM_NIXL_SIDE_CHANNEL_PORT", "VLLM_LOOPBACK_IP", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "3")
    shape = Shape(gpu_blocks=64, cpu_rows=32, concurrency=2)
    assert hits(model, kvhost(store), shape, another_replica) == len(DOCUMENT[0]) - 1


@pytest.mark.parametrize(
    ("section", "name", "value"),
    [
        ("model_config", "quantization", "fp8"),
        ("cache_config", "cache_dtype", "fp8"),
        ("cache_config", "kv_cache_layout", "LBHNC"),
        ("cache_config", "kv_sharing_fast_prefill", True),
        ("attention_config", "backend", AttentionBackendEnum.TRITON_ATTN),
        ("parallel_config", "tensor_parallel_size", 2),
        ("parallel_config", "pipeline_parallel_size", 2),
        ("load_config", "load_format", "dummy"),
    ],
)
def test_setting_misses(model: Path, store: Json, section: str, name: str, value: object) -> None:
    assert hits(model, kvhost(store), adjust=lambda config: setattr(getattr(config, section), name, value)) == 0


@pytest.mark.parametrize(
    ("name", "value"), [("VLLM_ROCM_SHUFFLE_KV_CACHE_LAYOUT", "1"), ("VLLM_SSM_CONV_STATE_LAYOUT", "DS")]
)
def test_variable_misses(model: Path, store: Json, monkeypatch: pytest.MonkeyPatch, name: str, value: str) -> None:
    monkeypatch.setenv(name, value)
    assert hits(model, kvhost(store)) == 0


def test_platform_plugins_setting_misses(model: Path, store: Json) -> None:
    assert hits(model, kvhost(store), adjust=lambda config: config.additional_config.update(kv_layout="nz")) == 0


def test_image_processing_misses(model: Path, tmp_path: Path) -> None:
    def processed(normalize: bool) -> Callable[[Any], None]:
        images = MultiModalConfig(mm_processor_kwargs={"do_normalize": normalize})
        return lambda config: setattr(config.model_config, "multimodal_config", images)

    tier = kvhost(disk(tmp_path))
    assert [hits(model, tier, adjust=processed(how)) > 0 for how in (True, True, False)] == [False, True, False]


@pytest.mark.parametrize(
    "change", [{"block_tokens": 128}, {"chunk_tokens": 1024}, {"head_size": 4}, {"chunk_tokens": 256, "head_size": 4}]
)
def test_shape_misses(model: Path, store: Json, change: Json) -> None:
    assert hits(model, kvhost(store), dataclasses.replace(Shape(), **change)) == 0


def test_other_model_misses(store: Json, tmp_path: Path) -> None:
    assert hits(write_model(tmp_path), kvhost(store)) == 0


def test_changed_architecture_misses(model: Path, store: Json) -> None:
    def override(config: Any) -> None:
        config.model_config.hf_config.rms_norm_eps = 0.5

    assert hits(model, kvhost(store), adjust=override) == 0


def test_revision_and_namespace_miss(model: Path, store: Json) -> None:
    assert hits(model, kvhost(store, model={"revision": "2"})) == 0
    assert hits(model, kvhost(store, cache={"namespace": "other"})) == 0


def test_release_misses(model: Path, store: Json, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(vllm, "__version__", "99.0")
    assert hits(model, kvhost(store)) == 0


def test_hub_commit_is_the_revision(model: Path, tmp_path: Path) -> None:
    def at(commit: str) -> Callable[[Any], None]:
        return lambda config: setattr(config.model_config, "revision", ResolvedRevision(commit * 40, "main"))

    tier = kvhost(disk(tmp_path), model={})
    assert [hits(model, tier, adjust=at(commit)) > 0 for commit in "aab"] == [False, True, False]
