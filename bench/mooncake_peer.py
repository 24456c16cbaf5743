"""Times Mooncake's own client on its fastest path, and prints JSON.

mooncake_peer.py MASTER WORKING_SET ROUNDS CHUNK_BYTES

It moves batches straight between its memory and the store, with no seal and no copy,
using the transport settings, batch limits and thread count of the connector.
"""

import ctypes
import importlib
import json
import mmap
import os
import random
import statistics
import sys
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

THREADS = 2
BATCH_CHUNKS, BATCH_BYTES = 128, 32 << 20

os.environ.setdefault("MC_TCP_ENABLE_CONNECTION_POOL", "1")
os.environ.setdefault("MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER", "65535")
os.environ.setdefault("MC_LOG_LEVEL", "ERROR")
os.environ.setdefault("GLOG_minloglevel", "2")

Move = Callable[[list[str], list[int], list[int]], list[int]]


def rate(move: Move, keys: list[str], memory: mmap.mmap, success: int) -> float:
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    size = len(memory) // len(keys)
    step = max(1, min(BATCH_CHUNKS, BATCH_BYTES // size))

    def batch(first: int) -> None:
        names = keys[first : first + step]
        addresses = [base + (first + i) * size for i in range(len(names))]
        codes = set(move(names, addresses, [size] * len(names)))
        if codes != {success}:
            raise RuntimeError(f"Mooncake answered {codes}")

    with ThreadPoolExecutor(THREADS) as pool:
        began = time.perf_counter()
        list(pool.map(batch, range(0, len(keys), step)))
        return len(memory) / (time.perf_counter() - began)


def main(master: str, working_set: int, rounds: int, size: int) -> None:
    store = importlib.import_module("mooncake.store").MooncakeDistributedStore()
    if store.setup("127.0.0.1", "P2PHANDSHAKE", 0, 16 << 20, "tcp", "", master) != 0:
        sys.exit("the client could not be set up")
    chunks = working_set // size
    source, target = mmap.mmap(-1, chunks * size), mmap.mmap(-1, chunks * size)
    for _ in range(chunks):
        source.write(random.randbytes(size))
    source.seek(0)
    stores, loads = [], []
    for _ in range(1 + rounds):
        keys = [f"peer/{uuid.uuid4().hex}" for _ in range(chunks)]
        stores.append(rate(store.batch_put_from, keys, source, 0))
        loads.append(rate(store.batch_get_into, keys, target, size))
        store.batch_remove(keys, force=True)
    if any(source.read(size) != target.read(size) for _ in range(chunks)):
        sys.exit("the values came back changed")
    store.close()
    # The first round warms up.
    store_rate, load_rate = statistics.median(stores[1:]), statistics.median(loads[1:])
    print(json.dumps({"store": store_rate, "load": load_rate}))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
