"""Which vLLM this package fits. The interface for tiers is experimental, and its names drift."""

import dataclasses
import importlib
import logging

TESTED = "0.35.0"

_TIERING = "vllm.v1.kv_offload.tiering.base"
_REQUIRED_METHODS = {"lookup", "submit_store", "submit_load", "get_finished_jobs", "drain_jobs"}
_USED = {
    (_TIERING, "SecondaryTierManager"): {"on_schedule_end", "on_request_finished", "get_stats", "block_size_bytes"},
    (_TIERING, "TransferJob"): {"job_id", "keys", "chunk_ids", "is_promotion", "req_context"},
    (_TIERING, "JobResult"): {"job_id", "success", "successful_keys", "transfer_time", "transfer_bytes"},
    ("vllm.v1.kv_offload.base", "ReqContext"): {
        "req_id",
        "get_offload_key_position",
        "num_computed_tokens",
        "num_in_flight_tokens",
        "num_prompt_tokens",
    },
    ("vllm.v1.kv_offload.base", "ScheduleEndContext"): {"new_req_ids", "preempted_req_ids"},
    ("vllm.v1.kv_offload.config", "OffloadingConfig"): {"groups", "model", "cache", "parallel"},
    ("vllm.v1.kv_cache_interface", "KVCacheConfig"): {"kv_cache_groups", "kv_cache_tensors"},
    ("vllm.v1.kv_cache_interface", "KVCacheGroup"): {"kv_cache_specs"},
    ("vllm.v1.kv_cache_interface", "KVCacheTensor"): {"layers", "block_stride"},
    ("vllm.v1.kv_cache_interface", "MambaSpec"): {"shapes"},
    ("vllm.config", "ModelConfig"): {"compile_factors"},
    ("vllm.config", "CacheConfig"): {"compile_factors"},
    ("vllm.config", "AttentionConfig"): {"compile_factors"},
}

# Under "vllm", so that it goes wherever vLLM's own log does.
logger = logging.getLogger("vllm.kvhost")


def installed() -> str:
    return str(importlib.import_module("vllm").__version__)


def unknown_interface(difference: str) -> RuntimeError:
    return RuntimeError(
        f"kvhost-vllm does not know the tier interface of vLLM {installed()}: {difference}. "
        f"Install vllm=={TESTED}, or a kvhost-vllm made for this release."
    )


def require_known_interface() -> None:
    for (module, name), used in _USED.items():
        try:
            cls = getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise unknown_interface(f"it has no {module}.{name}") from error
        fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
        if missing := used.difference(dir(cls), fields):
            raise unknown_interface(f"{name} has no {', '.join(sorted(missing))}")
    if added := importlib.import_module(_TIERING).SecondaryTierManager.__abstractmethods__ - _REQUIRED_METHODS:
        raise unknown_interface(f"a tier must now have {', '.join(sorted(added))}")
    if installed().partition("+")[0] != TESTED:
        logger.warning("kvhost-vllm is tested with vLLM %s, and this is %s", TESTED, installed())
