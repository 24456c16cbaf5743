"""Measures our tier beside vLLM's own fs tier, on the same disk and in turns.

usage: bench.py DIRECTORY
"""

import hashlib
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import workloads
from harness import Engine, Json, Shape, disk, kvhost, write_model
from vllm.v1.kv_offload.base import ReqContext, make_offload_key
from vllm.v1.kv_offload.tiering.base import JobResult, TransferJob

ROUNDS = 3
# 256 rows of 2 MiB, in jobs of 8.
LARGE, JOB_ROWS, ROWS_IN_FLIGHT = Shape(head_size=1024, gpu_blocks=2, cpu_rows=256), 8, 64


def bandwidth(model: Path, tier: Json, promote: bool) -> float:
    """Move every row once and return MB/s. A store includes the shutdown that flushes it."""
    with Engine(model, [tier], LARGE) as engine:
        rows, context = engine.rows, ReqContext("bench")
        pattern = np.random.default_rng(1).integers(1 << 32, size=rows.shape, dtype=np.uint32)
        rows[:] = 0 if promote else pattern
        submit = engine.tier.submit_load if promote else engine.tier.submit_store
        results: list[JobResult] = []
        start = time.perf_counter()
        for first in range(0, len(rows), JOB_ROWS):
            ids = np.arange(first, first + JOB_ROWS, dtype=np.int32)
            keys = [make_offload_key(hashlib.sha256(row.tobytes()).digest(), 0) for row in ids]
            submit(TransferJob(first, keys, ids, promote, context))
            while first + JOB_ROWS - len(results) * JOB_ROWS >= ROWS_IN_FLIGHT:
                time.sleep(0.001)
                results += engine.tier.get_finished_jobs()
        engine.tier.drain_jobs()
        seconds = time.perf_counter() - start
        results += engine.tier.get_finished_jobs()
        assert len(results) * JOB_ROWS == len(rows) and all(result.success for result in results)
        assert np.array_equal(rows, pattern)
        del rows
        start = time.perf_counter()
    if not promote:
        os.sync()
        seconds += time.perf_counter() - start
    return float(pattern.nbytes / seconds / 1e6)


def evict_from_page_cache(directory: Path) -> None:
    for path in directory.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(model: Path, name: str, directory: Path) -> dict[str, float]:
    tiers = {"none": [], "fs": [{"type": "fs", "root_dir": str(directory)}], "kvhost": [kvhost(disk(directory))]}[name]
    figures = {}
    if tiers:
        figures["store MB/s"] = bandwidth(model, tiers[0], promote=False)
        evict_from_page_cache(directory)
        figures["load MB/s"] = bandwidth(model, tiers[0], promote=True)
    with Engine(model, tiers) as engine:
        outcome = engine.run(workloads.documents(200) * 2)
    assert outcome.wrong_blocks == 0
    return figures | {
        "hits %": 100 * outcome.hit_rate,
        "steps": len(outcome.step_seconds),
        "mean step µs": statistics.mean(outcome.step_seconds) * 1e6,
        "scheduler µs a request": sum(outcome.step_seconds) / outcome.finished * 1e6,
    }


def main(parent: str) -> None:
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores; medians of {ROUNDS} rounds")
    figures: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for name in ["none", "fs", "kvhost"] * ROUNDS:
        with tempfile.TemporaryDirectory(dir=parent) as model, tempfile.TemporaryDirectory(dir=parent) as directory:
            for figure, value in measure(write_model(Path(model)), name, Path(directory)).items():
                figures[figure][name].append(value)
    for figure, by_tier in figures.items():
        medians = {name: statistics.median(values) for name, values in by_tier.items()}
        cells = "".join(f"{name:>8} {value:<9.0f}" for name, value in medians.items())
        print(f"{figure:<24}{cells:>54} kvhost/fs {medians['kvhost'] / medians['fs']:.2f}")


if __name__ == "__main__":
    main(sys.argv[1])
