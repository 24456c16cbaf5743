"""Prints the adapter's bandwidth beside that of LMCache's own fs adapter, in turns, on one disk.

Both are made by LMCache's factory and driven through its adapter interface. Every loaded byte is compared.
The objects lie in shared memory, as under --shm-name, unless --private is given.
"""

import mmap
import os
import select
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

import torch
from faults import Json
from lmcache.cli.commands.bench.l2_adapter_bench.data import make_memory_objects
from lmcache.v1.distributed.api import ObjectKey
from lmcache.v1.distributed.internal_api import L1MemoryDesc
from lmcache.v1.distributed.l2_adapters import create_l2_adapter
from lmcache.v1.distributed.l2_adapters.fs_l2_adapter import FSL2AdapterConfig
from lmcache.v1.distributed.l2_adapters.plugin_l2_adapter import PluginL2AdapterConfig
from lmcache_server import adapter

import side_by_side

MIB = 1 << 20
# A chunk of 256 tokens, in bfloat16.
CHUNK_BYTES = {"Llama-3.2-1B": 8 * MIB, "Qwen3-8B": 36 * MIB}
CHUNKS_PER_TASK = 4
BYTES_PER_ROUND = 576 * MIB


def fs(directory: str, direct: bool, l1: Any) -> Any:
    return create_l2_adapter(FSL2AdapterConfig(directory, use_odirect=direct), l1)


def kvhost(directory: str, direct: bool, l1: Any) -> Any:
    settings: Json = {"model": {"revision": "1"}, "connector": {"options": {"disk": {"path": directory}}}}
    settings["connector"]["options"]["disk"]["direct"] = direct
    return create_l2_adapter(PluginL2AdapterConfig.from_dict(adapter(settings)), l1)


def memory(length: int, private: bool) -> Any:
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        file.truncate(length)
        mapped = mmap.mmap(-1, length, mmap.MAP_PRIVATE) if private else mmap.mmap(file.fileno(), length)
    return torch.frombuffer(mapped, dtype=torch.uint8).zero_()


def wait(event_fd: int) -> None:
    select.select([event_fd], [], [])
    os.read(event_fd, 8)


def measure(l2: Any, chunk_bytes: int, source: Any, target: Any) -> tuple[float, float]:
    """Return MB/s of stores and of loads, one task at a time. The first task of each is not timed."""
    count = source.numel() // chunk_bytes
    keys = [ObjectKey(number.to_bytes(32), "model", 0) for number in range(count)]
    stored = make_memory_objects(source, count, chunk_bytes, 0)
    loaded = make_memory_objects(target, count, chunk_bytes, 0)
    target.zero_()

    def store(part: slice) -> None:
        task = l2.submit_store_task(keys[part], stored[part])
        wait(l2.get_store_event_fd())
        assert l2.pop_completed_store_tasks()[task].is_successful()

    def load(part: slice) -> None:
        task = l2.submit_load_task(keys[part], loaded[part])
        wait(l2.get_load_event_fd())
        assert l2.query_load_result(task).popcount() == CHUNKS_PER_TASK

    def speed(move: Callable[[slice], None]) -> float:
        first, *others = (slice(start, start + CHUNKS_PER_TASK) for start in range(0, count, CHUNKS_PER_TASK))
        move(first)
        start = time.perf_counter()
        for part in others:
            move(part)
        return len(others) * CHUNKS_PER_TASK * chunk_bytes / (time.perf_counter() - start) / 1e6

    speeds = speed(store), speed(load)
    assert torch.equal(source, target)
    return speeds


def main() -> None:
    parser = side_by_side.parser(__doc__)
    parser.add_argument("--private", action="store_true")
    arguments = parser.parse_args()
    pool = memory(2 * BYTES_PER_ROUND, arguments.private)
    l1 = L1MemoryDesc(pool.data_ptr(), pool.numel(), mmap.PAGESIZE)
    source, target = pool.chunk(2)
    source.view(torch.int64).random_()

    def side(start: Callable[[str, bool, Any], Any], direct: bool, chunk_bytes: int) -> side_by_side.Side:
        def run(directory: str) -> tuple[float, float]:
            with closing(start(directory, direct, l1)) as l2:
                return measure(l2, chunk_bytes, source, target)

        return run

    side_by_side.print_head(arguments, ["Chunk", "I/O"], "fs")
    for direct in (True, False):
        for model, size in CHUNK_BYTES.items():
            cells = [f"{size // MIB} MiB ({model})", "Direct" if direct else "Page cache"]
            side_by_side.print_row(arguments, cells, side(fs, direct, size), side(kvhost, direct, size))


if __name__ == "__main__":
    main()
