"""Carries a request's cache salt to the store of its pages, which SGLang names only by their hashes.

SGLang would pass the salt itself to a back end that publishes KV events, but such a one needs a publisher, a single
pipeline stage and no attaching at run time. So the salt is read where a backup begins, and rides on the hashes.
"""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

_MOST_DERIVED = 1 << 18

# The salt of the backup that is being queued.
_salt: ContextVar[str | None] = ContextVar("salt", default=None)
# SGLang mixes a request's media into its salt. This has the client's own for each such mix.
_derived: OrderedDict[str, str] = OrderedDict()


class _SaltedHash(str):
    salt: str


def salt_of(key: str) -> str:
    return key.salt if isinstance(key, _SaltedHash) else ""


def on_backup_of_node(backup: Callable[..., Any], cache: Any, node_id: Any) -> Any:
    salt = cache.tree_core.prefetch_anchor_info(node_id)[1] if _uses_kvhost(cache.cache_controller) else None
    return _with_salt(salt, backup, cache, node_id)


def on_backup_of_buffer(backup: Callable[..., Any], pipeline: Any, ack_id: int) -> Any:
    return _with_salt(pipeline.ongoing_write_through[ack_id].intent.snapshot.key.cache_salt, backup, pipeline, ack_id)


def on_backup_of_request(backup: Callable[..., Any], manager: Any, req: Any, *args: Any, **kwargs: Any) -> Any:
    return _with_salt(req.cache_salt, backup, manager, req, *args, **kwargs)


def on_media(bind: Callable[..., Any], req: Any, **kwargs: Any) -> None:
    bind(req, **kwargs)
    if req._user_cache_salt and req.cache_salt != req._user_cache_salt:
        _derived[req.cache_salt] = req._user_cache_salt
        _derived.move_to_end(req.cache_salt)
        if len(_derived) > _MOST_DERIVED:
            _derived.popitem(last=False)


def on_write(
    write: Callable[..., Any],
    controller: Any,
    host_indices: Any,
    token_ids: Any,
    hash_value: list[str] | None = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    if (salt := _salt.get()) and _uses_kvhost(controller):
        hash_value = hash_value and _salted(hash_value, salt)
        for transfer in kwargs.get("extra_pools") or ():
            transfer.keys = transfer.keys and _salted(transfer.keys, salt)
    return write(controller, host_indices, token_ids, hash_value, *args, **kwargs)


def _uses_kvhost(controller: Any) -> bool:
    return hasattr(getattr(controller, "storage_backend", None), "kvhost_cancel")


def _with_salt(salt: str | None, call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # What SGLang derives from media alone is no tenant's.
    own = salt and _derived.get(salt, None if salt.startswith("sglang-mm-") else salt)
    token = _salt.set(own)
    try:
        return call(*args, **kwargs)
    finally:
        _salt.reset(token)


def _salted(keys: Sequence[str], salt: str) -> list[str]:
    salted = [_SaltedHash(key) for key in keys]
    for key in salted:
        key.salt = salt
    return list(salted)
