"""Says what a request's keys must have besides its tokens and the engine's settings, and how many may be shared.

A chunk is shared only if the content of all that computed it is known: the weights, the adapter, and the media.
"""

import hashlib
import sys
from typing import Any, NamedTuple

from vllm.config import VllmConfig
from vllm.v1.engine.core import EngineCore

from kvhost_vllm import hooks, media
from kvhost_vllm.lora import Adapters
from kvhost_vllm.release import RELEASE
from kvhost_vllm.updates import LiveWeights

ALL_TOKENS = sys.maxsize


class Scope(NamedTuple):
    # A digest of the weights and the adapter. It is empty for a commit on the Hub, which the engine's identity has.
    prefix: bytes
    # A chunk that ends past this many tokens is neither loaded nor stored.
    tokens: int


class Scopes:
    def __init__(self, config: VllmConfig, reset_connector: bool = True) -> None:
        """Make it while vLLM builds its scheduler. `reset_connector` is for one whose own cache lacks the prefix."""
        core = hooks.of_caller("self", EngineCore)
        self._weights = LiveWeights(config, core, reset_connector)
        self._adapters = Adapters(core if config.lora_config else None, reset_connector)
        self._lookahead: int = config.num_hash_lookahead_tokens
        self._logged = ""

    @property
    def off(self) -> str:
        """Why nothing is loaded or stored just now, or "". The log says when that changes."""
        why = self._weights.why_unknown()
        if why and why != self._logged:
            RELEASE.logger.warning("kvhost neither loads nor stores while %s", why)
        elif self._logged and not why:
            RELEASE.logger.warning("kvhost knows the weights now, and loads and stores")
        self._logged = why
        return why

    def caches_are_stale(self) -> bool:
        """Return whether vLLM's own caches hold KV of earlier weights."""
        return self._weights.are_newer_than_caches()

    def of(self, request: Any | None) -> Scope:
        """Ask when a request arrives, and again for each lookup, load and store: the answer changes."""
        adapter = self._adapters.digest(request.lora_request) if request and request.lora_request else ""
        weights = None if self.off else self._weights.digest()
        if weights is None or adapter is None:
            return Scope(b"", 0)
        prefix = hashlib.sha256(f"{weights}\0{adapter}".encode()).digest() if weights or adapter else b""
        unknown = media.first_unknown(request) if request else None
        # A draft model's KV depends on the tokens that follow.
        return Scope(prefix, ALL_TOKENS if unknown is None else max(unknown - self._lookahead, 0))
