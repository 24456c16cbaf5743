"""Chooses the chunk and the size of vLLM's CPU tier, where the user has not.

The scheduler and each worker choose on their own and must agree, so nothing here depends on what memory is free.
"""

import math
import shutil

import psutil
from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.config import build_offloading_config
from vllm.platforms import current_platform
from vllm.utils.cpu_resource_utils import get_cgroup_memory_limit
from vllm.v1.core.kv_cache_utils import is_mamba_group
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.kv_offload.config import OffloadingConfig

from kvhost_vllm import shm

_CHUNK_TOKENS = 256
# Every hit passes through the CPU tier. It should hold this many tokens, or the longest prompt if that is more.
_CPU_TOKENS = 128 << 10
# The most that one machine's CPU tiers take, of /dev/shm and of the memory that vLLM may use.
_SHM_SHARE, _MEMORY_SHARE = 1 / 2, 1 / 4
_FEWEST_CHUNKS = 4


def choose(config: VllmConfig, cache: KVCacheConfig) -> str:
    """Fill in kv_connector_extra_config, and describe the result."""
    extra = config.kv_transfer_config.kv_connector_extra_config
    if extra.get("block_size") is None and extra.get("blocks_per_chunk") is None:
        extra["blocks_per_chunk"] = _blocks_per_chunk(config, cache)
    layout = build_offloading_config(config, cache)
    chunk_tokens = max(group.tokens_per_block for group in layout.groups) * layout.cache.blocks_per_chunk
    token_bytes = _bytes_per_token(layout)
    why = "cpu_bytes_to_use"
    if extra.get("cpu_bytes_to_use") is None:
        extra["cpu_bytes_to_use"], why = _cpu_bytes(config, token_bytes, chunk_tokens)
    cpu_bytes = int(extra["cpu_bytes_to_use"])
    return (
        f"chunks of {chunk_tokens} tokens, "
        f"a CPU tier of {cpu_bytes / 2**30:.2f} GiB ({cpu_bytes // token_bytes:,} tokens, set by {why})"
    )


def _blocks_per_chunk(config: VllmConfig, cache: KVCacheConfig) -> int:
    if any(is_mamba_group(group) for group in cache.kv_cache_groups):
        return 1  # With more, vLLM keeps no state for a prompt's tail.
    block_tokens = max(group.tokens_per_block for group in build_offloading_config(config, cache).groups)
    blocks = max(_CHUNK_TOKENS // block_tokens, 1)
    # Chunks must divide the interval at which a sliding window is kept.
    return math.gcd(blocks, (config.cache_config.prefix_cache_retention_interval or 0) // block_tokens)


def _bytes_per_token(layout: OffloadingConfig) -> int:
    """Each group's chunk takes a whole row."""
    workers = 1 if layout.replicated_layout else layout.parallel.world_size
    block_bytes = layout.worker_kv_bytes_per_block * workers
    return sum(math.ceil(block_bytes / group.tokens_per_block) for group in layout.groups)


def _cpu_bytes(config: VllmConfig, token_bytes: int, chunk_tokens: int) -> tuple[int, str]:
    """Return the size, and what limits it."""
    longest, least = config.model_config.max_model_len, _FEWEST_CHUNKS * chunk_tokens
    tokens = min(max(longest, _CPU_TOKENS), longest * config.scheduler_config.max_num_seqs)
    memory = min(psutil.virtual_memory().total, get_cgroup_memory_limit() or math.inf)
    engines = _engines_on_this_machine(config)
    size, why = min(
        (max(tokens, least) * token_bytes, "the model's length"),
        (int(shutil.disk_usage(shm.DIRECTORY).total * _SHM_SHARE / engines), f"the size of {shm.DIRECTORY}"),
        (int(memory * _MEMORY_SHARE / engines), "the memory limit"),
    )
    if size < least * token_bytes:
        raise ValueError(
            f"kvhost needs a CPU tier of at least {math.ceil(least * token_bytes / 2**20)} MiB, and {why} allows "
            f"{size >> 20} MiB. Raise it (docker run --shm-size or --memory), "
            "or set cpu_bytes_to_use in kv_connector_extra_config."
        )
    return size, why


def _engines_on_this_machine(config: VllmConfig) -> int:
    parallel = config.parallel_config
    # The data-parallel ranks of a dense model are told that they are alone. Only their ports show that they are not.
    if parallel.data_parallel_size == 1 and parallel._data_parallel_master_port_list:
        return max(int(current_platform.device_count() // parallel.world_size), 1)
    return max(int(parallel.data_parallel_size_local), 1)
