"""Runs any kvhost connector as a secondary tier of vLLM."""

from kvhost_vllm.release import RELEASE

RELEASE.require_known_interface()

from kvhost_vllm.tier import KVHostTier

__all__ = ["KVHostTier"]
