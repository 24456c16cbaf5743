"""A digest of the weights that the workers hold, for when no files tell what they are.

Copying them to the CPU for a hash would stall the engine for many seconds. So each worker cuts its tensors into slices,
and reduces a slice on its device to one number: the sum of its 32-bit words, each times its own random odd factor,
modulo 2**64. Two slices that differ have the same sum once in 2**32 times at worst. SHA-256 then covers the sums.
"""

import hashlib
from typing import Any

import torch
from vllm.model_executor.model_loader import weight_checksum

from kvhost_vllm.release import RELEASE

_SLICE_WORDS = 1 << 20


def of_workers(executor: Any) -> str | None:
    """Return None if a worker's tensors could not be read."""
    parts = executor.collective_rpc(_of_worker_or_none)
    return hashlib.sha256(" ".join(parts).encode()).hexdigest() if all(parts) else None


def _of_worker_or_none(worker: Any) -> str | None:
    try:
        return _of_worker(worker)
    except Exception:  # noqa: BLE001 - Whatever it is, it may cost only hits.
        RELEASE.logger.exception("kvhost could not take a fingerprint of the weights")
        return None


def _of_worker(worker: Any) -> str:
    random = bytearray(hashlib.shake_128(b"kvhost").digest(8 * _SLICE_WORDS))
    factors = torch.frombuffer(random, dtype=torch.int64).to(worker.device) | 1
    digest, sums = hashlib.sha256(), []
    for model in (worker.get_model(), worker.get_draft_model()):
        state = model.state_dict(keep_vars=True) if model is not None else {}
        for key, value in state.items():
            # A quantised tensor may keep its bytes in others.
            for name, tensor in weight_checksum._tensors(key, value) if isinstance(value, torch.Tensor) else ():
                digest.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}\0".encode())
                sums += _sums(tensor, factors)
    digest.update(torch.stack(sums).cpu().numpy().tobytes())
    return digest.hexdigest()


def _sums(tensor: torch.Tensor, factors: torch.Tensor) -> list[torch.Tensor]:
    if tensor.is_meta or tensor.numel() == 0:
        return []
    # In the order of memory, a transposed tensor needs no copy.
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    data = tensor.detach().permute(order).contiguous().view(-1).view(torch.uint8)
    if len(data) % 4 == 0 and data.storage_offset() % 4 == 0:
        data = data.view(torch.int32)
    return [(part.to(factors.device).long() * factors[: len(part)]).sum() for part in data.split(_SLICE_WORDS)]
