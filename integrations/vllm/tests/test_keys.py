"""Whatever changes the bytes of a row must miss, though vLLM's own key stays the same."""

import dataclasses
import os
import runpy
import shutil
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
import vllm
import workloads
from harness import MAX_LEN, RELEASED, Engine, Json, Shape, disk, kvhost, write_model
from huggingface_hub import ResolvedRevision
from transformers import Qwen3NextConfig
from vllm import envs
from vllm.config import MultiModalConfig, SpeculativeConfig
from vllm.model_executor.layers.mamba.mamba_utils import MambaStateShapeCalculator
from vllm.v1.attention.backends.registry import AttentionBackendEnum
from vllm.v1.kv_cache_interface import MambaSpec

from kvhost_vllm import settings, weights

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
        ("parallel_config", "cp_kv_cache_interleave_size", 16),
        ("load_config", "load_format", "dummy"),
        ("load_config", "model_loader_extra_config", {"pattern": "other-{rank}-{part}.safetensors"}),
        ("kernel_config", "moe_backend", "marlin"),
        ("mamba_config", "enable_stochastic_rounding", True),
    ],
)
def test_setting_misses(model: Path, store: Json, section: str, name: str, value: object) -> None:
    assert hits(model, kvhost(store), adjust=lambda config: setattr(getattr(config, section), name, value)) == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("VLLM_ROCM_SHUFFLE_KV_CACHE_LAYOUT", "1"),
        ("VLLM_SSM_CONV_STATE_LAYOUT", "DS"),
        ("VLLM_VIDEO_LOADER_BACKEND", "other"),
    ],
)
def test_variable_misses(model: Path, store: Json, monkeypatch: pytest.MonkeyPatch, name: str, value: str) -> None:
    monkeypatch.setenv(name, value)
    assert hits(model, kvhost(store)) == 0


@pytest.mark.parametrize(
    "section", ["", "model_config", "cache_config", "parallel_config", "scheduler_config", "compilation_config"]
)
def test_a_setting_that_vllm_adds_misses(model: Path, store: Json, section: str) -> None:
    def add_setting(config: Any) -> None:
        part = getattr(config, section) if section else config
        field = ("rotate_keys", bool, dataclasses.field(default=False, kw_only=True))
        part.__class__ = dataclasses.make_dataclass("Later", [field], bases=(type(part),))
        part.rotate_keys = True

    assert hits(model, kvhost(store), adjust=add_setting) == 0


def test_a_variable_that_vllm_adds_misses(model: Path, store: Json, monkeypatch: pytest.MonkeyPatch) -> None:
    name = "VLLM_KV_SCALES_PATH"  # It looks like one of those that only place an engine.
    monkeypatch.setitem(envs.environment_variables, name, lambda: os.environ.get(name))
    monkeypatch.setenv(name, "/scales.json")
    assert hits(model, kvhost(store)) == 0


def test_a_setting_that_cannot_be_compared_never_hits(model: Path, tmp_path: Path) -> None:
    def add_pass(config: Any) -> None:
        config.compilation_config.inductor_passes["mine"] = print

    assert [hits(model, kvhost(disk(tmp_path)), adjust=add_pass) for _ in range(2)] == [0, 0]


def test_every_neutral_setting_exists() -> None:
    """One that vLLM has dropped could come back with another meaning."""
    for section, names in settings.NEUTRAL.items():
        if section == "environment":
            assert names <= envs.environment_variables.keys()
        else:
            assert names <= {field.name for field in dataclasses.fields(getattr(vllm.config, section))}


def qwen3_next_state(draft_tokens: int) -> Shape:
    """Return a worker's recurrent state at TP 4. Its page is padded to the same size for any number of drafts."""
    shapes = MambaStateShapeCalculator.gated_delta_net_state_shape(4, 16, 32, 128, 128, 4, draft_tokens)
    spec = MambaSpec(block_size=256, shapes=shapes, dtypes=(torch.bfloat16,) * 2, page_size_padded=288 << 10)
    return Shape(spec=spec, gpu_blocks=32, cpu_rows=16)


@pytest.fixture(scope="module")
def qwen3_next(tmp_path_factory: pytest.TempPathFactory) -> Path:
    directory: Path = tmp_path_factory.mktemp("qwen3-next")
    Qwen3NextConfig(architectures=["Qwen3NextForCausalLM"], max_position_embeddings=MAX_LEN).save_pretrained(directory)
    return directory


def at_tp_4(draft_tokens: int) -> Callable[[Any], None]:
    def adjust(config: Any) -> None:
        config.parallel_config.tensor_parallel_size = 4
        if draft_tokens:
            config.speculative_config = SpeculativeConfig(
                method="ngram",
                num_speculative_tokens=draft_tokens,
                target_model_config=config.model_config,
                target_parallel_config=config.parallel_config,
            )

    return adjust


def test_draft_tokens_move_a_recurrent_state(qwen3_next: Path, tmp_path: Path) -> None:
    tier = kvhost(disk(tmp_path))
    assert [hits(qwen3_next, tier, qwen3_next_state(n), at_tp_4(n)) > 0 for n in (2, 2, 3)] == [False, True, False]


def test_a_recurrent_state_misses_by_its_shape_alone(qwen3_next: Path, tmp_path: Path) -> None:
    tier = kvhost(disk(tmp_path))
    assert [hits(qwen3_next, tier, qwen3_next_state(n), at_tp_4(0)) > 0 for n in (0, 0, 1)] == [False, True, False]


def test_draft_tokens_leave_attention_alone(tmp_path: Path) -> None:
    model = write_model(tmp_path / "model", num_attention_heads=4)
    assert [hits(model, kvhost(disk(tmp_path / "kv")), adjust=at_tp_4(n)) > 0 for n in (2, 3)] == [False, True]


def test_a_recurrent_models_released_cache_still_hits(
    qwen3_next: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    """The real server, which tries the whole released package, does so with attention alone."""
    with monkeypatch.context() as patch:
        patch.setattr(weights.__name__, SimpleNamespace(**runpy.run_path(str(RELEASED / "kvhost_vllm/weights.py"))))
        released = runpy.run_path(str(RELEASED / "kvhost_vllm/engine.py"))["describe"]
    model = shutil.copytree(qwen3_next, tmp_path / "models--org--name/snapshots" / ("a" * 40))

    engine = (model, kvhost(disk(tmp_path / "kv")), qwen3_next_state(0), at_tp_4(0))
    with monkeypatch.context() as patch:
        patch.setattr(
            "kvhost_vllm.engine.describe", lambda spec, size: released(spec, size)["on_hub"] | {"row_bytes": size}
        )
        assert hits(*engine) == 0
    assert hits(*engine) > 0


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


def test_a_model_is_its_files_wherever_they_lie(store: Json, tmp_path: Path) -> None:
    copy = write_model(tmp_path)
    assert hits(copy, kvhost(store)) > 0
    (copy / "pytorch_model.bin").write_text("other weights")
    assert hits(copy, kvhost(store)) == 0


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


def test_a_snapshot_is_its_commit_wherever_it_lies(tmp_path: Path) -> None:
    def snapshot(cache: str, commit: str) -> Path:
        snapshots = tmp_path / cache / "models--org--name/snapshots"
        snapshots.mkdir(parents=True, exist_ok=True)
        return write_model(snapshots / (commit * 40))

    link = tmp_path / "link"
    link.symlink_to(snapshot("there", "a"))
    tier = kvhost(disk(tmp_path / "kv"), model={})
    models = [snapshot("here", "a"), link, snapshot("here", "b")]
    assert [hits(model, tier) > 0 for model in models] == [False, True, False]


def test_model_name_keeps_the_commit(tmp_path: Path) -> None:
    def snapshot(repository: str, commit: str) -> Path:
        (tmp_path / repository / "snapshots").mkdir(parents=True, exist_ok=True)
        return write_model(tmp_path / repository / "snapshots" / (commit * 40))

    tier = kvhost(disk(tmp_path / "kv"), model={"name": "mine", "revision": "1"})
    models = [
        snapshot("models--org--name", "a"),
        snapshot("models--org--fork", "a"),
        snapshot("models--org--name", "b"),
    ]
    assert [hits(model, tier) > 0 for model in models] == [False, True, False]


def test_a_link_that_moves_to_another_snapshot_misses(tmp_path: Path) -> None:
    (snapshots := tmp_path / "models--org--name/snapshots").mkdir(parents=True)
    link, tier = tmp_path / "link", kvhost(disk(tmp_path / "kv"), model={"revision": "prod"})
    for commit, expected in [("a", False), ("a", True), ("b", False)]:
        link.unlink(missing_ok=True)
        link.symlink_to(write_model(snapshots / (commit * 40)))
        assert (hits(link, tier) > 0) == expected
