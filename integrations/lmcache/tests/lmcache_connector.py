"""LMCache's own connector, made to run on this vLLM."""

import kvhost_lmcache.vllm_names  # noqa: F401

# isort: split
from lmcache.integration.vllm.lmcache_mp_connector import LMCacheMPConnector

__all__ = ["LMCacheMPConnector"]
