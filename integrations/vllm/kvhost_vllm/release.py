"""Which vLLM this package fits. The interface for tiers is experimental, and its names drift."""

from kvhost_client.release import Release

TESTED = "0.35.0"

_TIERING = "vllm.v1.kv_offload.tiering.base"
_OFFLOADING = "vllm.distributed.kv_transfer.kv_connector.v1.offloading"
_REQUIRED_METHODS = {"lookup", "submit_store", "submit_load", "get_finished_jobs", "drain_jobs"}
_USED = {
    (_TIERING, "SecondaryTierManager"): {
        "on_new_request",
        "on_schedule_end",
        "on_request_finished",
        "build_metric_definitions",
        "take_events",
        "block_size_bytes",
    },
    (_TIERING, "TransferJob"): {"job_id", "keys", "chunk_ids", "is_promotion", "req_context"},
    (_TIERING, "JobResult"): {"success", "successful_keys", "transfer_time", "transfer_bytes", "deferred_release"},
    ("vllm.v1.kv_offload.tiering.manager", "TieringOffloadingManager"): {"_process_finished_jobs"},
    (f"{_OFFLOADING}.scheduler", "_VllmReqContext"): {"_scheduler"},
    (f"{_OFFLOADING}.state", "RequestOffloadState"): {"num_locally_computed_tokens", "transfer_jobs"},
    ("vllm.v1.kv_offload.base", "ReqContext"): {
        "req_id",
        "get_offload_key_position",
        "num_computed_tokens",
        "num_in_flight_tokens",
        "num_prompt_tokens",
        "num_tokens",
        "load_tier_filter",
        "_offload_key_positions",
    },
    ("vllm.v1.kv_offload.base", "OffloadingEvent"): {"keys", "removed", "locality", "removal_expected", "req_context"},
    ("vllm.v1.kv_offload.base", "ScheduleEndContext"): {"new_req_ids", "preempted_req_ids"},
    ("vllm.v1.kv_offload.config", "OffloadingConfig"): {"groups", "model", "cache", "parallel"},
    ("vllm.v1.kv_cache_interface", "KVCacheConfig"): {"kv_cache_groups", "kv_cache_tensors", "pipeline_stages"},
    ("vllm.v1.kv_cache_interface", "KVCacheGroup"): {"kv_cache_specs"},
    ("vllm.v1.kv_cache_interface", "KVCacheTensor"): {"layers", "block_stride"},
    ("vllm.v1.kv_cache_interface", "MambaSpec"): {"shapes"},
    ("vllm.distributed.kv_transfer.kv_connector.v1.offloading.scheduler", "_VllmReqContext"): {"_request_tokens"},
    ("vllm.v1.engine.core", "EngineCore"): {
        "add_lora",
        "add_request",
        "collective_rpc",
        "is_scheduler_paused",
        "is_sleeping",
        "reset_encoder_cache",
        "reset_prefix_cache",
        "sleep",
    },
    ("vllm.v1.engine.core", "EngineCoreProc"): {"is_running"},
    ("vllm.model_executor.model_loader.weight_checksum", "_tensors"): set(),
    ("vllm.config", "ParallelConfig"): {"_data_parallel_master_port_list"},
    ("vllm.config", "ModelConfig"): {"compile_factors"},
    ("vllm.config", "CacheConfig"): {"compile_factors"},
    ("vllm.config", "AttentionConfig"): {"compile_factors"},
}

RELEASE = Release("vLLM", TESTED, _USED, (_TIERING, "SecondaryTierManager"), _REQUIRED_METHODS)
