"""Makes Mooncake Store calls for kvhost's mooncake connector, which embeds this file.

Each lane is an inherited socket with a thread of its own: one line of JSON in, one
out. KV bytes never pass through Python. Mooncake gets addresses in the window.
"""

import contextlib
import ctypes
import importlib
import json
import mmap
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from typing import Any

WINDOW, FIRST_LANE = 3, 4  # Inherited descriptors.
NOT_READY, NOT_FOUND, TRANSFER_FAILED = -703, -704, -800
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
        self.placement = wheel.ReplicateConfig()
        self.store: Any = None
        self.settings: Message = {}
        self.uses_device = False
        self.reader: Any = None
        self.starting_reader = threading.Lock()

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
        self.uses_device = settings["protocol"] != "tcp"
        if self.uses_device and not settings["global_segment_size"]:
            window = self.window
            code = code or store.register_buffer(window.base, len(window.memory))
        if code == 0:
            self.placement.replica_num = settings["replicas"]
            self.placement.preferred_segment = settings["preferred_segment"]
            self.store, self.settings = store, settings
        return [code]

    def probe(
        self, key: str, size: int, write: bool = False, read: bool = False
    ) -> list[int]:
        """Tries each call on a value. Returns the step that failed, and its status.

        If none did, the status is the number of replicas that the value got.
        """
        scratch = Region(mmap.mmap(-1, size))
        keys, addresses, sizes = [key], [scratch.base], [size]
        mark = key.encode()
        scratch.memory[: len(mark)] = mark
        stored = found = loaded = removed = NOT_FOUND
        with self.registered(scratch):
            if write:
                (stored,) = self.store.batch_put_from(
                    keys, addresses, sizes, self.placement
                )
                if stored < 0:
                    return [0, stored]
            if read:
                scratch.memory[: len(mark)] = bytes(len(mark))
                (found,) = self.exists(keys)
                (loaded,) = self.store.batch_get_into(keys, addresses, sizes)
        replicas = len(self.replicas(key)) if loaded > 0 else 0
        if write:
            (removed,) = self.remove(keys)
        # The key is absent without a write, and may be after an eviction.
        for step, code in enumerate((stored, found, loaded, removed)):
            if code < 0 and code not in (NOT_FOUND, NOT_READY):
                return [step, code]
        if loaded > 0 and scratch.memory[: len(mark)] != mark:
            raise ValueError("a test value came back changed")
        return [3, replicas or self.placement.replica_num]

    @contextlib.contextmanager
    def registered(self, region: Region) -> Iterator[None]:
        if self.uses_device:
            self.store.register_buffer(region.base, len(region.memory))
        yield
        if self.uses_device:
            self.store.unregister_buffer(region.base)

    def replicas(self, key: str) -> list[Any]:
        """Says where a key's copies in memory are."""
        return [
            replica.get_memory_descriptor().buffer_descriptor
            for replica in self.store.batch_get_replica_desc([key]).get(key, [])
            if replica.is_memory_replica()
        ]

    def exists(self, keys: list[str]) -> list[int]:
        return list(self.store.batch_is_exist(keys))

    def get(self, keys: list[str], offsets: list[int], sizes: list[int]) -> list[int]:
        addresses = self.window.addresses(offsets, sizes)
        codes = self.store.batch_get_into(keys, addresses, sizes)
        return [
            self.get_any_replica(key, address, size)
            if code == TRANSFER_FAILED
            else code
            for key, address, size, code in zip(
                keys, addresses, sizes, codes, strict=True
            )
        ]

    def get_any_replica(self, key: str, address: int, size: int) -> int:
        """A get tries one replica, although its holder may be dead for `client_ttl`."""
        replicas = self.replicas(key)  # This also takes a lease.
        if len(replicas) < 2 or replicas[0].size != size or not self.start_reader():
            return TRANSFER_FAILED
        for replica in reversed(replicas):
            source = replica.transport_endpoint, address, replica.buffer_address
            if self.reader.transfer_sync_read(*source, size) == 0:
                return size
        return TRANSFER_FAILED

    def start_reader(self) -> bool:
        """Starts a transfer engine of our own, since the store's is out of reach."""
        with self.starting_reader:
            if self.reader is None:
                reader = importlib.import_module("mooncake.engine").TransferEngine()
                names = "local_hostname", "metadata_server", "protocol", "device_name"
                code = reader.initialize(*(self.settings[name] for name in names))
                if self.uses_device:
                    base, size = self.window.base, len(self.window.memory)
                    code = code or reader.register_memory(base, size)
                self.reader = False if code else reader
            return self.reader is not False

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


def main(lanes: int) -> None:
    # It stops when its lanes close. A service manager may signal every process at once,
    # while the host still has stores to make. Mooncake waits for these signals in a
    # thread of its own, but never sees those that the main thread ignores.
    for number in signal.SIGTERM, signal.SIGINT:
        signal.signal(number, signal.SIG_IGN)
    try:
        wheel = importlib.import_module("mooncake.store")
    except ImportError as error:
        print(error, file=sys.stderr)
        sys.exit(LOAD_FAILED)
    client = Client(wheel, Region(mmap.mmap(WINDOW, 0)))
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
    main(int(sys.argv[1]))
