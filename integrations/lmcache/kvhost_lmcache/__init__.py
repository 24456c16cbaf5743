"""Runs any kvhost connector as an L2 adapter of LMCache's server."""

from kvhost_lmcache.release import RELEASE

RELEASE.require_known_interface()

from kvhost_lmcache.adapter import KVHostAdapter

__all__ = ["KVHostAdapter"]
