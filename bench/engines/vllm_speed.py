"""Measures our tier beside vLLM's own fs tier, on the same disk and in turns."""

import argparse
import ctypes
import hashlib
import importlib
import logging
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import workloads
from harness import Engine, Json, Shape, disk, kvhost, write_model
from vllm.v1.kv_offload.base import ReqContext, ScheduleEndContext, make_offload_key
from vllm.v1.kv_offload.tiering.base import JobResult, TransferJob

Figures = dict[str, float]

TIERS: dict[str, Callable[[Path], Json]] = {
    "fs": lambda directory: {"type": "fs", "root_dir": str(directory)},
    "kvhost": lambda directory: kvhost(disk(directory)),
}
# Qwen3-8B's KV. A job is one prompt, and the CPU tier holds JOBS of them.
TOKEN_BYTES, JOB_TOKENS, JOBS = 144 << 10, 1024, 8
# vLLM's default, and the manual's.
CHUNK_TOKENS = 16, 256
JOBS_AT_ONCE = 1, 4
GPU_SECONDS = 0.005
ROUNDS = {"bandwidth": 3, "scheduling": 9}


def load_fs_extension() -> None:
    """Give fs its C code, which links to CUDA's libraries but calls none of them, so that empty ones do."""
    try:
        importlib.import_module("vllm.fs_io_C")
    except ImportError:
        with tempfile.TemporaryDirectory() as directory:
            for name in ("libnvrtc.so.13", "libc10_cuda.so", "libtorch_cuda.so"):
                path = f"{directory}/{name}"
                subprocess.run(["cc", "-shared", f"-Wl,-soname,{name}", "-o", path, "-xc", os.devnull], check=True)
                ctypes.CDLL(path)
    assert importlib.import_module("vllm.v1.kv_offload.tiering.fs.io")._HAS_FSIO_C, "fs would run its slower Python"


def transfer(engine: Engine, salt: str, jobs: int, at_once: int, *, load: bool) -> float:
    """Move the rows of the first jobs, polling as an idle engine does. Return MB/s, to or from the device."""
    tier, job_rows = engine.tier, len(engine.rows) // JOBS
    waiting = []
    for job in reversed(range(jobs)):
        rows = np.arange(job * job_rows, (job + 1) * job_rows, dtype=np.int32)
        keys = [make_offload_key(hashlib.sha256(f"{salt} {row}".encode()).digest(), 0) for row in rows]
        waiting.append(TransferJob(job, keys, rows, load, ReqContext(f"{salt} {job}")))
    results: list[JobResult] = []
    start = time.perf_counter()
    while len(results) < jobs:
        while waiting and jobs - len(waiting) - len(results) < at_once:
            (tier.submit_load if load else tier.submit_store)(waiting.pop())
        tier.on_schedule_end(ScheduleEndContext((), ()))
        time.sleep(0.001)
        results += tier.get_finished_jobs()
    if not load:
        os.sync()
    seconds = time.perf_counter() - start
    assert all(result.success for result in results)
    return jobs * JOB_TOKENS * TOKEN_BYTES / seconds / 1e6


def evict_from_page_cache(directory: Path) -> None:
    for path in directory.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bandwidth(model: Path, tier: Json, directory: Path, chunk_tokens: int) -> Figures:
    cpu_rows = JOBS * JOB_TOKENS // chunk_tokens
    shape = Shape(chunk_tokens, chunk_tokens, head_size=TOKEN_BYTES // 4, gpu_blocks=2, cpu_rows=cpu_rows)
    figures = {}
    with Engine(model, [tier], shape) as engine:
        noise = np.random.default_rng(1).integers(1 << 32, size=engine.rows.shape[1], dtype=np.uint32)
        for row in range(cpu_rows):
            np.add(noise, row, out=engine.rows[row])
        # A server runs for days, so what only the first transfers pay is left out.
        transfer(engine, "warm-up", 2, 2, load=False)
        transfer(engine, "warm-up", 2, 2, load=True)
        for at_once in JOBS_AT_ONCE:
            case = f"{chunk_tokens}-token chunks, {at_once} at once, MB/s"
            figures[f"store, {case}"] = transfer(engine, case, JOBS, at_once, load=False)
            evict_from_page_cache(directory)
            engine.rows[:] = 0
            figures[f"load, {case}"] = transfer(engine, case, JOBS, at_once, load=True)
            assert all(np.array_equal(engine.rows[row], noise + row) for row in range(cpu_rows))
    return figures


def scheduling(model: Path, tier: Json, gpu_seconds: float) -> Figures:
    """Half of the requests store their prompt, and the other half load one."""
    with Engine(model, [tier], Shape(gpu_seconds=gpu_seconds)) as engine:
        outcome = engine.run(workloads.documents(200) * 2)
    assert outcome.wrong_blocks == 0
    case, steps = f"{gpu_seconds * 1e3:.0f} ms GPU", outcome.step_seconds
    return {
        f"{case}, hits, %": 100 * outcome.hit_rate,
        f"{case}, steps": len(steps),
        f"{case}, mean step, µs": statistics.mean(steps) * 1e6,
        f"{case}, 99th percentile step, µs": statistics.quantiles(steps, n=100)[-1] * 1e6,
        f"{case}, scheduler time for a request, µs": sum(steps) / outcome.finished * 1e6,
    }


def measure(parent: Path, name: str, part: str, setting: float) -> Figures:
    with tempfile.TemporaryDirectory(dir=parent) as model_dir, tempfile.TemporaryDirectory(dir=parent) as kv_dir:
        model, tier = write_model(Path(model_dir)), TIERS[name](Path(kv_dir))
        os.sync()
        if part == "bandwidth":
            return bandwidth(model, tier, Path(kv_dir), int(setting))
        return scheduling(model, tier, setting)


def main() -> None:
    parts = {"bandwidth": CHUNK_TOKENS, "scheduling": (GPU_SECONDS, 0)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="on the disk that is to be measured")
    parser.add_argument("--rounds", type=int, help=f"default: {ROUNDS}")
    parser.add_argument("--only", choices=parts)
    args = parser.parse_args()
    load_fs_extension()
    logging.disable(logging.WARNING)  # vLLM repeats its warnings for each engine.
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    for part in [args.only] if args.only else parts:
        count = args.rounds or ROUNDS[part]
        print(f"{part}, medians of {count} rounds")
        for setting in parts[part]:
            rounds: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
            for name in [*TIERS] * count:
                for figure, value in measure(args.directory, name, part, setting).items():
                    rounds[figure][name].append(value)
            for figure, values in rounds.items():
                fs, ours = (statistics.median(values[name]) for name in TIERS)
                print(f"{figure:<46} fs {fs:6.0f}   kvhost {ours:6.0f}   kvhost/fs {ours / fs:.2f}", flush=True)


if __name__ == "__main__":
    main()
