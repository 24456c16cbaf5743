"""LMCache's connector for vLLM, with keys that say who computed a chunk.

LMCache's key is a model's name and a chained hash of tokens. So two sets of weights, two adapters or two prompts of
embeddings get equal keys. The name is fixed at the start, and only the tokens can tell requests apart. So the first
few that LMCache sees are replaced by a stamp: a digest of themselves, the engine's settings, the content of the
weights and the adapter, and the embeddings. Every later hash depends on it. The model never sees it.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Iterable
from typing import Any

import torch

import kvhost_lmcache.vllm_names  # noqa: F401

# isort: split
from lmcache.integration.vllm.lmcache_mp_connector import LMCacheMPConnector
from lmcache.integration.vllm.lmcache_mp_metadata import LMCacheMPRequestTracker
from lmcache.v1.multiprocess.token_codec import pack_token_ids, unpack_token_ids
from vllm.config.kv_transfer import KVCacheAccess
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorRole

from kvhost_lmcache.keys import STAMPED
from kvhost_lmcache.release import CONNECTOR_RELEASE
from kvhost_vllm import engine
from kvhost_vllm.release import RELEASE as VLLM_RELEASE
from kvhost_vllm.scopes import ALL_TOKENS, Scopes

_STAMP_TOKENS = 8
_STAMP_BYTES = len(pack_token_ids([0] * _STAMP_TOKENS))
# How many stamps are remembered, to put the real tokens back in KV events.
_MOST_STAMPS = 1 << 16


class _Origin:
    """All that decides one request's KV, but for its tokens. LMCache's server remembers its hashes, so it is fixed."""

    def __init__(self, request: Any, identity: str, scopes: Scopes) -> None:
        self._request = request
        self._scopes = scopes
        self._scope = scopes.of(request)
        # A later turn of a stream can bring media, which LMCache leaves out of the tokens.
        self._known = self._scope.tokens == ALL_TOKENS and not request.resumable
        self._digest = hashlib.sha256(repr((identity, self._scope.prefix)).encode())
        if (embeds := request.prompt_embeds) is not None:
            self._digest.update(repr((embeds.dtype, embeds.shape, request.prompt_is_token_ids)).encode())
            self._digest.update(embeds.detach().cpu().contiguous().view(torch.uint8).numpy())

    def is_known(self) -> bool:
        """Once the weights or the adapter have changed under a request, its KV suits neither."""
        self._known = self._known and self._scopes.of(self._request) == self._scope
        return self._known

    def stamp(self, head: bytes) -> bytes:
        digest = self._digest.copy()
        digest.update(head)
        # Some parts of LMCache take a token to be signed.
        return bytes(pack_token_ids([word >> 1 for word in unpack_token_ids(digest.digest())]))


class _Tracker(LMCacheMPRequestTracker):
    def __init__(self, request: Any, origin: _Origin, heads: OrderedDict[bytes, bytes]) -> None:
        self._origin = origin
        self._heads = heads
        super().__init__(request)

    @property
    def max_offload_tokens(self) -> int | None:
        return self._asked_limit if self._origin.is_known() else 0

    @max_offload_tokens.setter
    def max_offload_tokens(self, tokens: int | None) -> None:
        self._asked_limit = tokens

    def packed_token_ids(self) -> bytes:
        packed: bytes = super().packed_token_ids()
        head = packed[:_STAMP_BYTES]
        if len(head) < _STAMP_BYTES:
            return packed  # No chunk is so short.
        stamp = self._origin.stamp(head)
        self._heads[stamp] = head
        self._heads.move_to_end(stamp)
        if len(self._heads) > _MOST_STAMPS:
            self._heads.popitem(last=False)
        return stamp + packed[_STAMP_BYTES:]


class KVHostLMCacheConnector(LMCacheMPConnector):
    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any = None) -> None:
        VLLM_RELEASE.require_known_interface()
        CONNECTOR_RELEASE.require_known_interface()
        if vllm_config.kv_transfer_config.get_from_extra_config("lmcache.mp.lazy_offload", False):
            raise ValueError(
                "lmcache.mp.lazy_offload: kvhost cannot tell which weights computed a block that is stored after its "
                "request has ended; leave it out"
            )
        super().__init__(vllm_config, role, kv_cache_config)
        if role == KVConnectorRole.SCHEDULER:
            self.scheduler_adapter.model_name += STAMPED
            self._identity = engine.identity(vllm_config, kv_cache_config)
            self._scopes = Scopes(vllm_config, reset_connector=False)
            self._origins: dict[str, _Origin] = {}
            self._heads: OrderedDict[bytes, bytes] = OrderedDict()

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> KVCacheAccess:
        """vLLM assumes this only of LMCache's own name. Its default pool on a GPU cannot be shared with the server."""
        return super().kv_cache_access(kv_transfer_config) or KVCacheAccess.LEGACY_IPC

    def create_lmcache_mp_worker_adapter(self, **arguments: Any) -> Any:
        return super().create_lmcache_mp_worker_adapter(**arguments | {"model_name": arguments["model_name"] + STAMPED})

    def on_new_request(self, request: Any) -> None:
        # A request that comes while the weights are unknown has its origin fixed later, when it may be known.
        if self._scopes.of(request).tokens and self._origin_of(request).is_known():
            super().on_new_request(request)

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> Any:
        if self._origin_of(request).is_known():
            return super().get_num_new_matched_tokens(request, num_computed_tokens)
        self._get_or_create_request_tracker(request)
        return 0, False

    def take_events(self) -> Iterable[Any]:
        """Routers match a block by its real tokens."""
        events = list(super().take_events())
        for event in events:
            tokens = getattr(event, "token_ids", None) or []
            if head := self._heads.get(pack_token_ids(tokens[:_STAMP_TOKENS])):
                event.token_ids = [*unpack_token_ids(head), *tokens[_STAMP_TOKENS:]]
        return events

    def _origin_of(self, request: Any) -> _Origin:
        if request.request_id not in self._origins:
            self._origins[request.request_id] = _Origin(request, self._identity, self._scopes)
        return self._origins[request.request_id]

    def _get_or_create_request_tracker(self, request: Any) -> Any:
        if not isinstance(super()._get_or_create_request_tracker(request), _Tracker):
            self.request_trackers[request.request_id] = _Tracker(request, self._origin_of(request), self._heads)
        return self.request_trackers[request.request_id]

    def _cleanup_request_tracker(self, request_id: str) -> None:
        self._origins.pop(request_id, None)
        super()._cleanup_request_tracker(request_id)
