"""Prints what a client of a real `vllm serve` sees when its cache's disk fails, for vLLM's fs tier, LMCache and kvhost.

All run with their default timeouts.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.error import HTTPError

import disk_faults
from faults import wait_until
from lmcache_server import LMCache
from server import Answer, Server, prompt

CHUNKS = 2
CLIENT_TIMEOUT_SECONDS = 30


def with_fs(directory: Path, kv: Path) -> Server:
    return Server(directory, {"type": "fs", "root_dir": str(kv)})


def with_kvhost(directory: Path, kv: Path) -> Server:
    connector = {"options": {"disk": {"path": str(kv)}}}
    return Server(directory, {"type": "KVHostTier", "module_path": "kvhost_vllm", "connector": connector})


@contextmanager
def with_lmcache(directory: Path, kv: Path) -> Iterator[Server]:
    with LMCache(directory, {"type": "fs", "base_path": str(kv)}) as lmcache, lmcache.vllm(stock=True) as server:
        yield server


Start = Callable[[Path, Path], AbstractContextManager[Server]]
CACHES: dict[str, Start] = {"fs": with_fs, "LMCache": with_lmcache, "kvhost": with_kvhost}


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


def run_faults(directory: Path, start: Start) -> dict[str, str]:
    seen = {}
    with disk_faults.mounted(directory) as disk:
        kv = disk.path
        with start(directory, kv) as server:
            server.complete(prompt(0, CHUNKS))  # A first request pays for more than its tokens.
            damaged, frozen, kept = (store(server, seed) for seed in (1, 2, 3))
            wait_until(lambda: len(disk_faults.chunk_files(kv)) == 4 * CHUNKS, "the stores")
        with start(directory, kv) as server:
            server.complete(prompt(4))
            seen["Restart"] = observe(server, kept)
            server.forget()

            with disk.full():
                unstored = store(server, 5)
                seen["Full disk, a new prompt again"] = observe(server, unstored)
                seen["Full disk, an old prompt"] = observe(server, kept)
                server.forget()

            with disk.frozen():
                seen["Frozen store"] = observe(server, frozen)
            server.forget()

            disk_faults.damage(kv)
            seen["Damaged files"] = observe(server, damaged, logprobs=False)
            server.forget()
            seen["Damaged files, again with log-probabilities"] = observe(server, damaged)
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CACHES)
    only = parser.parse_args().only
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    columns = {}
    for name in [only] if only else CACHES:
        with tempfile.TemporaryDirectory() as directory:
            columns[name] = run_faults(Path(directory), CACHES[name])
    print("| Fault |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for fault in next(iter(columns.values())):
        print(f"| {fault} |", " | ".join(column[fault] for column in columns.values()), "|")


if __name__ == "__main__":
    main()
