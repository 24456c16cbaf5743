"""The engine's own pools, where kvhost can map them. It then copies a byte once, and checks that copy.

A pool can be mapped if it lies in a file that is shared, such as one from memfd_create or shm_open. Neither engine
hands that file to an adapter, so it is found from an address, in this process's list of mappings.
"""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kvhost_client.child import Message


class Span(NamedTuple):
    """A range of this process's memory."""

    address: int
    length: int


class _Mapping(NamedTuple):
    start: int
    end: int
    # Where in its file it starts.
    offset: int
    # The device and the inode.
    file: tuple[int, int]
    path: str


class Pools:
    """One thread may add pools while another locates spans."""

    def __init__(self) -> None:
        self._pools: list[tuple[_Mapping, int]] = []

    def add(self, address: int) -> bool:
        """Take in the pool that an address lies in, which must outlive this. Return whether kvhost can map it."""
        if self.locate([Span(address, 1)]):
            return True
        mapping = next((found for found in _shared_mappings() if found.start <= address < found.end), None)
        fd = _open(mapping) if mapping else None
        if mapping is None or fd is None:
            return False
        self._pools.append((mapping, fd))
        return True

    def requests(self, skipped: int) -> list[Message]:
        """Return what has a kvhost map the pools, but for the first few, which it has."""
        files = [
            {"path": f"/proc/{os.getpid()}/fd/{fd}", "offset": pool.offset, "bytes": pool.end - pool.start}
            for pool, fd in self._pools[skipped:]
        ]
        return [{"op": "map", "pool": file} for file in files]

    def locate(self, spans: Sequence[Span]) -> list[tuple[int, int, int]] | None:
        """Return each span's pool, offset and length, or None if any is outside the pools. Pool 0 is the staging."""
        located = []
        for address, length in spans:
            for number, (pool, _) in enumerate(self._pools, 1):
                if pool.start <= address <= pool.end - length:
                    located.append((number, address - pool.start, length))
                    break
            else:
                return None
        return located

    def close(self) -> None:
        while self._pools:
            os.close(self._pools.pop()[1])


def _shared_mappings() -> list[_Mapping]:
    """The kernel splits a mapping that is locked or bound in part, so neighbours are joined again."""
    mappings: list[_Mapping] = []
    for line in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        addresses, permissions, offset, device, inode, *path = line.split(maxsplit=5)
        if permissions != "rw-s":
            continue
        start, end = (int(address, 16) for address in addresses.split("-"))
        major, minor = (int(number, 16) for number in device.split(":"))
        mapping = _Mapping(start, end, int(offset, 16), (os.makedev(major, minor), int(inode)), "".join(path))
        if mappings and _continues(mappings[-1], mapping):
            mapping = mappings.pop()._replace(end=end)
        mappings.append(mapping)
    return mappings


def _continues(first: _Mapping, second: _Mapping) -> bool:
    return (second.file, second.start, second.offset) == (first.file, first.end, first.offset + first.end - first.start)


def _open(mapping: _Mapping) -> int | None:
    """Open a mapping's file by its name or, if it has none, through a descriptor that the engine has kept."""
    for path in (Path(mapping.path), *Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):
            stat = path.stat()
            if (stat.st_dev, stat.st_ino) == mapping.file and path.is_file():
                return os.open(path, os.O_RDWR)
    return None
