"""What the real server cannot show of a key: media, a draft model, a quick hash, a sleep, and a GPU's sizes."""

import os
import shutil
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import harness
import pytest
import snapshots
import workloads
from faults import a_moment
from harness import Engine, Shape, disk, kvhost, write_model
from PIL import Image
from vllm.config import ModelConfig, SpeculativeConfig
from vllm.multimodal.inputs import MultiModalFeatureSpec, PlaceholderRange
from vllm.multimodal.parse import ImageProcessorItems, MultiModalDataItems
from vllm.multimodal.processing.inputs import ProcessorInputs
from vllm.plugins import load_general_plugins
from vllm.v1.core import kv_cache_utils
from vllm.v1.request import Request

from kvhost_vllm import fingerprint, sizes
from kvhost_vllm.updates import LiveWeights

(DOCUMENT,) = workloads.documents(1)
WHOLE = len(DOCUMENT) - 1


def hits(model: Path, store: Path, adjust: Any = None) -> int:
    with Engine(model, [kvhost(disk(store))], adjust=adjust) as engine:
        return engine.run_in_lockstep([DOCUMENT]).hit_tokens


@pytest.mark.parametrize(
    ("uuid", "options", "expected"),
    [(None, {}, WHOLE), (None, {"max_pixels": 9}, WHOLE), ("cat", {}, 512), ("cat", {"max_pixels": 9}, 512)],
)
def test_an_image_that_is_only_named_ends_the_hit(
    model: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, uuid: str | None, options: Any, expected: int
) -> None:
    load_general_plugins()
    images = MultiModalDataItems({"image": ImageProcessorItems([Image.new("RGB", (2, 2))])})
    (hashed,) = ProcessorInputs([], images, {"image": [uuid]}, options).get_mm_hashes("model", "sha256")["image"]
    image = MultiModalFeatureSpec(None, "image", hashed, PlaceholderRange(offset=600, length=8), mm_hash=hashed)

    def with_image(*args: Any, **kwargs: Any) -> Any:
        request = Request(*args, **kwargs, mm_features=[image])
        request.mm_features = Unencoded([image])
        return request

    class Unencoded(list[Any]):
        """The stand-in has no encoder, so the scheduler must see nothing to encode."""

        def __len__(self) -> int:
            return 0

    monkeypatch.setattr(harness, "Request", with_image)
    assert [hits(model, tmp_path) for _ in range(2)] == [0, expected]


def test_a_draft_model_is_known_by_its_files(model: Path, tmp_path: Path) -> None:
    def with_draft(config: Any) -> None:
        config.speculative_config = SpeculativeConfig(
            method="ngram",
            num_speculative_tokens=2,
            target_model_config=config.model_config,
            target_parallel_config=config.parallel_config,
        )
        config.speculative_config.draft_model_config = ModelConfig(model=str(draft), skip_tokenizer_init=True)

    draft, found = write_model(tmp_path / "draft"), []
    for weights in ("first", "first", "second"):
        (draft / "pytorch_model.bin").write_text(weights)
        found.append(hits(model, tmp_path / "kv", with_draft) > 0)
    assert found == [False, True, False]


def test_files_that_change_while_vllm_starts_prove_nothing(model: Path, tmp_path: Path) -> None:
    copy = shutil.copytree(model, tmp_path / "model")
    assert hits(copy, tmp_path / "kv") == 0
    assert hits(copy, tmp_path / "kv", lambda config: a_moment(copy) and write_model(copy)) == 0
    assert hits(copy, tmp_path / "kv") == WHOLE


def test_a_link_that_moves_to_another_commit_while_vllm_starts_proves_nothing(model: Path, tmp_path: Path) -> None:
    commits, link = tmp_path / "models--org--model/snapshots", tmp_path / "current"
    old, new = (shutil.copytree(model, commits / (digit * 40)) for digit in "01")
    link.symlink_to(old)

    def move(config: Any) -> None:
        a_moment(link)
        link.unlink()
        link.symlink_to(new)

    assert [hits(link, tmp_path / "kv", adjust) for adjust in (move, None, None)] == [0, 0, WHOLE]


def test_a_snapshot_that_was_edited_is_not_its_commit(tmp_path: Path) -> None:
    (write_model(tmp_path / "model") / "pytorch_model.bin").write_text("released")
    snapshot = snapshots.download(tmp_path / "model", tmp_path, "a" * 40)
    weights, found = snapshot / "pytorch_model.bin", [hits(snapshot, tmp_path / "kv")]
    for text in ("tuned", "tuned", "released"):
        snapshots.write_through(weights, text)
        found.append(hits(snapshot, tmp_path / "kv"))
    weights.unlink()
    weights.write_text("saved over it")
    assert [*found, hits(snapshot, tmp_path / "kv")] == [0, 0, WHOLE, WHOLE, 0]


def test_the_cpu_tier_gives_no_kv_of_old_weights_before_it_can_be_emptied(model: Path, tmp_path: Path) -> None:
    """With prefix caching off, nobody has a reason to reset a cache after an update."""

    def without_prefix_caching(config: Any) -> None:
        config.cache_config.enable_prefix_caching = False

    with Engine(model, [kvhost(disk(tmp_path))], adjust=without_prefix_caching) as engine:
        assert [engine.run_in_lockstep([DOCUMENT]).hit_tokens for _ in range(2)] == [0, WHOLE]
        engine.tier._names._scopes._weights._needs_reset = True
        assert engine.run_in_lockstep([DOCUMENT]).hit_tokens == 0


def test_a_quick_hash_with_a_random_seed_hits_after_a_restart(
    model: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    assert hits(model, tmp_path) == 0
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    monkeypatch.setattr(kv_cache_utils, "resolve_none_hash_seed", lambda function: os.urandom(32).hex())
    assert hits(model, tmp_path, lambda c: setattr(c.cache_config, "prefix_caching_hash_algo", "xxhash")) == WHOLE


def chosen(model: Path, monkeypatch: pytest.MonkeyPatch, block_tokens: int, shm: int, engines: int = 1) -> Any:
    shape = Shape(block_tokens=block_tokens, chunk_tokens=block_tokens, head_size=1024)
    config = harness.configure(model, shape, {"block_size": None, "cpu_bytes_to_use": None})
    config.parallel_config.data_parallel_size_local = engines
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(total=shm))
    sizes.choose(config, harness.cache_config(shape))
    extra = config.kv_transfer_config.kv_connector_extra_config
    return extra["blocks_per_chunk"], extra["cpu_bytes_to_use"]


def test_the_chunk_and_the_cpu_tier_are_chosen(model: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    longest_prompt = harness.MAX_LEN * 4096
    assert chosen(model, monkeypatch, 16, shm=1 << 40) == (16, longest_prompt)
    assert chosen(model, monkeypatch, 528, shm=256 << 20) == (1, 128 << 20)
    assert chosen(model, monkeypatch, 96, shm=256 << 20, engines=4) == (2, 32 << 20)
    with pytest.raises(ValueError, match="at least 4 MiB, and the size of /dev/shm allows 2 MiB.*--shm-size"):
        chosen(model, monkeypatch, 16, shm=4 << 20)


class Core:
    """The calls of vLLM's EngineCore around a sleep, which needs a GPU. Its one weight is a word."""

    def __init__(self) -> None:
        self.weights, self.resets = "first", 0
        self.model_executor = SimpleNamespace(is_sleeping=False, collective_rpc=self._ask_workers)
        self.scheduler = SimpleNamespace(
            running=[], schedule=lambda: None, reset_prefix_cache=self._reset, reset_connector_cache=lambda: True
        )
        self.add_request = self.reset_encoder_cache = lambda: None

    def is_sleeping(self) -> bool:
        return bool(self.model_executor.is_sleeping)

    def sleep(self, level: int) -> None:
        self.model_executor.is_sleeping = True
        self.weights = "discarded" if level == 2 else self.weights

    def collective_rpc(self, method: str, weights: str) -> None:
        self.weights = weights

    def _ask_workers(self, function: Any) -> list[Any]:
        assert not self.is_sleeping(), "the tensors of a sleeping worker were read"
        return [self.weights if function.__module__ == fingerprint.__name__ else False]

    def _reset(self) -> bool:
        self.resets += 1
        return True


@pytest.mark.parametrize(("reloaded", "same"), [("first", True), ("second", False), (None, False)])
def test_a_deep_sleep_keeps_the_keys_only_if_the_same_weights_return(model: Path, reloaded: Any, same: bool) -> None:
    core: Any = Core()
    weights = LiveWeights(harness.configure(model, Shape(), {}), core, reset_connector=True)
    before = weights.digest()
    core.add_request()

    core.sleep(2)
    core.scheduler.schedule()
    if reloaded:
        core.collective_rpc("reload_weights", reloaded)
    assert weights.digest() is None
    core.model_executor.is_sleeping = False
    core.scheduler.schedule()
    assert before and weights.digest()
    assert (weights.digest() == before, core.resets == 0) == (same, same)
