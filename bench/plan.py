"""Print the figures of plans that the manual publishes, as Markdown tables.

usage: plan.py KVHOST eviction TRACE...   hits by policy, through the whole host
       plan.py KVHOST live                modelled times beside those of `replay --live`
"""

import json
import random
import subprocess
import sys
from pathlib import Path
from typing import Any

POLICIES = ("lru", "arc", "adaptive")
CHUNK_TOKENS = 512


def run(kvhost: str, *words: object, settings: dict[str, object], trace: str = "") -> Any:
    command = [kvhost, *map(str, words), "--json", *(f"--set={key}={value}" for key, value in settings.items())]
    return json.loads(subprocess.run(command, input=trace, text=True, stdout=subprocess.PIPE, check=True).stdout)


def eviction(kvhost: str, traces: list[str]) -> None:
    settings: dict[str, object] = {
        "cache.blocks": 32768,
        "cache.chunk_tokens": CHUNK_TOKENS,
        "scheduler.max_num_seqs": 16,
        "scheduler.max_model_len": 262144,
    }
    sizes = ",".join(str(chunks * CHUNK_TOKENS) for chunks in (1024, 2048, 4096, 16384))
    print("| Trace | Chunks | `lru` | `arc` | `adaptive` |\n|---|---|---|---|---|")
    for trace in traces:
        plan = run(kvhost, "plan", trace, "--concurrency", 16, "--sizes", sizes, settings=settings)
        for row in plan["sizes"]:
            hits = " | ".join(f"{100 * row['policies'][policy]['hit_ratio']:.1f}" for policy in POLICIES)
            print(f"| {Path(trace).name} | {row['tokens'] // CHUNK_TOKENS:,} | {hits} |", flush=True)


def chats(requests: int, users: int, seconds_apart: float) -> str:
    """Return a trace in which users take turns, each adding to a history of 8,000 tokens or more."""
    draw = random.Random(1)
    lines = []
    for i in range(requests):
        turn, user = divmod(i, users)
        ids = [1000 * user + n for n in range(17 + turn)]
        line = {
            "timestamp": 1000 * seconds_apart * (i + draw.random()),
            "input_length": len(ids) * CHUNK_TOKENS - draw.randrange(CHUNK_TOKENS),
            "output_length": 20,
            "hash_ids": ids,
        }
        lines.append(json.dumps(line))
    return "\n".join(lines)


def live(kvhost: str) -> None:
    bytes_per_token, prefill_rate, latency = 256, 40_000, "5ms"
    trace = chats(requests=40, users=5, seconds_apart=0.4)
    settings: dict[str, object] = {
        "model.groups": f"[{{kind: full, bytes_per_token: {bytes_per_token}}}]",
        "cache.blocks": 2048,
        "cache.chunk_tokens": CHUNK_TOKENS,
        "replay.token_micros": 1e6 / prefill_rate,
    }
    print("| Link over break-even | Planned | Live | Error |\n|---|---|---|---|")
    for factor in (0.25, 1, 4):
        bandwidth = int(factor * bytes_per_token * prefill_rate)
        link = ("--bandwidth", bandwidth, "--latency", latency)
        plan = run(kvhost, "plan", "-", "--sizes", "1GiB", *link, settings=settings, trace=trace)
        slowed = {"bandwidth": bandwidth, "delay": latency, "lookup_delay": latency}
        connector = {"connector.name": "faulty", "connector.options": json.dumps(slowed)}
        replay = run(kvhost, "replay", "-", "--live", settings=settings | connector, trace=trace)
        planned = plan["unlimited"]["ttft_seconds"]["mean"]
        measured = replay["modelled_ttft_seconds"]["mean"]
        cells = f"{1000 * planned:.0f} ms | {1000 * measured:.0f} ms | {planned / measured - 1:+.0%}"
        print(f"| {factor} | {cells} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [program, "eviction", *paths]:
            eviction(program, paths)
        case [program, "live"]:
            live(program)
        case _:
            sys.exit(__doc__)
