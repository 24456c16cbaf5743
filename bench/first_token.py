"""Print the time to a first token under each load policy and with no connector, as Markdown tables.

usage: first_token.py KVHOST synthetic PLOT.svg
       first_token.py KVHOST llama MODEL
       first_token.py KVHOST busy TRACE

Each server is new, over a warm disk tier that the faulty connector slows down. It gets two
prompts that it has not seen, so the first shows a store that has never been measured.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import plot
from client import complete, serving, status, tokens

Json = dict[str, Any]

PROMPTS, OUTPUT = 2, 4
SPEEDS = (0.1, 0.25, 0.5, 1, 2, 4, 10)
# A token takes longer than the synthetic engine needs to write and check its 32 KiB.
PACED = [
    "--set=model.groups=[{kind: full, bytes_per_token: 32KiB}]",
    "--set=cache.blocks=600",
    "--set=synthetic.paced=true",
    "--set=replay.token_micros=1000",
]


@dataclass
class Result:
    seconds: list[float] = field(default_factory=list)
    # What a request of two tokens took straight afterwards, while the store was still busy or sick.
    bystander: float = 0
    hit_tokens: int = 0
    loaded_bytes: int = 0
    texts: list[str] = field(default_factory=list)


@dataclass
class Host:
    command: list[str]
    length: int
    directory: str

    def run(self, policy: str, faults: Json | None, freeze: bool = False) -> Result:
        """With no faults there is no connector. `freeze` stops the connector's process after the first prompt."""
        flags = ["--connector=none"]
        if faults is not None:
            disk = {"options": {"memory": 0, "disk": {"path": self.directory, "size": "4GiB"}}}
            flags = ["--connector=faulty", "--set=connector.options=" + json.dumps(faults | {"connector": disk})]
            flags += [
                "--set=scheduler.load_policy=" + policy,
                "--set=connector.stop_timeout=" + ("1s" if faults else "1m"),
            ]
        result = Result()
        with serving([*self.command, "--listen=127.0.0.1:PORT", *flags]) as url:
            for seed in range(PROMPTS):
                if freeze and seed == 1:
                    os.kill(status(url)["connector"]["pid"], signal.SIGSTOP)
                timing = complete(url, tokens(seed, self.length), OUTPUT)
                result.seconds.append(timing.first_token)
                result.texts.append(timing.text)
            result.bystander = complete(url, [1, 2], OUTPUT).first_token
            last = status(url)
        result.hit_tokens = last["external_hit_tokens"]
        result.loaded_bytes = (last["connector"] or {}).get("loaded_bytes", 0)
        return result


def compare(host: Host, speeds: tuple[float, ...], stores: dict[str, Json], at_once: int) -> list[plot.Series]:
    """Print a row for each store, and return the times by link speed. A paced engine sleeps, so several may run."""
    cold = host.run("auto", None)
    cold_seconds = min(cold.seconds)
    host.run("always", {})  # This fills the store.
    break_even = host.run("always", {}).loaded_bytes / PROMPTS / cold_seconds
    links = {f"{speed}× break-even": {"bandwidth": int(speed * break_even)} for speed in speeds}
    rows: dict[str, Json] = {"Fast: no limit": {}} | links | stores

    def both(name: str) -> tuple[Result, Result]:
        freeze = name.startswith("Frozen")
        return host.run("auto", rows[name], freeze), host.run("always", rows[name], freeze)

    results = {"Fast: no limit": both("Fast: no limit")}  # It needs the cores to itself.
    with ThreadPoolExecutor(at_once) as pool:
        results |= zip(list(rows)[1:], pool.map(both, list(rows)[1:]), strict=True)

    def times(result: Result) -> str:
        return ", ".join(f"{seconds:.2f}" for seconds in result.seconds)

    print(f"\nPrompts of {host.length:,} tokens; break-even is {break_even / 1e6:.1f} MB/s. Times are in seconds.\n")
    print("| Store | `auto` | Worst, of C | Hit | `always` | Hit | A request of 2 tokens |\n" + "|---" * 7 + "|")
    print(f"| No connector (C) | {times(cold)} | | | | | {cold.bystander:.3f} |")
    for name, (auto, always) in results.items():
        if not auto.texts == always.texts == cold.texts:
            sys.exit(f"{name}: the texts differ: {auto.texts}, {always.texts} and {cold.texts}")
        auto_hit, always_hit = (f"{result.hit_tokens / (PROMPTS * host.length):.0%}" for result in (auto, always))
        cells = [name, times(auto), f"{max(auto.seconds) / cold_seconds:.2f}", auto_hit, times(always), always_hit]
        print("| " + " | ".join([*cells, f"{auto.bystander:.3f}"]) + " |", flush=True)
    return [
        plot.Series("no connector", [cold_seconds] * len(speeds)),
        plot.Series("always", [max(results[name][1].seconds) for name in links]),
        plot.Series("auto", [max(results[name][0].seconds) for name in links]),
    ]


def synthetic(kvhost: str, plot_path: str, directory: str) -> None:
    stores: dict[str, Json] = {
        "Delay of 9 s": {"delay": "9s"},
        "Hung": {"hang": 1},
        "Crashing": {"crash": 1},
        "Lookups take 1 s": {"lookup_delay": "1s"},
        "Frozen after a fast hit": {},
    }
    series = compare(Host([kvhost, "serve", *PACED], 4097, directory), SPEEDS, stores, at_once=4)
    labels = "Link speed, as a multiple of break-even", "Seconds to the first token"
    Path(plot_path).write_text(plot.lines(SPEEDS, series, *labels))


def llama(kvhost: str, model: str, directory: str) -> None:
    host = Host([kvhost, "serve", "--model", model], 2049, directory)
    compare(host, (1,), {"Delay of 15 s": {"delay": "15s"}}, at_once=1)


def busy(kvhost: str, trace: str) -> None:
    """Replay agents' traffic on an engine that cannot keep up with it alone. Times are modelled."""
    token_micros = 20
    policies, speeds = ("fcfs", "short_first"), (0.02, 0.0625, 0.2, 1, 20)
    fixed = [
        f"replay.token_micros={token_micros}",
        "cache={block_tokens: 512, blocks: 1024, chunk_tokens: 512}",
        "connector.lookup_timeout=1m",
    ]

    def replay(policy: str, speed: float) -> Json:
        settings = [*fixed, f"scheduler.policy={policy}"]
        if speed:
            settings += [f"replay.load_token_micros={token_micros / speed}", "connector.options.memory_chunks=6553"]
        else:
            settings += ["connector.name=none"]
        command = [kvhost, "replay", trace, "--limit=2000", "--json", *(f"--set={s}" for s in settings)]
        report: Json = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        return report

    print("\n| Link |" + "".join(f" `{policy}`: mean | p99 | Hit |" for policy in policies))
    print("|---" * (1 + 3 * len(policies)) + "|")
    with ThreadPoolExecutor(len(policies)) as pool:
        for speed in (0, *speeds):
            cells = [f"{speed}× break-even" if speed else "No connector"]
            for report in pool.map(replay, policies, [speed] * len(policies)):
                times, hit = report["modelled_ttft_seconds"], report["external_hit_tokens"] / report["prompt_tokens"]
                cells += [f"{times['mean']:.1f}", f"{times['p99']:.1f}", f"{hit:.0%}"]
            print("| " + " | ".join(cells) + " |", flush=True)


def main() -> None:
    kvhost, table, path = sys.argv[1:]
    if table == "busy":
        busy(kvhost, path)
        return
    with tempfile.TemporaryDirectory() as directory:
        {"synthetic": synthetic, "llama": llama}[table](kvhost, path, directory)


if __name__ == "__main__":
    main()
