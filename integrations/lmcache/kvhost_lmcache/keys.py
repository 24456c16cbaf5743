"""Names LMCache's objects so that no two that differ share a name.

LMCache's key has the model's name, the rank, the group, the hash and the salt. To that this adds the shapes and
dtypes of the object, which also give a lookup its length. The server knows nothing more of its engines, so the
user must say the rest: the revision of the weights, and the KV dtype, since every 8-bit one is uint8 here.
"""

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from kvhost_client.child import Message
from kvhost_client.client import Value
from kvhost_client.staging import Span
from kvhost_lmcache.release import RELEASE


def identity(params: Message) -> Message:
    """Return the server's part of kvhost's hello. It has no revision, so kvhost demands model.revision."""
    dtype = params.get("kv_cache_dtype")
    if not isinstance(dtype, str) or not dtype:
        raise ValueError(
            "adapter_params.kv_cache_dtype: is required, because LMCache cannot tell one 8-bit format from another; "
            'set it to the engines\' --kv-cache-dtype, which is "auto" unless you have changed it'
        )
    return {"identity": json.dumps({"lmcache": RELEASE.installed(), "kv_cache_dtype": dtype})}


class _Layout(NamedTuple):
    text: str
    length: int


def _layout(shapes: Sequence[Any], dtypes: Sequence[Any]) -> _Layout:
    tensors = list(zip(shapes, dtypes, strict=True))
    text = " ".join(f"{dtype}{list(shape)}" for shape, dtype in tensors)
    return _Layout(text, sum(shape.numel() * dtype.itemsize for shape, dtype in tensors))


def _name(key: Any, layout: _Layout) -> str:
    # Every field, so that one which a later LMCache adds counts too.
    return repr((*(getattr(key.identity, field.name) for field in dataclasses.fields(key.identity)), layout.text))


def head_first(keys: Sequence[Any]) -> list[int]:
    """Return the indices of keys by their place in the prompt. LMCache lists one group and rank after another."""
    seen: Counter[tuple[int, int]] = Counter()
    places = []
    for key in keys:
        places.append(seen[key.object_group_id, key.kv_rank])
        seen[key.object_group_id, key.kv_rank] += 1
    return sorted(range(len(keys)), key=places.__getitem__)


class Names:
    def __init__(self) -> None:
        # The layout that was last stored or loaded, by model and group.
        self._moved: dict[tuple[str, int], _Layout] = {}
        self._warned = False

    def of_object(self, key: Any, memory: Any) -> Value:
        meta = memory.metadata
        layout = _layout(meta.shapes or [meta.shape], meta.dtypes or [meta.dtype])
        self._moved[key.model_name, key.object_group_id] = layout
        return Value(_name(key, layout), [Span(memory.data_ptr, memory.get_size())], key.cache_salt)

    def of_lookup(self, key: Any, described: Any) -> Value:
        """LMCache's tools describe no layout. A guess is safe, since a load has its object's own."""
        moved = self._moved.get((key.model_name, key.object_group_id), _Layout("", 0))
        layout = _layout(described.shapes, described.dtypes) if described and described.shapes else moved
        if moved.length and layout != moved and not self._warned:
            self._warned = True
            RELEASE.logger.warning(
                "kvhost was given %s to keep and is asked for %s, which cannot hit. It does not work behind a serde.",
                moved.text,
                layout.text,
            )
        return Value(_name(key, layout), [Span(0, layout.length)])
