"""Memory that is shared with kvhost, and the copies between it and an engine's own."""

import ctypes
import mmap
import os
from collections.abc import Sequence
from typing import NamedTuple

from kvhost_client.child import Message

# A longer value is kept as several pieces, each a chunk of its own. So a connector can be opened before any length
# is known, and the copies of one value overlap with its I/O. Stored chunks depend on this size and the next.
PIECE_BYTES = 4 << 20
ROW_BYTES = 64 << 10
# One slab carries one job: a whole piece, or as many small values as fit.
SLAB_ROWS = PIECE_BYTES // ROW_BYTES
_SLABS_EACH_WAY = 32


class Span(NamedTuple):
    """A range of this process's memory."""

    address: int
    length: int


def cut(spans: Sequence[Span]) -> list[list[Span]]:
    """Return the spans of each piece of a value."""
    pieces: list[list[Span]] = []
    room = 0
    for address, length in spans:
        while length:
            if not room:
                pieces.append([])
                room = PIECE_BYTES
            taken = min(length, room)
            pieces[-1].append(Span(address, taken))
            address += taken
            length -= taken
            room -= taken
    return pieces


def rows_for(length: int) -> int:
    return -(-length // ROW_BYTES)


class Staging:
    """Rows in a file without a name, which takes no room in /dev/shm. Only the pages that are used cost memory."""

    def __init__(self) -> None:
        self._bytes = 2 * _SLABS_EACH_WAY * PIECE_BYTES
        # Some builds of Python lack os.memfd_create. The flag is MFD_CLOEXEC.
        self._fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"kvhost-staging", 1)
        if self._fd < 0:
            raise OSError(ctypes.get_errno(), "kvhost's staging memory could not be made")
        os.ftruncate(self._fd, self._bytes)
        self._memory = mmap.mmap(self._fd, self._bytes)
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        # The first row of each free slab. Stores have their own, so that a load never waits for one.
        slabs = range(0, self._bytes // ROW_BYTES, SLAB_ROWS)
        self.free = {"load": list(slabs[:_SLABS_EACH_WAY]), "store": list(slabs[_SLABS_EACH_WAY:])}

    def describe(self) -> Message:
        """Return its part of kvhost's hello."""
        segment = {"fd": self._fd, "offset": 0, "bytes": self._bytes}
        return {"row_bytes": ROW_BYTES, "most_chunk_bytes": PIECE_BYTES, "segments": [segment]}

    def gather(self, row: int, spans: Sequence[Span]) -> None:
        """Copy spans to the rows from `row` on. Like `scatter`, it lets other threads run meanwhile."""
        staged = self._address + row * ROW_BYTES
        for address, length in spans:
            ctypes.memmove(staged, address, length)
            staged += length

    def scatter(self, row: int, spans: Sequence[Span]) -> None:
        staged = self._address + row * ROW_BYTES
        for address, length in spans:
            ctypes.memmove(address, staged, length)
            staged += length

    def close(self) -> None:
        self._memory.close()
        os.close(self._fd)
