"""Times reads between two processes with NIXL's own Python client, and prints JSON.

nixl_peer.py WORKING_SET ROUNDS CHUNK_BYTES

It reads straight into its own memory from addresses that it knows, with no lease, no seal
and no copy. As on kvhost's side, four jobs of 8 MiB, or of one chunk, are in flight.
"""

import ctypes
import hashlib
import importlib
import json
import mmap
import multiprocessing
import os
import random
import statistics
import sys
import time
from collections import deque
from multiprocessing.connection import Connection
from typing import Any

JOBS, JOB_BYTES = 4, 8 << 20

os.environ.setdefault("NIXL_LOG_LEVEL", "ERROR")


class Side:
    """An agent and its registered memory."""

    def __init__(self, name: str, size: int) -> None:
        self.memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        self.memory.madvise(mmap.MADV_HUGEPAGE)
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        self.agent = importlib.import_module("nixl_cu12._api").nixl_agent(name)
        self.region = self.agent.register_memory([(self.base, size, 0, "")], "DRAM")

    def digest(self) -> bytes:
        return hashlib.sha256(self.memory).digest()

    def close(self) -> None:
        self.agent.deregister_memory(self.region)


def own(reader: Connection, working_set: int, size: int) -> None:
    owner = Side("owner", working_set)
    for _ in range(working_set // size):
        owner.memory.write(random.randbytes(size))
    reader.send((owner.agent.get_agent_metadata(), owner.base, owner.digest()))
    reader.recv()
    owner.close()


def rate(reader: Side, owner: str, remote_base: int, size: int) -> float:
    agent = reader.agent
    offsets = range(0, len(reader.memory), size)
    step = max(1, JOB_BYTES // size)

    def post(first: int) -> Any:
        local, remote = (
            agent.get_xfer_descs([(base + offset, size, 0) for offset in offsets[first : first + step]], "DRAM")
            for base in (reader.base, remote_base)
        )
        read = agent.initialize_xfer("READ", local, remote, owner)
        agent.transfer(read)
        return read

    def finish(read: Any) -> None:
        while (state := agent.check_xfer_state(read)) == "PROC":
            time.sleep(20e-6)  # Spinning would take a core from the transfer.
        if state != "DONE":
            sys.exit(f"a read ended with {state}")
        read.release()

    reads: deque[Any] = deque()
    began = time.perf_counter()
    for first in range(0, len(offsets), step):
        if len(reads) == JOBS:
            finish(reads.popleft())
        reads.append(post(first))
    for read in reads:
        finish(read)
    return len(reader.memory) / (time.perf_counter() - began)


def main(working_set: int, rounds: int, size: int) -> None:
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.Process(target=own, args=(theirs, working_set, size), daemon=True)
    process.start()
    theirs.close()
    metadata, remote_base, digest = ours.recv()
    reader = Side("reader", working_set)
    owner = reader.agent.add_remote_agent(metadata)
    rates = [rate(reader, owner, remote_base, size) for _ in range(1 + rounds)]
    if reader.digest() != digest:
        sys.exit("the values came back changed")
    reader.agent.remove_remote_agent(owner)
    reader.close()
    ours.send("done")
    process.join()
    # The first round warms up.
    print(json.dumps({"load": statistics.median(rates[1:])}), flush=True)
    os._exit(0)  # NIXL's bindings crash while Python shuts down.


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
