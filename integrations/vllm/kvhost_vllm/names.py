"""Turns vLLM's keys into the names by which kvhost knows chunks."""

import copy
import dataclasses
import itertools
import os
from collections.abc import Callable, Collection
from typing import Any

from vllm.config import VllmConfig
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.kv_offload.base import LookupResult, ReqContext, get_offload_block_hash
from vllm.v1.kv_offload.tiering.base import TransferJob

from kvhost_vllm import hooks
from kvhost_vllm.scopes import ALL_TOKENS, Scope, Scopes


@dataclasses.dataclass(slots=True)
class _Admitted:
    request: Any
    # As it was when last asked for.
    scope: Scope
    # A lasting hash for each of vLLM's, where those do not last.
    hashes: dict[bytes, bytes] = dataclasses.field(default_factory=dict)


class Names:
    def __init__(self, config: VllmConfig, tokens_per_hash: int) -> None:
        self._scopes = Scopes(config)
        self._guards_cpu_tier = False
        # vLLM seeds a quick hash anew in each process, so that nobody can prepare collisions.
        is_quick = config.cache_config.prefix_caching_hash_algo.startswith("xxhash")
        self._rehash = None
        if is_quick and "PYTHONHASHSEED" not in os.environ:
            lookahead = config.num_hash_lookahead_tokens
            self._rehash = kv_cache_utils.get_request_block_hasher(tokens_per_hash, _default_block_hash, lookahead)

    @property
    def off(self) -> str:
        return self._scopes.off

    def admit(self, context: ReqContext) -> None:
        """Call it for each new request. A context that another tier has made has none."""
        request = getattr(context, "_request_tokens", None)
        context.set_state(_Admitted(request, self._scopes.of(request)))
        # The manager was still being built when this object was.
        if not self._guards_cpu_tier and (scheduler := getattr(context, "_scheduler", None)):
            hooks.wrap(scheduler.manager, "lookup", self._unless_stale)
            self._guards_cpu_tier = True

    def salt(self, context: ReqContext) -> str:
        request = self._admitted(context).request
        return (request and request.cache_salt) or ""

    def shares(self, key: bytes, context: ReqContext) -> bool:
        """Return whether a key is worth looking up. It is quick, and may be out of date."""
        return self._admitted(context).scope.tokens == ALL_TOKENS or self._within_scope([key], context)[0]

    def shareable(self, store: TransferJob) -> TransferJob:
        """Return a store without the chunks that must not be kept."""
        shared = self._within_scope(store.keys, store.req_context)
        keys = list(itertools.compress(store.keys, shared))
        return store if all(shared) else dataclasses.replace(store, keys=keys, chunk_ids=store.chunk_ids[shared])

    def of(self, keys: Collection[bytes], context: ReqContext) -> list[bytes]:
        """Return each key's name as of now. One that must not be shared gets a name that no chunk has."""
        shared = self._within_scope(keys, context)
        admitted = self._admitted(context)
        return [
            admitted.scope.prefix + self._lasting(key, admitted) if is_shared else os.urandom(32)
            for key, is_shared in zip(keys, shared, strict=True)
        ]

    def _unless_stale(self, lookup: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """The CPU tier has vLLM's own keys, which lack the weights, and it hits even with prefix caching off."""
        return LookupResult.MISS if self._scopes.caches_are_stale() else lookup(*args, **kwargs)

    def _admitted(self, context: ReqContext) -> _Admitted:
        if context.get_state(_Admitted) is None:
            self.admit(context)
        admitted: _Admitted = context.get_state(_Admitted)
        return admitted

    def _within_scope(self, keys: Collection[bytes], context: ReqContext) -> list[bool]:
        admitted = self._admitted(context)
        admitted.scope = self._scopes.of(admitted.request)
        if admitted.scope.tokens == ALL_TOKENS:
            return [True] * len(keys)
        return [(context.get_offload_key_position(key) or ALL_TOKENS) <= admitted.scope.tokens for key in keys]

    def _lasting(self, key: bytes, admitted: _Admitted) -> bytes:
        """Return the key that vLLM would have under its default hash, if this one would not outlive the process."""
        if self._rehash is None or admitted.request is None:
            return key
        quick: bytes = get_offload_block_hash(key)
        if quick not in admitted.hashes:
            unhashed = copy.copy(admitted.request)
            unhashed.block_hashes = []
            admitted.hashes.update(zip(admitted.request.block_hashes, self._rehash(unhashed), strict=False))
        return admitted.hashes.get(quick, quick) + key[len(quick) :]


def _default_block_hash(block: tuple[Any, ...]) -> bytes:
    parent, *content = block
    if parent == kv_cache_utils.NONE_HASH:
        parent = sha256(kv_cache_utils.DEFAULT_NONE_HASH_SEED)
    return bytes(sha256((parent, *content)))
