"""The pages of SGLang's host pools, as values for the client."""

import hashlib
from collections.abc import Sequence
from typing import Any

import torch
from sglang.srt.mem_cache.hicache_storage import PoolName

from kvhost_client.client import Value
from kvhost_client.staging import Span
from kvhost_sglang import engine

_MHA, _MLA, _MAMBA = "MHATokenToKVPoolHost", "MLATokenToKVPoolHost", "MambaPoolHost"
# Those that have been tested. A subclass may keep bytes outside its page, so it is not among them.
_SUPPORTED = {PoolName.KV: (_MHA, _MLA), PoolName.SWA: (_MHA,), PoolName.MAMBA: (_MAMBA,)}


def spans(tensor: Any) -> list[Span]:
    """Return where a tensor's elements lie, in the order that flattening it would give."""
    if tensor.device.type != "cpu":
        raise ValueError(f"kvhost copies only host memory, and this page is on {tensor.device}")
    if tensor.is_contiguous():
        return [Span(tensor.data_ptr(), tensor.nbytes)]
    return [span for part in tensor.unbind() for span in spans(part)]


class Pool:
    def __init__(self, name: str, host: Any, storage_config: Any) -> None:
        kind = type(host).__name__
        if kind not in _SUPPORTED.get(name, ()):
            supported = "; ".join(f"{pool}: {' or '.join(kinds)}" for pool, kinds in _SUPPORTED.items())
            raise ValueError(f"kvhost does not support the host pool {name}: {kind}. It supports {supported}")
        self._host = host
        # The parts of a recurrent state lie apart, and the pool hands out a copy of them.
        self._has_views = kind != _MAMBA
        page = host.get_data_page(0, flat=False)
        self._page_bytes: int = page.nbytes
        # One rank stores a page that all ranks hold alike, for all of them.
        rank = None if storage_config.is_rank_replicated and kind == _MLA else storage_config.tp_rank
        layout = (str(name), kind, rank, host.layout, host.storage_format_tag, host.page_size, page.dtype, page.shape)
        self._layout = hashlib.sha256(repr(layout).encode()).hexdigest()

    def sought(self, keys: Sequence[str]) -> list[Value]:
        return [Value(name, [Span(0, self._page_bytes)]) for name in self._names(keys)]

    def values(self, keys: Sequence[str], pages: Sequence[Any]) -> list[Value]:
        """The caller keeps the pages alive for as long as the values are in use."""
        for page in pages:
            if page.nbytes != self._page_bytes:
                raise ValueError(f"a page has {self._page_bytes} bytes, and this has {page.nbytes}")
        return [Value(name, spans(page)) for name, page in zip(self._names(keys), pages, strict=True)]

    def pages_to_store(self, host_indices: Any) -> list[Any]:
        return [self._host.get_data_page(index, flat=False) for index in self._starts(host_indices)]

    def pages_to_fill(self, host_indices: Any) -> list[Any]:
        if self._has_views:
            return self.pages_to_store(host_indices)
        return [torch.empty(self._page_bytes, dtype=torch.uint8) for _ in self._starts(host_indices)]

    def filled(self, host_indices: Any, pages: list[Any], loaded: list[bool]) -> None:
        if not self._has_views:
            for index, page, ok in zip(self._starts(host_indices), pages, loaded, strict=True):
                if ok:
                    self._host.set_from_flat_data_page(index, page)

    def _starts(self, host_indices: Any) -> list[int]:
        return list(host_indices[:: self._host.page_size].tolist())

    def _names(self, keys: Sequence[str]) -> list[str]:
        prefix = f"{self._layout} {engine.weights()} "
        return [prefix + key for key in keys]
