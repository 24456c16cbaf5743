"""Finds the files behind vLLM's CPU tier, for kvhost to map. It asks the kernel, whose answer does not drift."""

import contextlib
import ctypes
import os
from pathlib import Path

from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.v1.kv_cache_interface import KVCacheConfig

from kvhost_client.child import Message
from kvhost_vllm import shm
from kvhost_vllm.release import RELEASE


def prepare(config: VllmConfig, role: KVConnectorRole, cache: KVCacheConfig) -> None:
    """Call it before the CPU tier is made. Workers get here first, so what is refused now has taken no memory yet."""
    require_one_layout(config, cache)
    if role == KVConnectorRole.WORKER:
        shm.guard(config.kv_transfer_config.engine_id)


def require_one_layout(config: VllmConfig, cache: KVCacheConfig) -> None:
    """Refuse an engine whose rows would be wrong before kvhost seals them."""
    sizes = [stage.bytes_per_block for stage in cache.pipeline_stages]
    if len(set(sizes)) > 1:
        raise ValueError(
            f"kvhost cannot serve pipeline stages of unequal size: a block takes {sizes} bytes in them. vLLM's CPU tier "
            "lays each stage out by its own size, so they would overwrite each other's KV. "
            "Choose a --pipeline-parallel-size that divides the layers evenly, or use tensor parallelism."
        )
    parallel = config.parallel_config
    if parallel.distributed_executor_backend == "external_launcher" and parallel.world_size > 1:
        raise ValueError(
            "kvhost cannot serve several ranks under external_launcher: each has a scheduler of its own, which would "
            "store a row before the others have written their parts. Use --distributed-executor-backend mp."
        )


def open_segments(view: memoryview) -> list[Message]:
    """Return the ranges of files that make up the view, in order, each with a descriptor of its own."""
    start = ctypes.addressof(ctypes.c_char.from_buffer(view))
    end = start + view.nbytes
    held = _open_files()
    found = []
    for mapping in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        addresses, permissions, offset, _, _, *name = mapping.split(maxsplit=5)
        low, high = (int(address, 16) for address in addresses.split("-"))
        if low <= start < min(high, end):
            path = held.get(name[0], name[0]) if name else ""
            if not (permissions.endswith("s") and os.path.isfile(path)):
                break
            found.append((path, int(offset, 16) + start - low, min(high, end) - start))
            start = high
    if start < end:
        raise RELEASE.unknown_interface("its CPU tier is not in files that another process can map")
    if any(os.path.getsize(path) != offset + size for path, offset, size in found):
        raise RuntimeError("vLLM's workers and its scheduler disagree on the CPU tier's size; set cpu_bytes_to_use")
    return [{"fd": os.open(path, os.O_RDWR), "offset": offset, "bytes": size} for path, offset, size in found]


def _open_files() -> dict[str, str]:
    """Return a path to each file that this process has open, by the kernel's name for it. It may have been unlinked."""
    paths = {}
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):  # It has been closed.
            paths[os.readlink(descriptor)] = str(descriptor)
    return paths
