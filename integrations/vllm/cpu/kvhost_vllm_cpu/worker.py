"""vLLM's CPU worker, with the offloading code that vLLM allows only on a GPU."""

import ctypes
from typing import Any

import torch
from vllm import _custom_ops
from vllm.v1.kv_offload.cpu.spec import CPUOffloadingSpec
from vllm.v1.worker.cpu_worker import CPUWorker


class OffloadingCpuWorker(CPUWorker):
    def init_device(self) -> None:
        # --enforce-eager leaves the sampler to be compiled, which takes minutes.
        torch.compiler.set_stance("force_eager")
        CPUOffloadingSpec.get_worker = _get_worker_on_any_device
        _custom_ops.swap_blocks_batch = _copy_now
        # torch.Event is vLLM's placeholder here. A copy has ended by the time that anyone asks.
        torch.Event.query = lambda event: True
        torch.Event.elapsed_time = lambda start, end: 1.0
        super().init_device()


def _get_worker_on_any_device(spec: CPUOffloadingSpec, kv_caches: Any) -> Any:
    if spec._worker is None:
        spec._worker = spec.create_worker(kv_caches)
    return spec._worker


def _copy_now(sources: torch.Tensor, targets: torch.Tensor, sizes: torch.Tensor, **hints: object) -> None:
    for target, source, size in torch.stack([targets, sources, sizes], dim=1).tolist():
        ctypes.memmove(target, source, size)
