"""Prints the time to the first token in a real `vllm serve` whose store is slow, over that with no connector.

vLLM's fs tier reads a directory, and kvhost reads S3, both through the same slow link. All settings are the defaults.
"""

import argparse
import functools
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import s3
import slow_link
from server import Json, Server, prompt

PROMPTS = [prompt(seed, 2) + [7] * 7 for seed in range(4)]
FAST_REQUESTS = 20
SLOW_BYTES_PER_SECOND = 1.5e6
# A CPU without 16-bit arithmetic would compute so slowly that even these stores paid.
FLOAT32 = ["--dtype=float32"]


def first_token(server: Server, tokens: list[int]) -> tuple[float, int]:
    start = time.perf_counter()
    answer = server.complete(tokens, max_tokens=1)
    seconds = time.perf_counter() - start
    print(f"{server.port}: {seconds:.3f} s, {answer.cached_tokens} cached", file=sys.stderr)
    return seconds, answer.cached_tokens


def measure(start: Callable[[], Server], link: slow_link.Link, first: float, later: float) -> dict[str, str]:
    """`first` and `later` are the times with no connector."""

    def ratios(server: Server, *colds: float) -> str:
        return ", ".join(f"{first_token(server, p)[0] / cold:.2f}" for p, cold in zip(PROMPTS, colds, strict=False))

    seen = {}
    link.set()
    with start() as server:
        for tokens in PROMPTS:
            server.complete(tokens, max_tokens=1)
        time.sleep(1)  # For the last store.
        hits = []
        for number in range(FAST_REQUESTS):
            server.forget()
            hits.append(first_token(server, PROMPTS[number % len(PROMPTS)]))
        share = sum(cached for _, cached in hits) / (FAST_REQUESTS * 512)
        seen["Fast"] = f"{statistics.median(seconds for seconds, _ in hits) / later:.2f}, with {share:.0%} of the hits"
        server.forget()
        link.set(bytes_per_second=SLOW_BYTES_PER_SECOND)
        seen["Throttled to 1.5 MB/s while serving"] = ratios(server, later)

    link.set()
    with start() as server:
        link.set(delay=8)
        seen["A delay of 8 s; the first request after a start"] = ratios(server, first)

    link.set()
    with start() as server:
        link.set(bytes_per_second=SLOW_BYTES_PER_SECOND)
        seen["1.5 MB/s; the first three requests after a start"] = ratios(server, first, later, later)
    return seen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["fs", "kvhost"])
    only = parser.parse_args().only
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        link = slow_link.Link(directory / "link")
        with s3.running(directory) as connector, slow_link.proxy(link, s3.PORT) as endpoint:
            connector["options"]["endpoint"] = endpoint
            tiers: dict[str, Json] = {
                "fs": {"type": "SlowFs", "module_path": "slow_link", "root_dir": f"{name}/fs", "link": str(link.path)},
                "kvhost": {"connector": connector},
            }
            with Server(directory, arguments=[*FLOAT32, "--kv-transfer-config", "None"]) as server:
                first, *rest = (first_token(server, tokens)[0] for tokens in PROMPTS)
            later = statistics.median(rest)
            columns = {
                cache: measure(functools.partial(Server, directory, tier, FLOAT32), link, first, later)
                for cache, tier in tiers.items()
                if only in (None, cache)
            }
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    print(f"With no connector, {len(PROMPTS[0])} tokens take {first:.2f} s after a start, and then {later:.2f} s.")
    print("| Store |", " | ".join(columns), "|")
    print("|---" * (len(columns) + 1) + "|")
    for store in next(iter(columns.values())):
        print(f"| {store} |", " | ".join(column[store] for column in columns.values()), "|")


if __name__ == "__main__":
    main()
