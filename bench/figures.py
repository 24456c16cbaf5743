"""Print the figures that the manual publishes, as Markdown tables.

usage: figures.py KVHOST TRACE speed [PEER_COMMAND...]
       figures.py KVHOST TRACE retention

A peer is run as PEER_COMMAND TRACE REQUESTS 4096 lru, and prints a JSON object with
its hit_pct, and with host_s, the seconds that it spent in its scheduler.
"""

import json
import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Report = dict[str, Any]

FULL = {"kind": "full", "bytes_per_token": 8}
WINDOW = {"kind": "sliding_window", "window": 128, "bytes_per_token": 8}
RECURRENT = {"kind": "recurrent", "state_bytes": 16384}
MODELS = {
    "full + window": [FULL, WINDOW],
    "full + recurrent": [FULL, RECURRENT],
    "all three": [FULL, WINDOW, RECURRENT],
}


def replay(
    kvhost: str,
    trace: str,
    groups: list[Any],
    options: Report | None,
    retention: str = "0",
) -> Report:
    """Replay through offloading with the options, or without a connector."""
    connector: Report = {"name": "none"}
    if options is not None:
        connector = {"options": options | {"eviction": "lru"}, "lookup_timeout": "1m"}
    settings = {
        "model": {"groups": groups},
        "cache": {
            "blocks": 32768,
            "chunk_tokens": 512,
            "retention_interval": retention,
        },
        "scheduler": {"max_num_seqs": 16, "max_model_len": 262144},
        "connector": connector,
    }
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "kvhost.json")
        config.write_text(json.dumps(settings))
        flags = ["--config", str(config), "--concurrency", "16", "--json"]
        report: Report = json.loads(
            subprocess.check_output([kvhost, "replay", trace, *flags])
        )
    return report


def share(report: Report, *fields: str) -> str:
    return f"{sum(report[field] for field in fields) / report['prompt_tokens']:.2%}"


def speed(kvhost: str, trace: str, peer: list[str]) -> None:
    ours = replay(kvhost, trace, [FULL], {"memory_chunks": 4096})
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
    hits = share(ours, "local_hit_tokens", "external_hit_tokens")
    print("| | Hits | Time |\n|---|---|---|")
    print(
        f"| kvhost, whole run | {hits} | {ours['wall_seconds']:.1f} s, in {peak:.0f} MiB |",
        flush=True,
    )
    if peer:
        output = subprocess.check_output(
            [*peer, trace, str(ours["requests"]), "4096", "lru"]
        )
        theirs = json.loads(output.splitlines()[-1])
        ratio = theirs["host_s"] / ours["wall_seconds"]
        print(
            f"| peer, scheduler alone | {theirs['hit_pct']}% | {theirs['host_s']:.0f} s, {ratio:.1f} times as long |"
        )


def retention(kvhost: str, trace: str) -> None:
    print(
        "| Model | Retention | Stored | Local hits | External hits |\n|---|---|---|---|---|"
    )
    for model, groups in MODELS.items():
        digest = replay(kvhost, trace, groups, None)["output_digest"]
        for interval in ["dense", "2048", "8192", "0"]:
            report = replay(kvhost, trace, groups, {"memory": "64MiB"}, interval)
            if report["output_digest"] != digest:
                sys.exit(
                    f"{model}, retention {interval}: the connector changed the output"
                )
            stored = f"{report['stored_bytes'] / 2**20:,.0f} MiB"
            hits = f"{share(report, 'local_hit_tokens')} | {share(report, 'external_hit_tokens')}"
            print(f"| {model} | `{interval}` | {stored} | {hits} |", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [kvhost, trace, "speed", *peer]:
            speed(kvhost, trace, peer)
        case [kvhost, trace, "retention"]:
            retention(kvhost, trace)
        case _:
            sys.exit(__doc__)
