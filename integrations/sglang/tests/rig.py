"""SGLang's own settings, host pools, cache controller and storage factory, on a CPU.

The test plays the radix cache above the controller, and fills the host pools itself: the copies between GPU and host
need CUDA. Two things are patched for that reason alone, both in this file.
"""

import json
import random
import threading
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch

# SGLang imports torchvision, whose wheel declares these two operators only beside CUDA. Nothing here calls them.
for _operator in ("nms", "qnms"):
    torch.library.define(f"torchvision::{_operator}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")

from faults import PATIENCE_SECONDS
from sglang.srt import runtime_context
from sglang.srt.configs.mamba_utils import Mamba2CacheParams, Mamba2StateShape
from sglang.srt.mem_cache import memory_pool
from sglang.srt.mem_cache.allocator.paged import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolName, PoolTransfer
from sglang.srt.mem_cache.hybrid_cache import hybrid_pool_assembler as assembler
from sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller import HybridCacheController
from sglang.srt.mem_cache.pool_host import common
from sglang.srt.mem_cache.pool_host.group import HostPoolGroup
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.server_args import ServerArgs

# Host memory is pinned through CUDA.
common._cuda_host_register = lambda *arguments: None

Json = dict[str, Any]

PAGE_TOKENS = 64
DEVICE_TOKENS = 8 * PAGE_TOKENS
# Qwen3-8B's attention: 144 KiB a token, and 9 MiB a page.
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 4096,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_hidden_layers": 36,
    "dtype": "bfloat16",
}
# How many pages at the end of a prompt each side pool keeps.
TRAILING = {PoolName.SWA: 2, PoolName.MAMBA: 1}


def write_model(directory: Path, **changes: Any) -> Path:
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps(MODEL | changes))
    return directory


def prompt(seed: int, pages: int = 4) -> list[int]:
    return random.Random(seed).choices(range(1000, 20000), k=pages * PAGE_TOKENS)


def mha(layers: int = 2, dtype: Any = torch.bfloat16) -> Any:
    return memory_pool.MHATokenToKVPool(DEVICE_TOKENS, PAGE_TOKENS, dtype, 8, 128, layers, "cpu", False)


def mla() -> Any:
    return memory_pool.MLATokenToKVPool(DEVICE_TOKENS, PAGE_TOKENS, torch.bfloat16, 512, 64, 3, "cpu", False)


def mamba_host() -> Any:
    shape = Mamba2StateShape.create(
        tp_world_size=1, intermediate_size=4096, n_groups=16, num_heads=32, head_dim=128, state_size=128, conv_kernel=4
    )
    layers = [0, 1, 2]
    params = Mamba2CacheParams(shape=shape, layers=layers)
    device = memory_pool.MambaPool(size=2, spec_state_size=0, cache_params=params, mamba_layer_ids=layers, device="cpu")
    (info,) = device.get_device_pool_infos()
    return assembler.build_mamba_host_pool(device, info, host_size=0, layout="page_first")


def host_pool(device: Any) -> Any:
    return assembler.build_kv_host_pool(kv_pool=device, page_size=PAGE_TOKENS)


def _entry(name: str, host: Any, device: Any) -> Any:
    host.pin_memory = False  # Or its spare pages would be pinned.
    return assembler.build_pool_entry(
        name=name,
        host_pool=host,
        device_pool=device,
        layer_mapping={},
        transfer_layer_id_max=0,
        is_anchor=name == PoolName.KV,
    )


class Engine:
    """One rank's HiCache. Its settings are those of the process, so there is one at a time."""

    def __init__(
        self,
        model: Path,
        kvhost: Json,
        device: Any = mha,
        side_pools: Sequence[str] = (),
        extra: Json | None = None,
        rank: int = 0,
        **settings: Any,
    ) -> None:
        backend = {"backend_name": "kvhost", "module_path": "kvhost_sglang", "class_name": "KVHostStorage"}
        runtime_context.reset_context()
        args = ServerArgs(
            model_path=str(model),
            device="cpu",
            attention_backend="torch_native",
            page_size=PAGE_TOKENS,
            enable_hierarchical_cache=True,
            hicache_storage_backend="dynamic",
            hicache_storage_backend_extra_config=json.dumps(
                backend | {"interface_v1": 1, "kvhost": kvhost} | (extra or {})
            ),
            **settings,
        )
        args.resolve_once()
        runtime_context.publish(args, role="scheduler", ranks=runtime_context.SpawnRanks(rank))
        pool = device()
        self.hosts = {PoolName.KV: host_pool(pool)}
        self.hosts |= {name: mamba_host() if name == PoolName.MAMBA else host_pool(mha(1)) for name in side_pools}
        extra_config, *_ = HybridCacheController.parse_storage_backend_extra_config(
            args.hicache_storage_backend_extra_config
        )
        self.controller = HybridCacheController(
            PagedTokenToKVPoolAllocator(DEVICE_TOKENS, PAGE_TOKENS, pool.dtype, "cpu", pool, False),
            HostPoolGroup([_entry(name, host, pool) for name, host in self.hosts.items()]),
            PAGE_TOKENS,
            tp_group=None,
            load_cache_event=threading.Event(),
            io_backend="direct",
            storage_backend="dynamic",
            model_name=runtime_context.get_serving().served_model_name,
            storage_backend_extra_config=extra_config,
            enable_storage_metrics=True,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.controller.detach_storage_backend()

    def store(self, tokens: list[int]) -> int:
        """Put a prompt's KV in the host pools and back it up. Return how many tokens were."""
        hashes = get_storage_hash_str(tokens, None, page_size=PAGE_TOKENS)
        transfers = [self._allocate(name, hashes) for name in self.hosts]
        for transfer in transfers:
            host = self.hosts[transfer.name]
            for key, index in zip(transfer.keys, transfer.host_indices[:: host.page_size].tolist(), strict=True):
                host.set_from_flat_data_page(index, _contents(host, key))
        self.controller.write_storage(transfers[0].host_indices, tokens, hashes, extra_pools=transfers[1:] or None)
        operation = self.controller.ack_backup_queue.get(timeout=PATIENCE_SECONDS)
        self._free(transfers)
        return int(operation.completed_tokens)

    def load(self, tokens: list[int]) -> int:
        """Prefetch a prompt, check every byte that came, and return how many tokens did."""
        wanted = [
            PoolTransfer(name, keys=[""] * TRAILING[name], hit_policy=PoolHitPolicy.TRAILING_PAGES)
            for name in self.hosts
            if name != PoolName.KV
        ]
        self.controller.prefetch(SimpleNamespace(rid="request"), tokens, extra_pools=wanted or None)
        operation = self.controller.prefetch_hit_queue.get(timeout=PATIENCE_SECONDS)
        if not operation.hash_value:
            return 0
        transfers = [self._allocate(name, operation.hash_value) for name in self.hosts]
        operation.host_indices = transfers[0].host_indices
        operation.pool_transfers = transfers[1:] or None
        self.controller.prefetch_buffer.put(operation)
        pages: dict[str, int] = {}
        while not (ack := self.controller.ack_prefetch_queue.get(timeout=PATIENCE_SECONDS)).completed_req:
            pages = (ack.pool_hits or {}) | pages
            if ack.completed_tokens is not None:
                pages[PoolName.KV] = ack.completed_tokens // PAGE_TOKENS
        for transfer in transfers:
            host = self.hosts[transfer.name]
            came = transfer.keys[: pages.get(transfer.name, 0)]
            for key, index in zip(came, transfer.host_indices[:: host.page_size].tolist(), strict=False):
                assert torch.equal(host.get_data_page(index).view(torch.uint8), _contents(host, key).view(torch.uint8))
        self._free(transfers)
        complete = all(pages.get(transfer.name) == len(transfer.keys) for transfer in transfers[1:])
        return pages[PoolName.KV] * PAGE_TOKENS if complete else 0

    def _allocate(self, name: str, hashes: list[str]) -> Any:
        keys = hashes[-TRAILING.get(name, len(hashes)) :]
        indices = self.hosts[name].alloc(len(keys) * self.hosts[name].page_size)
        return PoolTransfer(name, indices, keys=keys, hit_policy=PoolHitPolicy.TRAILING_PAGES)

    def _free(self, transfers: list[Any]) -> None:
        """Erase the pages too, so that right bytes can only have come from the store."""
        for transfer in transfers:
            host = self.hosts[transfer.name]
            for index in transfer.host_indices[:: host.page_size].tolist():
                host.set_from_flat_data_page(index, host.get_dummy_flat_data_page())
            host.free(transfer.host_indices)


def _contents(host: Any, key: str) -> Any:
    """Return a page's bytes, which follow from its hash."""
    blank = host.get_dummy_flat_data_page()
    seed = torch.Generator().manual_seed(int(key[:8], 16))
    return torch.randint(1 << 62, (blank.nbytes // 8,), generator=seed).view(blank.dtype)
