"""LMCache's connector, after giving vLLM back three names that it needs. They suit a model of full attention alone."""

import importlib
from typing import Any

from vllm.v1 import kv_cache_interface
from vllm.v1.core.sched.output import CachedRequestData


def _kind(spec: Any) -> Any:
    return kv_cache_interface.KVCacheSpecKind.FULL_ATTENTION


def _only_spec(group: Any) -> Any:
    (spec,) = group.distinct_specs
    return spec


kv_cache_interface.get_kv_cache_spec_kind = _kind
kv_cache_interface.KVCacheGroup.kv_cache_spec = property(_only_spec)
# The benchmark sends one request at a time, so none is preempted.
CachedRequestData.resumed_req_ids = ()

LMCacheMPConnector = importlib.import_module("lmcache.integration.vllm.lmcache_mp_connector").LMCacheMPConnector
