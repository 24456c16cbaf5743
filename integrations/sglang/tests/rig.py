"""SGLang's own settings, host pools, cache controller and storage factory, on a CPU.

The test plays the radix cache above the controller, and fills the host pools itself: the copies between GPU and host
need CUDA. Two things are patched for that reason alone, both in this file. So is the time at which an engine starts,
since one process plays many.
"""

import json
import random
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch

# SGLang imports torchvision, whose wheel declares these two operators only beside CUDA. Nothing here calls them.
for _operator in ("nms", "qnms"):
    torch.library.define(f"torchvision::{_operator}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor")

from faults import PATIENCE_SECONDS, on_disk
from sglang.srt import runtime_context
from sglang.srt.arg_groups.lora_hook import check_lora_server_args
from sglang.srt.configs.mamba_utils import Mamba2CacheParams, Mamba2StateShape
from sglang.srt.mem_cache import memory_pool
from sglang.srt.mem_cache.allocator.paged import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.device_pool_info import IndexKeyBufferInfo, IndexKeyLayout
from sglang.srt.mem_cache.hicache_storage import PoolHitPolicy, PoolName, PoolTransfer
from sglang.srt.mem_cache.hybrid_cache import hybrid_pool_assembler as assembler
from sglang.srt.mem_cache.hybrid_cache.host_pool_config import prepare_host_pool_config
from sglang.srt.mem_cache.hybrid_cache.hybrid_cache_controller import HybridCacheController
from sglang.srt.mem_cache.pool_host import common
from sglang.srt.mem_cache.pool_host.group import HostPoolGroup
from sglang.srt.mem_cache.pool_host.mha import MHATokenToKOnlyPoolHost
from sglang.srt.mem_cache.pool_host.qsa import QSAIndexerPoolHost
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.plugins import load_plugins
from sglang.srt.server_args import ServerArgs

from kvhost_sglang import updates, weights

# Host memory is pinned through CUDA.
common._cuda_host_register = lambda *arguments: None
load_plugins()

Json = dict[str, Any]

PAGE_TOKENS = 64
# Those of a prompt, by default.
TOKENS = 4 * PAGE_TOKENS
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


def write_model(directory: Path, tensors: str = "base", **changes: Any) -> Path:
    directory.mkdir(exist_ok=True, parents=True)
    (directory / "model.safetensors").write_text(tensors)
    (directory / "config.json").write_text(json.dumps(MODEL | changes))
    return directory


def prompt(seed: int, pages: int = 4) -> list[int]:
    return random.Random(seed).choices(range(1000, 20000), k=pages * PAGE_TOKENS)


def mha(layers: int = 2, dtype: Any = torch.bfloat16) -> Any:
    return memory_pool.MHATokenToKVPool(DEVICE_TOKENS, PAGE_TOKENS, dtype, 8, 128, layers, "cpu", False)


def mla() -> Any:
    return memory_pool.MLATokenToKVPool(DEVICE_TOKENS, PAGE_TOKENS, torch.bfloat16, 512, 64, 3, "cpu", False)


def dsa(**more: Any) -> Any:
    """DeepSeek-V3.2's attention, with its indexer."""
    return memory_pool.DSATokenToKVPool(
        DEVICE_TOKENS, PAGE_TOKENS, 512, torch.bfloat16, 64, 3, "cpu", 128, False, 512 + 64, **more
    )


def _key_rows(compress_ratio: int) -> Any:
    rows = (DEVICE_TOKENS + PAGE_TOKENS) // compress_ratio
    buffers = tuple(torch.zeros(rows, 1, 128, dtype=torch.bfloat16) for _ in range(2))
    return IndexKeyBufferInfo(
        page_size=PAGE_TOKENS, buffers=buffers, compress_ratio=compress_ratio, key_layout=IndexKeyLayout.KEY_ROWS
    )


def compressed_indexer(kv: Any) -> Any:
    allocator = common.get_allocator_type()
    return QSAIndexerPoolHost(_key_rows(4), num_host_pages=kv.page_num, layout=kv.layout, allocator_type=allocator)


def keys_only_indexer(kv: Any) -> Any:
    return MHATokenToKOnlyPoolHost(_key_rows(1), kv, kv.layout, allocator_type=common.get_allocator_type())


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


def _host_pools(device: Any) -> dict[str, Any]:
    """Return the pool for KV, and those that SGLang adds for a model's indexer."""
    if not isinstance(device, memory_pool.DSATokenToKVPool):
        return {PoolName.KV: host_pool(device)}
    layers = {layer: layer for layer in range(device.layer_num)}
    config = prepare_host_pool_config(
        root=device, full_layer_mapping=layers, transfer_layer_id_max=len(layers), transfer_page_size=PAGE_TOKENS
    )
    return {name: entry.host_pool for name, entry in assembler.build_host_pool_group(config=config).entry_map.items()}


def configure(model: Path | str, kvhost: Json, extra: Json | None = None, rank: int = 0, **settings: Any) -> Any:
    """Make this process a new engine's, and return its settings."""
    runtime_context.reset_context()
    updates.history = updates.History()
    started = time.time()
    weights.started_at = lambda: started
    # A busy machine must not turn a hit into a miss.
    kvhost = {"scheduler": {"load_policy": "always"}} | kvhost
    backend: Json = {"backend_name": "kvhost", "module_path": "kvhost_sglang", "class_name": "KVHostStorage"}
    backend |= {"interface_v1": 1, "allocator": "shm", "kvhost": kvhost} | (extra or {})
    args = ServerArgs(
        model_path=str(model),
        device="cpu",
        attention_backend="torch_native",
        page_size=PAGE_TOKENS,
        enable_hierarchical_cache=True,
        hicache_storage_backend_extra_config=json.dumps(backend),
        **{"hicache_storage_backend": "dynamic"} | settings,
    )
    args.resolve_once()
    check_lora_server_args(args)
    runtime_context.publish(args, role="scheduler", ranks=runtime_context.SpawnRanks(rank))
    return args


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
        model: Path | str,
        kvhost: Json,
        device: Any = mha,
        side_pools: Sequence[str] = (),
        indexer: Any = None,
        **settings: Any,
    ) -> None:
        args = configure(model, kvhost, **settings)
        pool = device()
        self.hosts = _host_pools(pool)
        if indexer:
            self.hosts[PoolName.INDEXER] = indexer(self.hosts[PoolName.KV])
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
            storage_backend=args.hicache_storage_backend,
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
        transfers = self._allocate(hashes)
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
            if name in TRAILING
            else PoolTransfer(name, indices_from_pool=PoolName.KV)
            for name in self.hosts
            if name != PoolName.KV
        ]
        self.controller.prefetch(SimpleNamespace(rid="request"), tokens, extra_pools=wanted or None)
        operation = self.controller.prefetch_hit_queue.get(timeout=PATIENCE_SECONDS)
        if not operation.hash_value:
            return 0
        transfers = self._allocate(operation.hash_value)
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
            came = transfer.keys[: pages.get(transfer.indices_from_pool or transfer.name, 0)]
            for key, index in zip(came, transfer.host_indices[:: host.page_size].tolist(), strict=False):
                assert torch.equal(host.get_data_page(index).view(torch.uint8), _contents(host, key).view(torch.uint8))
        self._free(transfers)
        complete = all(
            pages.get(transfer.name) == len(transfer.keys) for transfer in transfers if transfer.name in TRAILING
        )
        return pages[PoolName.KV] * PAGE_TOKENS if complete else 0

    def _allocate(self, hashes: list[str]) -> list[Any]:
        transfers: list[Any] = []
        for name, host in self.hosts.items():
            keys = hashes[-TRAILING.get(name, len(hashes)) :]
            if name == PoolName.KV or name in TRAILING:
                indices = host.alloc(len(keys) * host.page_size)
                transfers.append(PoolTransfer(name, indices, keys=keys, hit_policy=PoolHitPolicy.TRAILING_PAGES))
            else:  # An indexer's pages lie where the KV's do.
                indices = transfers[0].host_indices
                transfers.append(PoolTransfer(name, indices, keys=keys, indices_from_pool=PoolName.KV))
        return transfers

    def _free(self, transfers: list[Any]) -> None:
        """Erase the pages too, so that right bytes can only have come from the store."""
        for transfer in transfers:
            host = self.hosts[transfer.name]
            for index in transfer.host_indices[:: host.page_size].tolist():
                host.set_from_flat_data_page(index, host.get_dummy_flat_data_page())
            if transfer.indices_from_pool is None:
                host.free(transfer.host_indices)


def _contents(host: Any, key: str) -> Any:
    """Return a page's bytes, which follow from its hash."""
    blank = host.get_dummy_flat_data_page()
    seed = torch.Generator().manual_seed(int(key[:8], 16))
    return torch.randint(1 << 62, (blank.nbytes // 8,), generator=seed).view(blank.dtype)


def carries_over(model: Path, kv: Path, writer: Json, reader: Json) -> bool:
    """Return whether one engine hits what another has stored. Each is given by its arguments."""
    shared: Json = {"model": model, "kvhost": on_disk(kv)}
    with Engine(**shared | writer) as engine:
        assert engine.store(prompt(1)) == TOKENS
    with Engine(**shared | reader) as engine:
        hit = engine.load(prompt(1))
    assert hit in (0, TOKENS)
    return hit > 0
