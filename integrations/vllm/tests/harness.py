"""vLLM's own scheduler, connector and tiering manager, with a stand-in for the GPU worker alone.

It serves what the real server of server.py cannot show: faults at a chosen call, settings that need a GPU,
and traffic that a CPU would take hours to compute.
"""

import json
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from vllm import SamplingParams, config
from vllm.distributed.kv_transfer.kv_connector.v1.offloading.common import OffloadingWorkerMetadata
from vllm.utils.hashing import sha256
from vllm.v1 import kv_cache_interface as kv
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.outputs import KVConnectorOutput, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

from kvhost_vllm.metrics import Collector

Json = dict[str, Any]

PATIENCE_SECONDS = 240
# Where `make test-vllm` puts the released package.
RELEASED = Path(__file__).parents[3] / "dist/.released"
MAX_LEN, VOCAB = 131072, 2_000_000
MODEL = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "num_hidden_layers": 1,
    "vocab_size": VOCAB,
    "max_position_embeddings": MAX_LEN,
}


def kvhost(connector: Json, **more: Any) -> Json:
    """Return the entry of secondary_tiers for our tier."""
    entry: Json = {"type": "KVHostTier", "module_path": "kvhost_vllm"}
    # A busy machine must not turn a hit into a miss.
    entry |= {"connector": {"lookup_timeout": "30s", "job_timeout": "60s"} | connector, "silence_timeout": 60}
    entry |= {"scheduler": {"load_policy": "always"}} | more
    return {key: value for key, value in entry.items() if value is not None}


def disk(path: Path) -> Json:
    return {"options": {"disk": {"path": str(path)}}}


def write_model(directory: Path, **changes: Any) -> Path:
    directory.mkdir(exist_ok=True)
    (directory / "config.json").write_text(json.dumps(MODEL | changes))
    return directory


@dataclass(frozen=True)
class Shape:
    block_tokens: int = 256
    chunk_tokens: int = 512
    head_size: int = 2
    gpu_blocks: int = 128
    cpu_rows: int = 128
    concurrency: int = 4
    # If set, the cache spec in place of plain attention. The stand-in treats its pages as it does any others.
    spec: Any = None
    # How long the stand-in GPU keeps the scheduler waiting in each step.
    gpu_seconds: float = 0.0

    @property
    def attention(self) -> Any:
        return self.spec or kv.AttentionSpec(
            block_size=self.block_tokens, num_kv_heads=1, head_size=self.head_size, dtype=torch.float16
        )


@dataclass
class Outcome:
    finished: int = 0
    prompt_tokens: int = 0
    hit_tokens: int = 0
    wrong_blocks: int = 0
    step_seconds: list[float] = field(default_factory=list, repr=False)

    @property
    def hit_rate(self) -> float:
        return self.hit_tokens / self.prompt_tokens


class Engine:
    def __init__(
        self, model: Path, tiers: list[Json], shape: Shape | None = None, adjust: Callable[[Any], None] | None = None
    ) -> None:
        self.shape = shape = shape or Shape()
        page, self._blocks_per_row = shape.attention.page_size_bytes, shape.chunk_tokens // shape.block_tokens
        self.config = configure(model, shape, {"spec_name": "TieringOffloadingSpec", "secondary_tiers": tiers})
        if adjust:
            adjust(self.config)
        self.scheduler = new_scheduler(self.config, shape)
        self.manager = self.scheduler.connector.connector_scheduler.manager
        self.rows = np.asarray(self.manager.primary_tier.get_kv_memoryview()).view(np.uint32)
        self._gpu = np.zeros((shape.gpu_blocks, page // 4), np.uint32)
        self._ramp = np.arange(page // 4, dtype=np.uint32) * np.uint32(2654435761)
        self._sent = 0
        self._contents: dict[str, Any] = {}
        self._checked: dict[str, int] = {}
        self.outcome = Outcome()
        self.counters: Counter[str] = Counter()
        self._collector = Collector(self.config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        del self.rows
        self.scheduler.shutdown()

    @property
    def tier(self) -> Any:
        return self.manager.secondary_tiers[0]

    def run(
        self, prompts: Sequence[list[int]] | Iterator[list[int]], each_step: Callable[[], None] | None = None
    ) -> Outcome:
        """Finish every prompt and every transfer."""
        self.outcome, waiting = Outcome(), iter(prompts)
        progress, deadline = 0, time.monotonic() + PATIENCE_SECONDS
        while True:
            while self.scheduler.get_num_unfinished_requests() < self.shape.concurrency and (p := next(waiting, None)):
                self.add(p)
            if not self.scheduler.has_requests() and not self.manager.has_pending_work():
                return self.outcome
            self.step()
            if each_step:
                each_step()
            if self.outcome.finished > progress:
                progress, deadline = self.outcome.finished, time.monotonic() + PATIENCE_SECONDS
            assert time.monotonic() < deadline, "no request finishes"

    def run_in_lockstep(self, prompts: Sequence[list[int]] | Iterator[list[int]]) -> Outcome:
        """Let each step last as long as its transfers. vLLM skips stores when it outruns a tier."""
        return self.run(prompts, self.settle if self.manager.secondary_tiers else None)

    def settle(self) -> None:
        """Wait for the tier's jobs. Our tier's drain_jobs would cancel them."""
        if not hasattr(self.tier, "_keeper"):
            self.tier.drain_jobs()
            return
        while self.tier._jobs:
            self.tier._keeper.wait()
            self.tier._poll()

    def step_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"still waiting, with {self.counters}"
            self.step()

    def add(self, prompt: list[int]) -> str:
        self._sent += 1
        name, block = str(self._sent), self.shape.block_tokens
        # A block's bytes follow from all tokens up to its end, by a hash that is not vLLM's.
        seeds, tokens = [0], np.array(prompt, np.uint32)
        for start in range(0, len(prompt) - block + 1, block):
            seeds.append(zlib.crc32(tokens[start : start + block], seeds[-1]))
        self._contents[name] = np.array(seeds[1:], np.uint32)
        sampling = SamplingParams(max_tokens=2, ignore_eos=True)
        self.scheduler.add_request(
            Request(name, prompt, sampling, None, block_hasher=get_request_block_hasher(block, sha256))
        )
        self.outcome.prompt_tokens += len(prompt)
        return name

    def step(self) -> None:
        start = time.perf_counter()
        plan = self.scheduler.schedule()
        spent = time.perf_counter() - start
        self.outcome.hit_tokens += sum(request.num_computed_tokens for request in plan.scheduled_new_reqs)
        result = self._work(plan)
        if self.shape.gpu_seconds:
            time.sleep(self.shape.gpu_seconds)
        start = time.perf_counter()
        outputs = self.scheduler.update_from_output(plan, result)
        self.outcome.step_seconds.append(spent + time.perf_counter() - start)
        for batch in outputs.values():
            self.outcome.finished += sum(output.finish_reason is not None for output in batch.outputs)
        self._count()
        if not plan.num_scheduled_tokens:
            time.sleep(0.001)  # As vLLM's engine does after an empty step.

    def _count(self) -> None:
        """Read the figures of the kvhost that the tier uses."""
        if any(hasattr(tier, "_keeper") and tier._keeper.ready for tier in self.manager.secondary_tiers):
            for family in self._collector.collect():
                if family.name.startswith("vllm:kvhost_"):
                    self.counters[family.name.removeprefix("vllm:kvhost_")] = int(sum(s.value for s in family.samples))

    def _work(self, plan: Any) -> Any:
        meta = plan.kv_connector_metadata
        early = meta.store_jobs.keys() & (meta.jobs_to_flush or set())
        for job_id in early:
            self._store(meta.store_jobs[job_id])
        for job in meta.load_jobs.values():
            self._gpu[job.dst_spec.block_ids] = self._cpu()[self._place(job.dst_spec, job.src_spec)]
        for name, tokens in plan.num_scheduled_tokens.items():
            self._compute(self.scheduler.requests[name], tokens)
        for job_id in meta.store_jobs.keys() - early:
            self._store(meta.store_jobs[job_id])
        return finished_step(self.scheduler, plan)

    def _compute(self, request: Any, tokens: int) -> None:
        """Check the blocks that a request did not compute itself, and fill those that it now does."""
        name, seeds = request.request_id, self._contents[request.request_id]
        first = min((request.num_computed_tokens - tokens) // self.shape.block_tokens, len(seeds))
        end = min(request.num_computed_tokens // self.shape.block_tokens, len(seeds))
        resumed, self._checked[name] = self._checked.get(name) != request.num_preemptions, request.num_preemptions
        (blocks,) = self.scheduler.kv_cache_manager.get_block_ids(name)
        if resumed:
            wrong = self._gpu[blocks[:first]] != seeds[:first, None] + self._ramp
            self.outcome.wrong_blocks += int(wrong.any(axis=1).sum())
        self._gpu[blocks[first:end]] = seeds[first:end, None] + self._ramp

    def _store(self, job: Any) -> None:
        self._cpu()[self._place(job.src_spec, job.dst_spec)] = self._gpu[job.src_spec.block_ids]

    def _cpu(self) -> Any:
        return self.rows.reshape(-1, self._gpu.shape[1])

    def _place(self, gpu: Any, cpu: Any) -> Any:
        """Return where a job's blocks lie in the CPU tier. They may start in the middle of a row."""
        per_row = self._blocks_per_row
        blocks = (np.asarray(cpu.chunk_ids)[:, None] * per_row + np.arange(per_row)).ravel()
        return blocks[gpu.block_indices[0] % per_row :][: len(gpu.block_ids)]


def configure(model: Path, shape: Shape, extra: Json) -> Any:
    """Return vLLM's settings, with extra added to those of its OffloadingConnector."""
    row_bytes = shape.chunk_tokens // shape.block_tokens * shape.attention.page_size_bytes
    extra = {"block_size": shape.chunk_tokens, "cpu_bytes_to_use": shape.cpu_rows * row_bytes} | extra
    settings = config.VllmConfig(
        model_config=config.ModelConfig(
            model=str(model), dtype="float16", skip_tokenizer_init=True, max_model_len=MAX_LEN
        ),
        scheduler_config=config.SchedulerConfig(
            max_num_seqs=shape.concurrency,
            max_num_batched_tokens=8192,
            max_model_len=MAX_LEN,
            enable_chunked_prefill=True,
            is_encoder_decoder=False,
            async_scheduling=False,
        ),
        cache_config=config.CacheConfig(block_size=shape.block_tokens, enable_prefix_caching=True),
        device_config=config.DeviceConfig("cpu"),
        kv_transfer_config=config.KVTransferConfig(
            kv_connector="OffloadingConnector", kv_role="kv_both", kv_connector_extra_config=extra
        ),
    )
    settings.cache_config.num_gpu_blocks = shape.gpu_blocks
    return settings


def cache_config(shape: Shape) -> Any:
    spec = shape.attention
    manager = kv.ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
    layers = {"full": kv.KVCacheLayerConfig(manager, spec)}
    page, size = spec.page_size_bytes, spec.page_size_bytes * shape.gpu_blocks
    return kv.KVCacheConfig(
        num_blocks=shape.gpu_blocks,
        kv_cache_tensors=[kv.KVCacheTensor(size=size, layers=[*layers], layer_stride=size, block_stride=page)],
        kv_cache_groups=[kv.KVCacheGroup.from_layers(layers)],
    )


def new_scheduler(settings: Any, shape: Shape) -> Any:
    init_none_hash(sha256)
    return settings.scheduler_config.get_scheduler_cls()(
        vllm_config=settings,
        kv_cache_config=cache_config(shape),
        structured_output_manager=StructuredOutputManager(settings),
        block_size=shape.block_tokens,
        hash_block_size=shape.block_tokens,
        collect_stats=True,
    )


def finished_step(scheduler: Any, plan: Any) -> Any:
    """Return what a worker reports once it has done all of a step's computing and transfers."""
    meta = plan.kv_connector_metadata
    running = [scheduler.requests[name] for name in plan.num_scheduled_tokens]
    jobs = dict.fromkeys([*meta.load_jobs, *meta.store_jobs], 1)
    transfers = KVConnectorOutput(
        finished_recving={job.req_id for job in meta.load_jobs.values() if not job.sync} or None,
        kv_connector_worker_meta=OffloadingWorkerMetadata(jobs),
    )
    return ModelRunnerOutput(
        req_ids=list(plan.num_scheduled_tokens),
        sampled_token_ids=[[] if r.num_computed_tokens < r.num_tokens else [VOCAB - 1] for r in running],
        kv_connector_output=transfers if jobs else None,
    )
