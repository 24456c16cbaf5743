"""Runs any kvhost connector as a storage back end of SGLang's HiCache.

storage.py is that back end. A key has SGLang's hash of the tokens, the engine's settings (engine.py), the content of
its weights (weights.py) and the layout of a page (pools.py). plugin.py hears what SGLang tells no back end.
"""

import importlib

from kvhost_sglang.release import RELEASE


def __getattr__(name: str) -> object:
    """Every process of SGLang imports plugin.py, so the rest waits until an engine asks for it."""
    if name != "KVHostStorage":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    RELEASE.require_known_interface()
    return importlib.import_module(f"{__name__}.storage").KVHostStorage
