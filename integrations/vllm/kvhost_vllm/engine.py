"""What kvhost must know of the engine, and vLLM does not tell a tier."""

import dataclasses
import functools
import inspect
import json
import re
from typing import Any

from vllm import envs
from vllm.config import VllmConfig
from vllm.platforms import current_platform

from kvhost_vllm import release

# These tell one engine from another, and change no byte.
_PLACEMENT = ("rank", "data_parallel_index", "data_parallel_size", "data_parallel_rank_local")
_PLACEMENT_VARIABLE = re.compile(r"_(HOST|HOSTNAME|PORT|IP|PATH|DIR|HOME|PREFIX|TIMEOUT|DP|RAY|NIC|MOONCAKE|USAGE)_")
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


def calling_config() -> VllmConfig:
    """Return the configuration of the engine that is constructing a tier."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(config := frame.f_locals.get("vllm_config"), VllmConfig):
            return config
        frame = frame.f_back
    raise release.unknown_interface("no caller of the tier holds a vllm_config")


def revision(config: VllmConfig) -> str:
    """Return the Hub commit of each model's weights, or "" if any has none."""
    commits = [getattr(model.revision, "resolved", None) or "" for model in _models(config)]
    return " ".join(commits) if all(commits) else ""


def identity(config: VllmConfig, spec: Any, row_bytes: int) -> str:
    """Return all that changes the bytes of a row, but for its tokens and the revision."""
    layout = dataclasses.asdict(dataclasses.replace(spec.config, extra_config={}))
    for name in ("extra_config", "engine_id", "enable_kv_cache_events"):
        del layout[name]
    for name in _PLACEMENT:
        del layout["parallel"][name]
    # vLLM keeps its compile factors complete for its own cache, so a new setting is covered unasked.
    described = {
        "vllm": release.installed(),
        "models": [model.compile_factors() for model in _models(config)],
        "cache": config.cache_config.compile_factors(),
        "attention": config.attention_config.compile_factors(),
        "variables": {k: v for k, v in envs.compile_factors().items() if not _PLACEMENT_VARIABLE.search(f"_{k}_")},
        "uncompiled": {path: _setting(config, path) for path in _UNCOMPILED},
        # Where no attention backend is named, the device decides.
        "device": [current_platform.device_type, current_platform.get_device_capability()],
        "layout": layout,
        "row_bytes": row_bytes,
    }
    return json.dumps(described, sort_keys=True, default=str)


def _setting(config: VllmConfig, path: str) -> Any:
    """Return the value at a dotted path, or None if a section on the way is not in use."""
    try:
        return functools.reduce(lambda part, name: part and getattr(part, name), path.split("."), config)
    except AttributeError as error:
        raise release.unknown_interface(f"its configuration has no {path}") from error


def _models(config: VllmConfig) -> list[Any]:
    """A draft model's KV shares the rows."""
    draft = getattr(config.speculative_config, "draft_model_config", None)
    return [config.model_config] if draft is None else [config.model_config, draft]
