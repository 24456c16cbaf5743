"""Prints what a client of a real `vllm serve` sees when a secondary tier's disk fails: kvhost beside vLLM's fs tier.

Both run with their default timeouts. It mounts a small file system, so it needs a mount namespace of its own.
"""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError

import disk_faults
from server import Answer, Json, Server, prompt

TIERS: dict[str, Callable[[Path], Json]] = {
    "fs": lambda directory: {"type": "fs", "root_dir": str(directory)},
    "kvhost": lambda directory: {
        "type": "KVHostTier",
        "module_path": "kvhost_vllm",
        "connector": {"options": {"disk": {"path": str(directory)}}},
    },
}
CHUNKS = 2
# Less than the time for which a file stays frozen.
CLIENT_TIMEOUT_SECONDS = 40


@dataclass(frozen=True)
class Probe:
    """A stored prompt, with the answers that vLLM alone gives to it."""

    tokens: list[int]
    cold: Answer
    cold_seconds: float
    own_hit: Answer


def store(server: Server, seed: int) -> Probe:
    tokens = prompt(seed, CHUNKS)
    start = time.perf_counter()
    cold = server.complete(tokens)
    cold_seconds = time.perf_counter() - start
    own_hit = server.complete(tokens)
    server.forget()
    return Probe(tokens, cold, cold_seconds, own_hit)


def observe(server: Server, probe: Probe, logprobs: bool = True) -> str:
    start = time.perf_counter()
    try:
        answer = server.complete(probe.tokens, CLIENT_TIMEOUT_SECONDS, logprobs=0 if logprobs else None)
    except TimeoutError:
        return f"no answer in {CLIENT_TIMEOUT_SECONDS} s"
    except HTTPError as error:
        return f"HTTP {error.code}: {json.load(error)['error']['message']}"
    seconds = time.perf_counter() - start
    right = answer in (probe.cold, probe.own_hit) if logprobs else answer.text in (probe.cold.text, probe.own_hit.text)
    verdict = "right" if right else f"WRONG ({answer.text!r}, not {probe.cold.text!r})"
    return f"{verdict}, {answer.cached_tokens} cached, {seconds:.1f} s ({seconds / probe.cold_seconds:.2f} of cold)"


@contextmanager
def small_disk(directory: Path) -> Iterator[None]:
    directory.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", directory], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", directory], check=True)


@contextmanager
def full(directory: Path) -> Iterator[None]:
    space = os.statvfs(directory)
    with tempfile.TemporaryFile(dir=directory) as filler:
        os.posix_fallocate(filler.fileno(), 0, space.f_bavail * space.f_frsize)
        yield


def run_faults(directory: Path, tier: Callable[[Path], Json]) -> dict[str, str]:
    kv = directory / "kv"
    seen = {}
    with small_disk(kv):
        with Server(directory, tier(kv)) as server:
            server.complete(prompt(0))  # A first request pays for more than its tokens.
            damaged, frozen, kept = (store(server, seed) for seed in (1, 2, 3))
        with Server(directory, tier(kv)) as server:
            server.complete(prompt(4))
            seen["Restart"] = observe(server, kept)
            server.forget()

            with full(kv):
                unstored = store(server, 5)
                seen["Full disk, a new prompt again"] = observe(server, unstored)
                seen["Full disk, an old prompt"] = observe(server, kept)
                server.forget()

            with disk_faults.frozen(kv):
                seen["Frozen store"] = observe(server, frozen)
            server.forget()

            disk_faults.damage(kv)
            seen["Damaged files"] = observe(server, damaged, logprobs=False)
            server.forget()
            seen["Damaged files, again with log-probabilities"] = observe(server, damaged)
    return seen


def main() -> None:
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    columns = []
    for tier in TIERS.values():
        with tempfile.TemporaryDirectory() as directory:
            columns.append(run_faults(Path(directory), tier))
    print("| Fault |", " | ".join(TIERS), "|")
    print("|---" * (len(TIERS) + 1) + "|")
    for fault in columns[0]:
        print(f"| {fault} |", " | ".join(column[fault] for column in columns), "|")


if __name__ == "__main__":
    main()
