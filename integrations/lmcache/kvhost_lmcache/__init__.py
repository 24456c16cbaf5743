"""Runs any kvhost connector as an L2 adapter of LMCache's server.

adapter.py runs in that server, which learns little of its engines. connector.py runs in vLLM, and puts the rest in
the keys.
"""

from kvhost_lmcache.release import RELEASE

RELEASE.require_known_interface()

from kvhost_lmcache.adapter import KVHostAdapter

__all__ = ["KVHostAdapter"]
