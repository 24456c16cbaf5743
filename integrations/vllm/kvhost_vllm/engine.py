"""What kvhost must know of the engine, and vLLM does not tell a tier.

An identity is all that changes the bytes of a row, but for its tokens and what scopes.py knows of the weights.
It has two parts:

1. The description that every engine has: vLLM's release, the factors by which vLLM tells its compiled
   models apart, the device, and the sizes of a row. Stored chunks depend on each byte of it.
2. What that leaves out: any other setting that may change KV, and the cache specs that vLLM lays its
   pages out by. This part is absent where the first already decides it, so those engines keep their chunks.
"""

import copy
import dataclasses
import functools
import hashlib
import json
import re
from typing import Any, TypeVar

from vllm import envs
from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.multi_connector import MultiConnector
from vllm.model_executor.models import ModelRegistry
from vllm.platforms import current_platform
from vllm.v1.engine.core import EngineCore, EngineCoreProc
from vllm.v1.kv_cache_interface import KVCacheConfig, KVCacheSpec, MambaSpec

from kvhost_client.child import Message
from kvhost_vllm import hooks, rows, settings, shm, weights
from kvhost_vllm.release import RELEASE
from kvhost_vllm.weights import Weights

_T = TypeVar("_T")

# Under any other release, the cache specs are always in the identity.
_RELEASE_WITH_IMPLIED_SPECS = "0.35.0"
# These tell one engine from another, and change no byte.
_PLACEMENT = ("rank", "data_parallel_index", "data_parallel_size", "data_parallel_rank_local")
_PLACEMENT_VARIABLE = re.compile(r"_(HOST|HOSTNAME|PORT|IP|PATH|DIR|HOME|PREFIX|TIMEOUT|DP|RAY|NIC|MOONCAKE|USAGE)_")
_WAYS_TO_SHARD = ("tensor", "pipeline", "prefill_context", "decode_context")
# These change a row, and are not among the compile factors that are used below.
_UNCOMPILED = (
    "additional_config",
    "load_config.load_format",
    "mamba_config.backend",
    "cache_config.kv_sharing_fast_prefill",
    "cache_config.swa_bounded_replay",
    "cache_config.mamba_page_size_padded",
    "cache_config.skip_page_size_padded",
    "speculative_config.method",
    "speculative_config.attention_backend",
    "speculative_config.kv_cache_dtype",
    "model_config.multimodal_config.mm_processor_kwargs",
    "model_config.multimodal_config.media_io_kwargs",
    "model_config.multimodal_config.video_pruning_rate",
    "model_config.multimodal_config.video_pruning_method",
)


def describe(spec: Any, row_bytes: int) -> Message:
    """Describe the engine that is constructing a tier. kvhost's model.name and model.revision choose among the forms."""
    config, cache = calling_config(), _of_caller("kv_cache_config", KVCacheConfig)
    common: Message = _description(config) | {"layout": _layout(spec), "row_bytes": row_bytes}
    common |= _left_out(config, cache, common)

    def form(models: list[Weights]) -> str:
        described = copy.deepcopy(common)
        described["models"] = [model.compile_factors() for model in models]
        described["layout"]["model"]["name"] = models[0].location
        return json.dumps(described, sort_keys=True, default=str)

    as_given = weights.of_engine(config)
    models = [model.on_hub() for model in as_given]
    return {
        "identity": form(models),
        "unlocated": form(weights.unlocated(models)),
        "revision": weights.revision(models),
        "snapshot": form(as_given) if weights.are_snapshot_paths(as_given) else "",
        "row_bytes": row_bytes,
    }


def identity(config: VllmConfig, cache: KVCacheConfig) -> str:
    """Return a digest of the scheduler's settings, for a connector that lays out its chunks itself."""
    described = _description(config)
    models = [model.on_hub() for model in weights.of_engine(config)]
    described |= _left_out(config, cache, described) | {
        "specs": {layer: repr(spec) for layer, spec in _specs(cache).items()},
        "parallel": [getattr(config.parallel_config, f"{way}_parallel_size") for way in _WAYS_TO_SHARD],
        "models": [model.compile_factors() for model in models],
        "revision": weights.revision(models),
    }
    return hashlib.sha256(json.dumps(described, sort_keys=True, default=str).encode()).hexdigest()


def is_under_multi_connector() -> bool:
    return hooks.of_caller("self", MultiConnector) is not None


def calling_core() -> EngineCore | None:
    return hooks.of_caller("self", EngineCore)


def is_stopping(core: EngineCore) -> bool:
    """Return whether a pause, a sleep or a shutdown waits for nothing but transfers."""
    asked = core.is_scheduler_paused() or (isinstance(core, EngineCoreProc) and not core.is_running())
    return bool(asked and not core.scheduler.has_unfinished_requests())


def take_rows(spec: Any, view: memoryview) -> list[Message]:
    """Open the CPU tier's files. They lose their names now, so that even a start that is refused leaves none behind."""
    try:
        rows.require_one_layout(calling_config(), _of_caller("kv_cache_config", KVCacheConfig))
        return rows.open_segments(view)
    finally:
        shm.unlink(spec.config.engine_id)


def calling_config() -> VllmConfig:
    return _of_caller("vllm_config", VllmConfig)


def _of_caller(name: str, cls: type[_T]) -> _T:
    value = hooks.of_caller(name, cls)
    if value is None:
        raise RELEASE.unknown_interface(f"no caller of the tier holds a {name}")
    return value


def _description(config: VllmConfig) -> Message:
    return {
        "vllm": RELEASE.installed(),
        "cache": config.cache_config.compile_factors(),
        "attention": config.attention_config.compile_factors(),
        "variables": {k: v for k, v in envs.compile_factors().items() if not _PLACEMENT_VARIABLE.search(f"_{k}_")},
        "uncompiled": {path: _setting(config, path) for path in _UNCOMPILED},
        # Where no attention backend is named, the device decides.
        "device": [current_platform.device_type, current_platform.get_device_capability()],
    }


def _layout(spec: Any) -> Message:
    layout = dataclasses.asdict(dataclasses.replace(spec.config, extra_config={}))
    for name in ("extra_config", "engine_id", "enable_kv_cache_events"):
        del layout[name]
    for name in _PLACEMENT:
        del layout["parallel"][name]
    return layout


def _specs(cache: KVCacheConfig) -> dict[str, KVCacheSpec]:
    return {layer: spec for group in cache.kv_cache_groups for layer, spec in group.kv_cache_specs.items()}


def _left_out(config: VllmConfig, cache: KVCacheConfig, description: Message) -> Message:
    changed = settings.changed(config, covered={*description["uncompiled"], *description["variables"]})
    if changed:
        RELEASE.logger.info("kvhost shares chunks only with engines that also agree on %s", ", ".join(sorted(changed)))
    specs = _specs(cache)
    if not changed and all(_is_implied(config, spec) for spec in set(specs.values())):
        return {}
    return {
        "settings": changed,
        "specs": {layer: repr(spec) for layer, spec in specs.items()},
        # Their sizes and other strides grow with the pool.
        "tensors": [(tensor.layers, tensor.block_stride) for tensor in cache.kv_cache_tensors],
    }


def _is_implied(config: VllmConfig, spec: KVCacheSpec) -> bool:
    """Return whether every engine with this description, and no other setting, lays a page out like this."""
    if RELEASE.installed().partition("+")[0] != _RELEASE_WITH_IMPLIED_SPECS:
        return False
    if type(spec).__module__ != KVCacheSpec.__module__:
        return False  # It is a plugin's.
    if not isinstance(spec, MambaSpec):
        return True
    # A recurrent state has room for draft tokens, and the padding of its page can hide how many.
    if config.speculative_config is not None:
        return False
    model, _ = ModelRegistry.resolve_model_cls(config.model_config.architecture, model_config=config.model_config)
    declared = getattr(model, "get_mamba_state_shape_from_config", None)
    return declared is not None and tuple(declared(config)) == spec.shapes


def _setting(config: VllmConfig, path: str) -> Any:
    """Return the value at a dotted path, or None if a section on the way is not in use."""
    try:
        return functools.reduce(lambda part, name: part and getattr(part, name), path.split("."), config)
    except AttributeError as error:
        raise RELEASE.unknown_interface(f"its configuration has no {path}") from error
