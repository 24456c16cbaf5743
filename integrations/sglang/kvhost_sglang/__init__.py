"""Runs any kvhost connector as a storage back end of SGLang's HiCache."""

from kvhost_sglang.release import RELEASE

RELEASE.require_known_interface()

from kvhost_sglang.storage import KVHostStorage

__all__ = ["KVHostStorage"]
