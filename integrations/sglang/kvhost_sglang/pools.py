"""The pages of SGLang's host pools, as values for the client."""

import hashlib
from collections.abc import Sequence
from typing import Any

from sglang.srt.mem_cache.hicache_storage import PoolName, l3_page_span

from kvhost_client.calls import Value
from kvhost_client.pools import Span
from kvhost_sglang import tenants

_MHA, _MLA, _MAMBA = "MHATokenToKVPoolHost", "MLATokenToKVPoolHost", "MambaPoolHost"
# The keys of a sparse indexer: DeepSeek-V3.2's and GLM-5's, compressed ones, and MiniMax's.
_DSA, _QSA, _KEYS_ONLY = "DSAIndexerPoolHost", "QSAIndexerPoolHost", "MHATokenToKOnlyPoolHost"
# Those that have been tested. A subclass may keep bytes outside its page, so it is not among them.
_SUPPORTED = {
    PoolName.KV: (_MHA, _MLA),
    PoolName.SWA: (_MHA,),
    PoolName.MAMBA: (_MAMBA,),
    PoolName.INDEXER: (_DSA, _QSA, _KEYS_ONLY),
    PoolName.INDEXER_SCALE: (_DSA,),
}


def spans(tensor: Any) -> list[Span]:
    """Return where a tensor's elements lie, in the order that flattening it would give."""
    if tensor.device.type != "cpu":
        raise ValueError(f"kvhost copies only host memory, and this page is on {tensor.device}")
    length = tensor.itemsize
    axes = [(size, stride * length) for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size != 1]
    while axes and axes[-1][1] == length:
        length *= axes.pop()[0]
    starts = [tensor.data_ptr()]
    for size, stride in axes:
        starts = [start + step * stride for start in starts for step in range(size)]
    return [Span(start, length) for start in starts if length]


class Pool:
    def __init__(self, name: str, host: Any, storage_config: Any) -> None:
        self._kind = kind = type(host).__name__
        if kind not in _SUPPORTED.get(name, ()):
            supported = "; ".join(f"{pool}: {' or '.join(kinds)}" for pool, kinds in _SUPPORTED.items())
            raise ValueError(f"kvhost does not support the host pool {name}: {kind}. It supports {supported}")
        self._host = host
        self.page_tokens: int = l3_page_span(host)
        page = host.get_data_page(0, flat=False)
        self._page_bytes: int = page.nbytes
        # One rank stores a page that all ranks hold alike, for all of them.
        rank = None if storage_config.is_rank_replicated and kind not in (_MHA, _MAMBA) else storage_config.tp_rank
        layout = (str(name), kind, rank, host.layout, host.storage_format_tag, host.page_size, page.dtype, page.shape)
        self._layout = hashlib.sha256(repr(layout).encode()).hexdigest()

    def buffers(self) -> list[int]:
        """Return an address in each of the pool's buffers."""
        return [part.data_ptr() for part in self._parts(0) if part.numel()]

    def pages_at(self, host_indices: Any) -> list[list[Span]]:
        starts = [] if host_indices is None else host_indices[:: self.page_tokens].tolist()
        return [[span for part in self._parts(index) for span in spans(part)] for index in starts]

    def sought(self, weights: str, keys: Sequence[str]) -> list[Value]:
        return self.values(weights, keys, [[Span(0, self._page_bytes)]] * len(keys))

    def values(self, weights: str, keys: Sequence[str], pages: Sequence[list[Span]]) -> list[Value]:
        for page in pages:
            if (length := sum(span.length for span in page)) != self._page_bytes:
                raise ValueError(f"a page has {self._page_bytes} bytes, and this has {length}")
        named = zip(keys, pages, strict=True)
        return [Value(f"{self._layout} {weights} {key}", page, tenants.salt_of(key)) for key, page in named]

    def _parts(self, index: int) -> list[Any]:
        """Return views of a page. Where its parts lie in several tensors, get_data_page would copy them."""
        if self._kind == _MAMBA:
            return list(self._host._iter_page_tensors(index))
        if self._kind == _QSA and self._host.layout == "layer_first":
            return [layer[index // self._host.slot_page_size] for layer in self._host.kv_buffer]
        return [self._host.get_data_page(index, flat=False)]
