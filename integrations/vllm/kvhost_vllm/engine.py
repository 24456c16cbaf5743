"""What kvhost must know of the engine, and vLLM does not tell a tier."""

import dataclasses
import inspect
import json
import os
from typing import Any

from vllm.config import VllmConfig
from vllm.platforms import current_platform

from kvhost_vllm import release

# These tell one engine from another, and change no byte.
_PLACEMENT = ("rank", "data_parallel_index", "data_parallel_size", "data_parallel_rank_local")
# These change a row and not the compiled graph.
_UNCOMPILED = ("kv_sharing_fast_prefill", "swa_bounded_replay", "mamba_page_size_padded", "skip_page_size_padded")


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
        "load_format": config.load_config.load_format,
        "cache": config.cache_config.compile_factors(),
        "cache_extras": [getattr(config.cache_config, name, None) for name in _UNCOMPILED],
        "attention": config.attention_config.compile_factors(),
        # Where no attention backend is named, the device decides.
        "device": [current_platform.device_type, current_platform.get_device_capability()],
        "layout": layout,
        "row_bytes": row_bytes,
    }
    return json.dumps(described, sort_keys=True)


def open_rows(spec: Any) -> list[tuple[int, int]]:
    """Open the files behind the CPU tier, and return each one's descriptor and size."""
    segments = getattr(getattr(spec, "_scheduler_mmap", None), "_segments", None)
    if not segments:
        raise release.unknown_interface("the files of its CPU tier cannot be found")
    return [(os.open(path, os.O_RDWR), size) for path, _, size in segments]


def _models(config: VllmConfig) -> list[Any]:
    """A draft model's KV shares the rows."""
    draft = getattr(config.speculative_config, "draft_model_config", None)
    return [config.model_config] if draft is None else [config.model_config, draft]
