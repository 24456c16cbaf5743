"""Makes Mooncake Store calls for kvhost's mooncake connector, which embeds this file.

Each lane is an inherited socket with a thread of its own: one line of JSON in, one
out. KV bytes never pass through Python. Mooncake gets addresses in the window.
"""

import ctypes
import importlib
import json
import mmap
import os
import socket
import sys
import threading
from typing import Any

FIRST_LANE = 3
PROBE_BYTES = 4096
LOAD_FAILED = 78  # The exit status for a wheel that cannot be imported.

Message = dict[str, Any]


class Region:
    """Mapped memory that Mooncake may copy to and from."""

    def __init__(self, memory: mmap.mmap) -> None:
        self.memory = memory
        self.base = ctypes.addressof(ctypes.c_char.from_buffer(memory))

    def addresses(self, offsets: list[int], sizes: list[int]) -> list[int]:
        for offset, size in zip(offsets, sizes, strict=True):
            if not 0 <= offset <= offset + size <= len(self.memory):
                raise ValueError("a slot lies outside the transfer window")
        return [self.base + offset for offset in offsets]


class Client:
    """Each op is a method that returns Mooncake's status codes."""

    def __init__(self, wheel: Any, window: Region) -> None:
        self.wheel = wheel
        self.window = window
        self.scratch = Region(mmap.mmap(-1, 2 * PROBE_BYTES))
        self.placement = wheel.ReplicateConfig()
        self.store: Any = None

    def hello(self) -> list[int]:
        return [0]

    def connect(self, settings: Message) -> list[int]:
        if self.store is not None:
            return [0]
        store = self.wheel.MooncakeDistributedStore()
        # Older wheels know no tenants.
        tenant = {"tenant_id": settings["tenant_id"]} if settings["tenant_id"] else {}
        code = store.setup(
            settings["local_hostname"],
            settings["metadata_server"],
            settings["global_segment_size"],
            settings["local_buffer_size"],
            settings["protocol"],
            settings["device_name"],
            settings["master_server_address"],
            **tenant,
        )
        # Mooncake serves registered memory to anyone who asks, and TCP works without.
        if settings["protocol"] != "tcp":
            for region in self.window, self.scratch:
                code = code or store.register_buffer(region.base, len(region.memory))
        if code == 0:
            self.placement.replica_num = settings["replicas"]
            self.placement.preferred_segment = settings["preferred_segment"]
            self.store = store
        return [code]

    def probe(self, keys: list[str]) -> list[int]:
        """Puts a value, gets it back and removes it. Returns the first failure."""
        sizes = [PROBE_BYTES]
        self.scratch.memory[:] = os.urandom(PROBE_BYTES) + bytes(PROBE_BYTES)
        source, target = self.scratch.base, self.scratch.base + PROBE_BYTES
        (code,) = self.store.batch_put_from(keys, [source], sizes, self.placement)
        if code < 0:
            return [code]
        (code,) = self.store.batch_get_into(keys, [target], sizes)
        self.remove(keys)
        memory = self.scratch.memory
        if code >= 0 and memory[:PROBE_BYTES] != memory[PROBE_BYTES:]:
            raise ValueError("a test value came back changed")
        return [code]

    def exists(self, keys: list[str]) -> list[int]:
        return list(self.store.batch_is_exist(keys))

    def get(self, keys: list[str], offsets: list[int], sizes: list[int]) -> list[int]:
        addresses = self.window.addresses(offsets, sizes)
        return list(self.store.batch_get_into(keys, addresses, sizes))

    def put(self, keys: list[str], offsets: list[int], sizes: list[int]) -> list[int]:
        addresses = self.window.addresses(offsets, sizes)
        return list(self.store.batch_put_from(keys, addresses, sizes, self.placement))

    # Removals are forced: the lookup that found a bad value also took a lease on it.

    def remove(self, keys: list[str]) -> list[int]:
        return list(self.store.batch_remove(keys, force=True))

    def remove_matching(self, pattern: str) -> list[int]:
        return [self.store.remove_by_regex(pattern, force=True)]


def serve(client: Client, descriptor: int) -> None:
    with socket.socket(fileno=descriptor) as lane:
        lane.setblocking(True)
        for line in lane.makefile("rb"):
            request = json.loads(line)
            reply: Message
            try:
                reply = {"codes": getattr(client, request.pop("op"))(**request)}
            except Exception as error:  # noqa: BLE001 - the connector reports it
                reply = {"error": f"{type(error).__name__}: {error}"}
            lane.sendall(json.dumps(reply).encode() + b"\n")


def main(window_path: str, lanes: int) -> None:
    try:
        wheel = importlib.import_module("mooncake.store")
    except ImportError as error:
        print(error, file=sys.stderr)
        sys.exit(LOAD_FAILED)
    with open(window_path, "r+b") as window:
        client = Client(wheel, Region(mmap.mmap(window.fileno(), 0)))
    threads = [
        threading.Thread(target=serve, args=(client, FIRST_LANE + lane))
        for lane in range(lanes)
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if client.store is not None:
        client.store.close()


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
