"""Names LMCache's objects so that no two that differ share a name.

LMCache's key has the model's name, the rank, the group, the hash and the salt. To that this adds the shapes and
dtypes of the object, which also give a lookup its length. The server knows nothing more of its engines. So an object
is kept only if connector.py has stamped its hash with the rest, or if the operator vouches for every engine.
"""

import dataclasses
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from kvhost_client.calls import Value
from kvhost_client.child import Message
from kvhost_client.pools import Span
from kvhost_lmcache.release import RELEASE

# It ends the model's name in an engine whose hashes are stamped.
STAMPED = "#kvhost"
VOUCHED = "engines_have_fixed_weights_and_no_adapters_or_embeds"
_MEND = (
    'start vLLM with "kv_connector": "KVHostLMCacheConnector", which tells weights, LoRA adapters and prompt '
    f'embeddings apart. If no engine ever has other weights, an adapter or embeddings, set "{VOUCHED}": true instead'
)
# LMCache's default, for an object whose shape does not tell.
_CHUNK_TOKENS = 256


def hello(params: Message) -> Message:
    """Return the server's part of kvhost's hello. Unless it is `identified`, kvhost demands model.revision."""
    vouched, dtype = params.get(VOUCHED, False), params.get("kv_cache_dtype")
    if not isinstance(vouched, bool):
        raise TypeError(f"adapter_params.{VOUCHED}: {vouched!r} is neither true nor false")
    if vouched and not (isinstance(dtype, str) and dtype):
        raise ValueError(
            "adapter_params.kv_cache_dtype: is required, because LMCache cannot tell one 8-bit format from another; "
            'set it to the engines\' --kv-cache-dtype, which is "auto" unless you have changed it'
        )
    if not vouched and dtype is not None:
        raise ValueError(f"adapter_params.kv_cache_dtype: is not enough to tell engines apart; remove it, and {_MEND}")
    identity = json.dumps({"lmcache": RELEASE.installed(), "kv_cache_dtype": dtype})
    return {"engine": "LMCache", "identity": identity, "identified": not vouched}


class _Layout(NamedTuple):
    text: str
    length: int
    tokens: int


_NO_LAYOUT = _Layout("", 0, 0)


def _layout(shapes: Sequence[Any], dtypes: Sequence[Any]) -> _Layout:
    tensors = list(zip(shapes, dtypes, strict=True))
    text = " ".join(f"{dtype}{list(shape)}" for shape, dtype in tensors)
    # A shape of KV ends with its layers, tokens and width.
    tokens = max(shape[-2] if len(shape) >= 3 else _CHUNK_TOKENS for shape in shapes)
    return _Layout(text, sum(shape.numel() * dtype.itemsize for shape, dtype in tensors), tokens)


def _name(key: Any, layout: _Layout) -> str:
    # Every field, so that one which a later LMCache adds counts too.
    return repr((*(getattr(key.identity, field.name) for field in dataclasses.fields(key.identity)), layout.text))


def _head_first(keys: Sequence[Any]) -> list[int]:
    """Return the indices of keys by their place in the prompt. LMCache lists one group and rank after another."""
    seen: Counter[tuple[int, int]] = Counter()
    places = []
    for key in keys:
        places.append(seen[key.object_group_id, key.kv_rank])
        seen[key.object_group_id, key.kv_rank] += 1
    return sorted(range(len(keys)), key=places.__getitem__)


class Batch(NamedTuple):
    """The objects of one task, head first. One that must not be kept is an empty value, which never hits."""

    # Each value's index among LMCache's keys.
    order: list[int]
    values: list[Value]
    # How much of the prompt they stand for.
    tokens: int


class Names:
    def __init__(self, vouched: bool) -> None:
        self._vouched = vouched
        self._accepted = False
        self._refused: set[str] = set()
        # The layout that was last stored or loaded, by model and group.
        self._moved: dict[tuple[str, int], _Layout] = {}
        self._warned = False

    @property
    def off(self) -> str:
        """Why nothing at all is loaded or stored, or ""."""
        return "no engine uses KVHostLMCacheConnector" if self._refused and not self._accepted else ""

    def of_objects(self, keys: Sequence[Any], objects: Sequence[Any]) -> Batch:
        layouts = []
        for key, memory in zip(keys, objects, strict=True):
            meta = memory.metadata
            layouts.append(_layout(meta.shapes or [meta.shape], meta.dtypes or [meta.dtype]))
            self._moved[key.model_name, key.object_group_id] = layouts[-1]
        return self._batch(keys, layouts, [Span(memory.data_ptr, memory.get_size()) for memory in objects])

    def of_lookup(self, keys: Sequence[Any], described: dict[int, Any]) -> Batch:
        layouts = [self._sought(key, described.get(key.object_group_id)) for key in keys]
        return self._batch(keys, layouts, [Span(0, layout.length) for layout in layouts])

    def _batch(self, keys: Sequence[Any], layouts: list[_Layout], spans: list[Span]) -> Batch:
        order = _head_first(keys)
        values = [
            Value(_name(keys[i], layouts[i]), [spans[i]] if self._is_identified(keys[i]) else [], keys[i].cache_salt)
            for i in order
        ]
        chunks = len({key.chunk_hash for key in keys})
        return Batch(order, values, chunks * max((layout.tokens for layout in layouts), default=0))

    def _is_identified(self, key: Any) -> bool:
        if self._vouched or key.model_name.endswith(STAMPED):
            self._accepted = True
            return True
        if key.model_name not in self._refused:
            self._refused.add(key.model_name)
            RELEASE.logger.error("kvhost neither loads nor stores for %r: %s.", key.model_name, _MEND)
        return False

    def _sought(self, key: Any, described: Any) -> _Layout:
        """A touch and LMCache's tools describe no layout. A guess is safe, since a load has its object's own."""
        moved = self._moved.get((key.model_name, key.object_group_id), _NO_LAYOUT)
        layout = _layout(described.shapes, described.dtypes) if described and described.shapes else moved
        if moved.length and layout != moved and not self._warned:
            self._warned = True
            RELEASE.logger.warning(
                "kvhost was given %s to keep and is asked for %s, which cannot hit. It does not work behind a serde.",
                moved.text,
                layout.text,
            )
        return layout
