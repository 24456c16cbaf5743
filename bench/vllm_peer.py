"""Replay a trace through vLLM's own Scheduler and OffloadingConnector, and time them.

usage: vllm_peer.py TRACE

No model runs and no KV moves: each transfer ends in the step that starts it. Only the time
inside vLLM is counted. The result is one JSON object, with the names of a kvhost report.
"""

import itertools
import json
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import harness
import vllm
import workloads
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher
from vllm.v1.request import Request

import setting

SHAPE = harness.Shape(
    block_tokens=setting.BLOCK_TOKENS,
    chunk_tokens=setting.CHUNK_TOKENS,
    head_size=16,
    gpu_blocks=setting.BLOCKS,
    cpu_rows=setting.CHUNKS,
    concurrency=setting.CONCURRENCY,
)


class Peer:
    def __init__(self, model: Path) -> None:
        self._scheduler = harness.new_scheduler(harness.configure(model, SHAPE, {"eviction_policy": "lru"}), SHAPE)
        self._hasher = get_request_block_hasher(SHAPE.block_tokens, sha256)
        self._requests = self._prompt_tokens = self._hit_tokens = 0
        self._admission_seconds = 0.0
        self._step_seconds: list[float] = []

    def run(self, records: Iterator[harness.Json]) -> None:
        while True:
            for record in itertools.islice(records, SHAPE.concurrency - self._scheduler.get_num_unfinished_requests()):
                self._admit(record)
            if not self._scheduler.has_unfinished_requests():
                return
            self._step()

    def _admit(self, record: harness.Json) -> None:
        prompt = workloads.prompt(record)
        self._requests += 1
        self._prompt_tokens += len(prompt)
        sampling = vllm.SamplingParams(max_tokens=max(record["output_length"], 1), ignore_eos=True)
        start = time.perf_counter()
        self._scheduler.add_request(Request(str(self._requests), prompt, sampling, None, block_hasher=self._hasher))
        self._admission_seconds += time.perf_counter() - start

    def _step(self) -> None:
        start = time.perf_counter()
        plan = self._scheduler.schedule()
        planned = time.perf_counter()
        self._hit_tokens += sum(request.num_computed_tokens for request in plan.scheduled_new_reqs)
        result = harness.finished_step(self._scheduler, plan)
        worked = time.perf_counter()
        self._scheduler.update_from_output(plan, result)
        self._step_seconds.append(planned - start + time.perf_counter() - worked)

    def report(self) -> dict[str, Any]:
        percentiles = statistics.quantiles(self._step_seconds, n=100)
        return {
            "version": vllm.__version__,
            "steps": len(self._step_seconds),
            "prompt_tokens": self._prompt_tokens,
            "hit_tokens": self._hit_tokens,
            "wall_seconds": self._admission_seconds + sum(self._step_seconds),
            "wall_step_seconds": {"p50": percentiles[49], "p99": percentiles[98]},
        }


def main(trace: str) -> None:
    with tempfile.TemporaryDirectory() as folder, open(trace, encoding="utf-8-sig") as lines:
        peer = Peer(harness.write_model(Path(folder)))
        peer.run(map(json.loads, filter(str.strip, lines)))
    print(json.dumps(peer.report()))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
