"""Keeps one tenant's KV out of another's chunks.

All of a hybrid model's groups have rows of one size, and a group with fewer layers or a padded page fills only part of
its row. vLLM reuses rows without clearing them, so the rest holds KV of an earlier request. Stored with the chunk, that
would outlive a purge of its tenant.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from vllm.distributed.kv_transfer import get_kv_transfer_group
from vllm.distributed.kv_transfer.kv_connector.v1.offloading_connector import OffloadingConnector
from vllm.v1.engine.core import EngineCore
from vllm.v1.kv_offload.base import get_offload_group_idx
from vllm.v1.kv_offload.tiering.base import TransferJob
from vllm.v1.kv_offload.tiering.spec import TieringOffloadingSpec

from kvhost_vllm import hooks

_Range = tuple[int, int]


class Leftovers:
    def __init__(self, spec: Any, rows: memoryview) -> None:
        self._rows = rows
        self._has_tenants = False
        # The bytes of a row that no worker writes, by group.
        self._gaps: dict[int, list[_Range]] = {}
        core = hooks.of_caller("self", EngineCore)
        if core is not None and len(spec.config.groups) > 1:
            workers = core.model_executor.collective_rpc(_written)
            for group, *written in zip(spec.config.groups, *workers, strict=True):
                ranges = [part for parts in written for part in parts]
                self._gaps[group.group_id] = _gaps(ranges, spec.kv_bytes_per_chunk)

    def note(self, salt: str) -> None:
        """Call it for each request. An engine without tenants clears nothing."""
        self._has_tenants = self._has_tenants or bool(salt)

    def clear(self, store: TransferJob) -> None:
        if not (self._has_tenants and self._gaps):
            return
        rows, groups = np.asarray(self._rows), np.array([get_offload_group_idx(key) for key in store.keys])
        for group, gaps in self._gaps.items():
            chosen = store.chunk_ids[groups == group]
            for start, end in gaps if len(chosen) else ():
                rows[chosen, start:end] = 0


def _gaps(written: list[_Range], row_bytes: int) -> list[_Range]:
    gaps, reached = [], 0
    for start, end in [*sorted(written), (row_bytes, row_bytes)]:
        if start > reached:
            gaps.append((reached, start))
        reached = max(reached, end)
    return gaps


def _written(worker: object) -> list[list[_Range]]:
    """Return, for each group, the bytes of a row that this worker copies to. It runs in the worker."""
    offloading = next(_with_secondary_tiers(get_kv_transfer_group()))
    blocks, copier = offloading.spec.blocks_per_chunk, offloading.worker._store_handler
    groups = []
    for layers in copier.layer_refs_per_group:
        ranges = []
        for layer in layers:
            tensor = copier.cpu_tensors[layer.tensor_idx]
            page = tensor.shape[1] // blocks
            filled = page if offloading.spec.config.canonical_layout else layer.page_size_bytes
            first = tensor.storage_offset()
            ranges += [(start, start + filled) for start in range(first, first + blocks * page, page)]
        groups.append(ranges)
    return groups


def _with_secondary_tiers(connector: Any) -> Iterator[Any]:
    for child in getattr(connector, "sub_connectors", ()):
        yield from _with_secondary_tiers(child)
    if isinstance(connector, OffloadingConnector) and isinstance(
        connector.connector_worker.spec, TieringOffloadingSpec
    ):
        yield connector.connector_worker
