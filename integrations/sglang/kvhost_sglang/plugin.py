"""The entry point that SGLang calls in each of its processes, whether or not it will use kvhost.

A back end may be attached at any time, and must know by then whether the weights have been replaced. So the hooks
are set at the start. They only take notes, and change nothing that SGLang does.
"""

import functools
import pkgutil
from collections.abc import Callable
from typing import Any

from kvhost_sglang import tenants, updates

_UPDATER = "sglang.srt.managers.scheduler_components.weight_updater:SchedulerWeightUpdaterManager"
_CONTROLLER = "sglang.srt.managers.cache_controller:HiCacheController"
_HYBRID_CONTROLLER = "sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller:HybridCacheController"
_RADIX_CACHE = "sglang.srt.mem_cache.unified_radix_cache:UnifiedRadixCache"
_PIPELINE = "sglang.srt.mem_cache.buffer_mode.pipeline:BufferModePipeline"
_DECODER = "sglang.srt.disaggregation.decode_kvcache_offload_manager:DecodeKVCacheOffloadManager"

# Each is called in place of its method, with that method first.
_HOOKS: dict[tuple[str, str], Callable[..., Any]] = {
    (_UPDATER, "update_weights_from_disk"): updates.on_update_from_disk,
    (_UPDATER, "update_weights_from_ipc"): updates.on_update,
    (_UPDATER, "update_weights_from_tensor"): updates.on_update,
    (_UPDATER, "update_weights_from_distributed"): updates.on_update,
    (_UPDATER, "plugin_weight_update"): updates.on_update,
    (_UPDATER, "begin_weight_update"): updates.on_update,
    (_UPDATER, "end_weight_update"): updates.on_end_of_update,
    (_UPDATER, "release_memory_occupation"): updates.on_release,
    (_UPDATER, "check_weights"): updates.on_check,
    (_CONTROLLER, "reset"): updates.on_flush,
    (_CONTROLLER, "write_storage"): tenants.on_write,
    (_HYBRID_CONTROLLER, "write_storage"): tenants.on_write,
    (_RADIX_CACHE, "write_backup_storage"): tenants.on_backup_of_node,
    (_PIPELINE, "finish_backup_ack"): tenants.on_backup_of_buffer,
    (_DECODER, "_trigger_backup"): tenants.on_backup_of_request,
    ("sglang.srt.managers.req:Req", "bind_multimodal_cache_namespace"): tenants.on_media,
}

# Why the hooks are not in place, or "". The back end does not start without them.
missing = 'SGLang has not loaded the plugin "kvhost". If SGLANG_PLUGINS is set, add it there'


def register() -> None:
    global missing
    if not missing:
        return
    try:
        methods = {place: getattr(pkgutil.resolve_name(place[0]), place[1]) for place in _HOOKS}
    except (ImportError, AttributeError) as error:
        missing = f"this release of SGLang lacks what kvhost's plugin needs: {error}"
        return
    for (owner, name), method in methods.items():
        setattr(pkgutil.resolve_name(owner), name, _hooked(method, _HOOKS[owner, name]))
    missing = ""


def _hooked(method: Callable[..., Any], hook: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        return hook(method, *args, **kwargs)

    return hooked
