"""Print the figures of replays that the manual publishes, as Markdown tables.

usage: figures.py KVHOST TRACE speed PEER_COMMAND...   (see vllm_peer.py)
       figures.py KVHOST TRACE scaling
       figures.py KVHOST TRACE retention
"""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import setting

Json = dict[str, Any]

FULL: Json = {"kind": "full", "bytes_per_token": 8}
WINDOW: Json = {"kind": "sliding_window", "window": 128, "bytes_per_token": 8}
RECURRENT: Json = {"kind": "recurrent", "state_bytes": 16384}
HYBRIDS = {
    "full + window": (FULL, WINDOW),
    "full + recurrent": (FULL, RECURRENT),
    "all three": (FULL, WINDOW, RECURRENT),
}
TURNS = 3


def run(*command: object) -> Json:
    """Return a command's JSON, with its time from start to exit and the peak of its largest process."""
    start = time.perf_counter()
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{process.args!r} failed")
    return {**json.loads(output), "seconds": time.perf_counter() - start, "peak_mib": usage.ru_maxrss / 1024}


@dataclass(frozen=True)
class Replay:
    kvhost: str
    trace: str
    groups: tuple[Json, ...] = (FULL,)
    retention: str = "0"
    blocks: int = setting.BLOCKS
    concurrency: int = setting.CONCURRENCY
    # The option that sizes the memory tier; None for no connector.
    tier: tuple[str, int | str] | None = ("memory_chunks", setting.CHUNKS)

    def __call__(self) -> Json:
        connector: Json = {"name": "none"}
        if self.tier:
            connector = {"options": dict([self.tier, ("eviction", "lru")]), "lookup_timeout": "1m"}
        settings = {
            "model": {"groups": self.groups},
            "cache": {
                "block_tokens": setting.BLOCK_TOKENS,
                "blocks": self.blocks,
                "chunk_tokens": setting.CHUNK_TOKENS,
                "retention_interval": self.retention,
            },
            "scheduler": {"max_num_seqs": setting.CONCURRENCY, "load_policy": "always"},
            "connector": connector,
        }
        with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
            json.dump(settings, config)
            config.flush()
            flags = ["--config", config.name, "--concurrency", self.concurrency, "--json"]
            return run(self.kvhost, "replay", self.trace, *flags)


def heading(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")


def row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def share(report: Json, *fields: str) -> str:
    return f"{sum(report[field] for field in fields) / report['prompt_tokens']:.2%}"


def speed(replay: Replay, peer: list[str]) -> None:
    # Ours run on both sides of the peer's, so that a machine that drifts favours neither.
    runs = [replay() for _ in range(TURNS)]
    theirs = json.loads(subprocess.check_output([*peer, replay.trace]).splitlines()[-1])
    runs += [replay() for _ in range(TURNS)]
    alone, plan = replace(replay, tier=None)(), run(replay.kvhost, "plan", replay.trace, "--json")

    def compare(what: str, ours: list[float], peers: float, unit: str, digits: int) -> None:
        median, spread = statistics.median(ours), f" ({min(ours):.{digits}f} to {max(ours):.{digits}f})"
        mine = f"{median:.{digits}f} {unit}" + (spread if len(ours) > 1 else "")
        row(what, mine, f"{peers:,.0f} {unit}", f"{peers / median:.1f}")

    heading("Measure", "kvhost", f"vLLM {theirs['version']}", "Ratio")
    row("Hits", share(runs[0], "local_hit_tokens", "external_hit_tokens"), share(theirs, "hit_tokens"), "")
    row("Steps", f"{runs[0]['steps']:,}", f"{theirs['steps']:,}", "")
    compare("Whole replay", [each["seconds"] for each in runs], theirs["wall_seconds"], "s", 1)
    compare("Without a connector", [alone["seconds"]], theirs["wall_seconds"], "s", 1)
    for quantile in ("p50", "p99"):
        *ours, peers = (each["wall_step_seconds"][quantile] * 1e6 for each in [*runs, theirs])
        compare(f"Step, {quantile}", ours, peers, "µs", 1)
    compare("`kvhost plan`", [plan["seconds"]], theirs["wall_seconds"], "s", 1)


def write_copies(trace: str, requests: int, copies: int, path: Path) -> str:
    """Write the trace's first requests many times over. No copy shares a prefix with another."""
    with open(trace, encoding="utf-8-sig") as lines:
        records = [json.loads(line) for line in itertools.islice(filter(str.strip, lines), requests)]
    span = 1 + max(max(record["hash_ids"]) for record in records)
    with path.open("w") as out:
        for copy, record in itertools.product(range(copies), records):
            print(json.dumps(record | {"hash_ids": [n + copy * span for n in record["hash_ids"]]}), file=out)
    return str(path)


def scaling(replay: Replay) -> None:
    requests, queued = 1500, 100
    with tempfile.TemporaryDirectory() as folder:
        once, thrice, tenfold = (
            replace(replay, trace=write_copies(replay.trace, requests, copies, Path(folder, f"{copies}.jsonl")))
            for copies in (1, 3, 10)
        )
        # Three copies are enough to fill the larger caches, and to evict from them.
        pairs = {
            f"Requests, from {requests:,}": (once, tenfold),
            f"Queued requests, from {queued}": tuple(
                replace(thrice, concurrency=setting.CONCURRENCY + n) for n in (queued, 10 * queued)
            ),
            f"Chunks in the connector, from {setting.CHUNKS:,}": (
                thrice,
                replace(thrice, tier=("memory_chunks", 10 * setting.CHUNKS)),
            ),
            f"Blocks in the pool, from {setting.BLOCKS:,}": (thrice, replace(thrice, blocks=10 * setting.BLOCKS)),
        }
        heading("Ten times the", "Time a request", "Ratio", "Peak of the larger process")
        for name, pair in pairs.items():
            turns = [[side() for side in pair] for _ in range(TURNS)]
            micros = [[report["wall_seconds"] / report["requests"] * 1e6 for report in turn] for turn in turns]
            times = " to ".join(f"{statistics.median(side):.0f}" for side in zip(*micros))
            peaks = " to ".join(f"{max(report['peak_mib'] for report in side):.0f}" for side in zip(*turns))
            ratio = statistics.median(large / small for small, large in micros)
            row(name, f"{times} µs", f"{ratio:.2f}", f"{peaks} MiB")


def retention(replay: Replay) -> None:
    heading("Model", "Retention", "Stored", "Local hits", "External hits")
    for model, groups in HYBRIDS.items():
        digest = replace(replay, groups=groups, tier=None)()["output_digest"]
        for interval in ["dense", "2048", "8192", "0"]:
            report = replace(replay, groups=groups, tier=("memory", "64MiB"), retention=interval)()
            if report["output_digest"] != digest:
                sys.exit(f"{model}, retention {interval}: the connector changed the output")
            stored = f"{report['stored_bytes'] / 2**20:,.0f} MiB"
            row(model, f"`{interval}`", stored, share(report, "local_hit_tokens"), share(report, "external_hit_tokens"))


if __name__ == "__main__":
    match sys.argv[1:]:
        case [kvhost, trace, "speed", *peer] if peer:
            speed(Replay(kvhost, trace), peer)
        case [kvhost, trace, "scaling"]:
            scaling(Replay(kvhost, trace))
        case [kvhost, trace, "retention"]:
            retention(Replay(kvhost, trace))
        case _:
            sys.exit(__doc__)
