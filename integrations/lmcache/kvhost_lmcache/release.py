"""Which LMCache this package fits."""

from kvhost_client.release import Release

TESTED = "0.5.7.post1"

_API = "lmcache.v1.distributed.api"
_BASE = ("lmcache.v1.distributed.l2_adapters.base", "L2AdapterInterface")
_REQUIRED_METHODS = {
    *("get_store_event_fd", "submit_store_task", "pop_completed_store_tasks"),
    *("get_lookup_and_lock_event_fd", "submit_lookup_and_lock_task", "query_lookup_and_lock_result", "submit_unlock"),
    *("get_load_event_fd", "submit_load_task", "query_load_result"),
    *("get_memory_tags", "close"),
}
_USED = {
    _BASE: _REQUIRED_METHODS | {"report_status", "set_backend_identity", "submit_touch", "_notify_keys_stored"},
    (_API, "ObjectKey"): {"identity", "chunk_hash", "model_name", "kv_rank", "object_group_id", "cache_salt"},
    (_API, "MemoryLayoutDesc"): {"shapes", "dtypes"},
    (_API, "MemoryTags"): {"segment", "residency"},
    (_API, "MemorySegment"): {"STORAGE"},
    (_API, "MemoryResidency"): {"LOCAL", "REMOTE"},
    ("lmcache.v1.distributed.internal_api", "L2StoreResult"): set(),
    ("lmcache.v1.memory_management", "MemoryObj"): {"metadata", "data_ptr", "get_size"},
    ("lmcache.v1.memory_management", "MemoryObjMetadata"): {"shape", "dtype", "shapes", "dtypes"},
    ("lmcache.v1.platform", "create_event_notifier"): set(),
    ("lmcache.lmcache_native", "Bitmap"): {"set"},
}

RELEASE = Release("LMCache", TESTED, _USED, _BASE, _REQUIRED_METHODS)

_CONNECTOR = ("lmcache.integration.vllm.lmcache_mp_connector", "LMCacheMPConnector")
# If one of these were renamed, an override would not be called, and a key would lack its stamp.
_OVERRIDDEN = {
    _CONNECTOR: {
        *("create_lmcache_mp_worker_adapter", "on_new_request", "get_num_new_matched_tokens", "take_events"),
        *("_get_or_create_request_tracker", "_cleanup_request_tracker"),
    },
    ("lmcache.integration.vllm.lmcache_mp_metadata", "LMCacheMPRequestTracker"): {
        *("packed_token_ids", "max_offload_tokens"),
    },
}

CONNECTOR_RELEASE = Release("LMCache", TESTED, _OVERRIDDEN, _CONNECTOR, set())
