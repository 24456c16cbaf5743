"""Sets kvhost's bandwidth beside that of an engine's own back end, in turns, on one disk."""

import argparse
import os
import statistics
import tempfile
from collections.abc import Callable

# Takes an empty directory, and returns MB/s of stores and of loads there.
Side = Callable[[str], tuple[float, float]]


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument("disk")
    flags.add_argument("--rounds", type=int, default=5)
    return flags


def print_head(arguments: argparse.Namespace, columns: list[str], peer: str) -> None:
    columns = [*columns, f"Store: `{peer}`", "kvhost", "Ratio", f"Load: `{peer}`", "kvhost", "Ratio"]
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores; MB/s, median of {arguments.rounds}")
    print("|", " | ".join(columns), "|\n" + "|---" * len(columns) + "|")


def print_row(arguments: argparse.Namespace, cells: list[str], peer: Side, kvhost: Side) -> None:
    def run(side: Side) -> tuple[float, float]:
        with tempfile.TemporaryDirectory(dir=arguments.disk) as directory:
            return side(directory)

    turns = [(run(peer), run(kvhost)) for _ in range(arguments.rounds)]
    for way in (0, 1):
        theirs, ours = (statistics.median(turn[side][way] for turn in turns) for side in (0, 1))
        ratio = statistics.median(turn[1][way] / turn[0][way] for turn in turns)
        cells = [*cells, f"{theirs:,.0f}", f"{ours:,.0f}", f"{ratio:.2f}"]
    print("|", " | ".join(cells), "|", flush=True)
