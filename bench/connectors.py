"""Prints each connector's bandwidth beside its peer, measured in the same run.

connectors.py KVHOST memory
connectors.py KVHOST multi
connectors.py KVHOST disk DIRECTORY
connectors.py KVHOST mooncake VENV    (in a network namespace of its own)
connectors.py KVHOST s3 WEED BARECLIENT        (likewise)
connectors.py KVHOST valkey SERVER BARECLIENT  (likewise)
connectors.py KVHOST nixl LIBRARY CONNECTOR NIXLLOAD PYTHON    (likewise)
connectors.py KVHOST sdks GO_PROGRAM PYTHON_PROGRAM
"""

import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

KIB, MIB = 1 << 10, 1 << 20
HERE = Path(__file__).parent
JOBS = 4
TURNS = 3

# Bytes a second, or for "lookup" calls a second, by what was done.
Rates = dict[str, float]
Spec = dict[str, Any]
Side = Callable[[int], Rates]


def output_of(*command: object) -> Any:
    words = [str(word) for word in command]
    return json.loads(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)


def bench(kvhost: str, connector: Spec, size: int, *flags: object) -> Rates:
    with tempfile.NamedTemporaryFile("w", suffix=".json") as config:
        json.dump({"connector": connector}, config)
        config.flush()
        common = ["--config", config.name, "--sizes", size, "--jobs", JOBS, "--json", "--destructive"]
        (row,) = output_of(kvhost, "bench", *common, *flags)["sizes"]
    if row["loaded_share"] < 1:
        sys.exit(f"{connector['name']} gave back only a part of the working set")
    rates = {what: row[f"{what}_bytes_per_second"] for what in ("copy", "store", "load")}
    return rates | {"lookup": 1 / row["lookup_p50_seconds"]}


def heading(peer: str) -> None:
    print(f"\n| Chunk | What | kvhost, GB/s | {peer}, GB/s | Ratio | Range |")
    print("|---|---|---|---|---|---|")


def report(size: int, turns: Sequence[tuple[Rates, Rates]]) -> None:
    """Prints medians over the turns. A ratio is taken within a turn."""
    chunk = f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB"
    for what in turns[0][1]:
        ours = statistics.median(mine[what] for mine, _ in turns) / 1e9
        peer = statistics.median(theirs[what] for _, theirs in turns) / 1e9
        ratios = [mine[what] / theirs[what] for mine, theirs in turns]
        print(
            f"| {chunk} | {what} | {ours:.2f} | {peer:.2f} "
            f"| {statistics.median(ratios):.0%} "
            f"| {min(ratios):.0%} to {max(ratios):.0%} |",
            flush=True,
        )


def compare(name: str, sizes: Sequence[int], ours: Side, peer: Side) -> None:
    """The sides take turns, so that a machine that drifts favours neither."""
    heading(name)
    for size in sizes:
        report(size, [(ours(size), peer(size)) for _ in range(TURNS)])


def transfers(rates: Rates) -> Rates:
    return {"store": rates["store"], "load": rates["load"]}


MEMORY: Spec = {"name": "offloading", "options": {"memory": "2GiB"}}


def memory(kvhost: str) -> None:
    heading("One-thread copy")
    for size in 64 * KIB, 2 * MIB, 16 * MIB:
        runs = [bench(kvhost, MEMORY, size, "--working-set", "1GiB", "--rounds", 3) for _ in range(TURNS)]
        report(size, [(r, {"store": r["copy"], "load": r["copy"]}) for r in runs])


def multi(kvhost: str) -> None:
    joined = {"name": "multi", "options": {"connectors": [MEMORY]}}
    compare(
        "The child alone",
        [4 * KIB, 64 * KIB, 2 * MIB],
        lambda size: bench(kvhost, joined, size, "--rounds", 9),
        lambda size: transfers(bench(kvhost, MEMORY, size, "--rounds", 9)),
    )


DISK_BYTES = 512 * MIB


def uncache(directory: str) -> None:
    """Writes a directory's files out and drops them, alone, from the page cache."""
    subprocess.run(["sync", "--file-system", directory], check=True)
    for path in filter(Path.is_file, Path(directory).rglob("*")):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def fio(directory: str, direct: bool, size: int) -> Rates:
    """Unsynced like the tier, but with one long file for each job."""

    def run(mode: str, *warm_up: str) -> float:
        report = output_of(
            # Huge pages, or a virtual disk would charge it for a scattered buffer.
            *("env", "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"),
            *("fio", f"--directory={scratch}", "--output-format=json"),
            *(f"--rw={mode}", f"--bs={size}", f"--size={DISK_BYTES // JOBS}"),
            *(f"--numjobs={JOBS}", "--group_reporting", "--ioengine=psync"),
            f"--iomem_align={2 * MIB}",
            *(f"--direct={direct:d}", "--invalidate=0", "--fallocate=none", *warm_up),
            *("--name=timed", "--stonewall"),
        )
        return float(report["jobs"][-1][mode]["bw_bytes"])

    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        store = run("write", "--name=warm-up", "--unlink=1")
        uncache(scratch)
        return {"store": store, "cold load": run("read")}


def disk_tier(kvhost: str, directory: str, direct: bool, size: int) -> Rates:
    with tempfile.TemporaryDirectory(dir=directory) as scratch:
        tier = {"path": str(Path(scratch).resolve()), "direct": direct}
        options = {"memory": 0, "disk": tier}
        spec = {"name": "offloading", "job_timeout": "2m", "options": options}
        flags = ("--working-set", DISK_BYTES, "--rounds", 1)
        drop = shlex.join([sys.executable, __file__, kvhost, "uncache", scratch])
        rates = bench(kvhost, spec, size, *flags, "--before-loads", drop)
    return {"store": rates["store"], "cold load": rates["load"]}


def disk(kvhost: str, directory: str) -> None:
    for name, direct in ("fio, buffered", False), ("fio, direct", True):
        ours = partial(disk_tier, kvhost, directory, direct)
        compare(name, [2 * MIB, 16 * MIB], ours, partial(fio, directory, direct))


@contextmanager
def local_store(plugin: str, *args: object) -> Iterator[None]:
    start = [str(HERE / "../plugins" / plugin / "local-store.sh"), *map(str, args)]
    with subprocess.Popen(start, stdout=subprocess.PIPE) as server:
        try:
            # It prints a configuration once it is up.
            if not (server.stdout and server.stdout.readline()):
                sys.exit(f"The {plugin} server did not start")
            yield
        finally:
            server.terminate()


def mooncake(kvhost: str, venv: str) -> None:
    port, working_set, rounds = 50051, 256 * MIB, 3
    master, python = f"127.0.0.1:{port}", f"{venv}/bin/python"
    options = {"master_server_address": master, "python": python}
    spec = {"name": "mooncake", "options": options}
    flags = ("--working-set", working_set, "--rounds", rounds)
    peer = (python, HERE / "mooncake_peer.py", master, working_set, rounds)
    with local_store("mooncake", venv, port, "1GB"):
        compare(
            "The wheel's client",
            [64 * KIB, 2 * MIB, 16 * MIB],
            lambda size: bench(kvhost, spec, size, *flags),
            lambda size: output_of(*peer, size),
        )


def s3(kvhost: str, weed: str, peer: str) -> None:
    port, rounds = 8333, 3
    options = {"endpoint": f"http://127.0.0.1:{port}", "bucket": "cache", "region": "us-east-1"}
    keys = {"access_key": "kvhost-local", "secret_key": "not-a-real-secret"}
    spec = {"name": "s3", "lookup_timeout": "10s", "job_timeout": "1m", "options": options | keys}

    def working_set(size: int) -> int:
        return min(512 * size, 128 * MIB)

    with tempfile.TemporaryDirectory() as data, local_store("s3", weed, data, port):
        compare(
            "The bare client",
            [64 * KIB, 2 * MIB, 16 * MIB],
            lambda size: bench(kvhost, spec, size, "--working-set", working_set(size), "--rounds", rounds),
            lambda size: output_of(peer, "s3", port, working_set(size), rounds, size),
        )


def valkey(kvhost: str, server: str, peer: str) -> None:
    port, working_set, rounds = 6379, 256 * MIB, 3
    spec = {"name": "valkey", "lookup_timeout": "10s", "job_timeout": "1m"}
    start = [server, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(start, stdout=subprocess.PIPE, text=True) as process:
        try:
            if not any("Ready to accept connections" in line for line in process.stdout or ()):
                sys.exit("Valkey did not start")
            compare(
                "The bare client",
                [64 * KIB, 2 * MIB, 16 * MIB],
                lambda size: bench(kvhost, spec, size, "--working-set", working_set, "--rounds", rounds),
                lambda size: output_of(peer, "valkey", port, working_set, rounds, size),
            )
        finally:
            process.terminate()


def nixl(_: str, library: str, connector: str, loader: str, python: str) -> None:
    """Times loads from a peer: over TCP, and as UCX chooses within one machine."""
    shape = (256 * MIB, 3)
    peer = (f"PYTHONPATH={library}", python, HERE / "nixl_peer.py")
    for transport in "tcp", "all":
        env = ("env", f"UCX_TLS={transport}")
        compare(
            f"NIXL's own client, UCX_TLS={transport}",
            [64 * KIB, 2 * MIB, 16 * MIB],
            partial(output_of, *env, loader, connector, library, *shape),
            partial(output_of, *env, *peer, *shape),
        )


def sdks(kvhost: str, go: str, python: str) -> None:
    """Times the connectors that `kvhost new` writes, which both keep copies in memory."""
    heading("The Go SDK")
    for size in 4 * KIB, 64 * KIB, 2 * MIB, 16 * MIB:
        flags = ("--working-set", min(8192 * size, 256 * MIB), "--rounds", 3)
        turns = [[bench(kvhost, {"path": program}, size, *flags) for program in (python, go)] for _ in range(TURNS)]
        report(size, [(ours, transfers(peer)) for ours, peer in turns])
    for language, runs in zip(("Python", "Go"), zip(*turns)):
        print(f"A lookup takes {1e6 / statistics.median(run['lookup'] for run in runs):.0f} µs in {language}.")


FIGURES: dict[str, Callable[..., None]] = {
    "memory": memory,
    "multi": multi,
    "disk": disk,
    "mooncake": mooncake,
    "s3": s3,
    "valkey": valkey,
    "nixl": nixl,
    "sdks": sdks,
    "uncache": lambda _, directory: uncache(directory),
}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[2] not in FIGURES:
        sys.exit(__doc__)
    FIGURES[sys.argv[2]](sys.argv[1], *sys.argv[3:])
