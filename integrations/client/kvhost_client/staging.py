"""Memory that is shared with kvhost, for the bytes of a pool that it cannot map. They cost one more copy."""

import ctypes
import mmap
import os
from collections.abc import Sequence

from kvhost_client.calls import PIECE_BYTES
from kvhost_client.child import Message
from kvhost_client.pools import Span

# Stored chunks depend on this size, which is in their keys.
_ROW_BYTES = 64 << 10
# One slab carries one job: a whole piece, or as many small values as fit.
_SLABS_EACH_WAY = 32


class Staging:
    """Slabs in a file without a name, which takes no room in /dev/shm. Only the pages that are used cost memory."""

    def __init__(self) -> None:
        self._bytes = 2 * _SLABS_EACH_WAY * PIECE_BYTES
        # Some builds of Python lack os.memfd_create. The flag is MFD_CLOEXEC.
        self._fd: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"kvhost-staging", 1)
        if self._fd < 0:
            raise OSError(ctypes.get_errno(), "kvhost's staging memory could not be made")
        os.ftruncate(self._fd, self._bytes)
        self._memory = mmap.mmap(self._fd, self._bytes)
        self._address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        # The offset of each free slab. Stores have their own, so that a load never waits for one.
        slabs = range(0, self._bytes, PIECE_BYTES)
        self.free = {"load": list(slabs[:_SLABS_EACH_WAY]), "store": list(slabs[_SLABS_EACH_WAY:])}

    def describe(self) -> Message:
        """Return its part of kvhost's hello."""
        segment = {"fd": self._fd, "offset": 0, "bytes": self._bytes}
        return {"row_bytes": _ROW_BYTES, "most_chunk_bytes": PIECE_BYTES, "segments": [segment]}

    def gather(self, offset: int, spans: Sequence[Span]) -> None:
        """Copy spans to an offset. Like `scatter`, it lets other threads run meanwhile."""
        staged = self._address + offset
        for address, length in spans:
            ctypes.memmove(staged, address, length)
            staged += length

    def scatter(self, offset: int, spans: Sequence[Span]) -> None:
        staged = self._address + offset
        for address, length in spans:
            ctypes.memmove(address, staged, length)
            staged += length

    def close(self) -> None:
        self._memory.close()
        os.close(self._fd)
