"""Runs any kvhost connector inside vLLM.

connector.py is what users name. It sets up vLLM's own offloading, with tier.py as the secondary tier.
A key has three parts: the engine's settings (engine.py), the content of its weights (scopes.py), and vLLM's hash
of the tokens (names.py).
"""

import importlib

from kvhost_vllm.release import RELEASE

_MODULES = {"KVHostConnector": "connector", "KVHostTier": "tier"}


def __getattr__(name: str) -> object:
    """Every process of vLLM imports plugin.py, so the rest waits until an engine asks for it."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    RELEASE.require_known_interface()
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
