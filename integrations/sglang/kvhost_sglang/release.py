"""Which SGLang this package fits."""

from kvhost_client.release import Release

TESTED = "1.0.1"

_STORAGE = "sglang.srt.mem_cache.hicache_storage"
_CONTEXT = "sglang.srt.runtime_context"
_REQUIRED_METHODS = {"get", "batch_get", "set", "batch_set", "exists"}
_USED = {
    (_STORAGE, "HiCacheStorage"): {
        *_REQUIRED_METHODS,
        *("register_mem_pool_host", "batch_exists", "batch_get_v1", "batch_set_v1", "clear", "close"),
        *("register_mem_host_pool_v2", "batch_exists_v2", "batch_get_v2", "batch_set_v2"),
    },
    (_STORAGE, "HiCacheStorageConfig"): {
        *("tp_rank", "dp_rank", "model_name", "is_rank_replicated", "enable_storage_metrics", "extra_config"),
    },
    (_STORAGE, "PoolName"): {"KV", "SWA", "MAMBA", "INDEXER", "INDEXER_SCALE"},
    (_STORAGE, "l3_page_span"): set(),
    (_STORAGE, "PoolHitPolicy"): {"ALL_PAGES", "TRAILING_PAGES"},
    (_STORAGE, "PoolTransfer"): {"name", "keys", "host_indices", "hit_policy"},
    (_STORAGE, "PoolTransferResult"): {"kv_hit_pages", "extra_pool_hit_pages", "restorable_prefix_pages"},
    ("sglang.srt.mem_cache.pool_host.base", "HostKVCache"): {
        *("get_data_page", "storage_format_tag"),
    },
    ("sglang.srt.mem_cache.pool_host.mamba", "MambaPoolHost"): {"_iter_page_tensors"},
    ("sglang.srt.environ", "Envs"): set(),
    ("sglang.srt.arg_groups.arg_utils", "namespace_of"): set(),
    ("sglang.srt.arg_groups.overrides", "resolution_result"): set(),
    ("sglang.srt.server_args", "ServerArgs"): {"model_path", "served_model_name", "lora_paths", "load_format"},
    **{(_CONTEXT, name): set() for name in ("get_server_args", "get_model", "get_serving", "process_model_config")},
    **{(_CONTEXT, name): set() for name in ("get_memory", "get_exec")},
}

RELEASE = Release("SGLang", TESTED, _USED, (_STORAGE, "HiCacheStorage"), _REQUIRED_METHODS)
