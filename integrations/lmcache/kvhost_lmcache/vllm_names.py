"""Gives vLLM back three names that it has dropped, and that LMCache's connector cannot be imported or run without.

What they return is right for full attention, so any other model is refused.
"""

from typing import Any

from vllm.v1 import kv_cache_interface
from vllm.v1.core.sched.output import CachedRequestData
from vllm.v1.core.single_type_kv_cache_manager import get_kv_cache_kind
from vllm.v1.kv_cache_interface import KVCacheSpecKind, MLAAttentionSpec

_FULL = (KVCacheSpecKind.FULL_ATTENTION, KVCacheSpecKind.MLA_ATTENTION)


def _kind(spec: Any) -> Any:
    return KVCacheSpecKind.MLA_ATTENTION if isinstance(spec, MLAAttentionSpec) else KVCacheSpecKind.FULL_ATTENTION


def _only_spec(group: Any) -> Any:
    kind = get_kv_cache_kind(group.manager_config, group.distinct_specs)
    if kind not in _FULL or len(group.distinct_specs) > 1:
        raise ValueError(
            f"This LMCache can read this vLLM's cache only if all layers are alike, with full attention, and here are "
            f"{len(group.distinct_specs)} layouts of {kind}. Use KVHostConnector, which needs no LMCache."
        )
    return group.distinct_specs[0]


if not hasattr(kv_cache_interface, "get_kv_cache_spec_kind"):
    kv_cache_interface.get_kv_cache_spec_kind = _kind
    kv_cache_interface.KVCacheGroup.kv_cache_spec = property(_only_spec)
    # A request that resumes is now sent like a new one.
    CachedRequestData.resumed_req_ids = ()
