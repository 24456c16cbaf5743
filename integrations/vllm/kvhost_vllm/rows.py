"""Finds the files behind vLLM's CPU tier, for kvhost to map. It asks the kernel, whose answer does not drift."""

import ctypes
import os
from pathlib import Path

from kvhost_client.child import Message
from kvhost_vllm.release import RELEASE


def open_segments(view: memoryview) -> list[Message]:
    """Return the ranges of files that make up the view, in order, each with a descriptor of its own."""
    start = ctypes.addressof(ctypes.c_char.from_buffer(view))
    end = start + view.nbytes
    found = []
    for mapping in os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines():
        addresses, permissions, offset, _, _, *name = mapping.split(maxsplit=5)
        low, high = (int(address, 16) for address in addresses.split("-"))
        if low <= start < min(high, end):
            if not (permissions.endswith("s") and name and os.path.isfile(name[0])):
                break
            found.append((name[0], int(offset, 16) + start - low, min(high, end) - start))
            start = high
    if start < end:
        raise RELEASE.unknown_interface("its CPU tier is not in files that another process can map")
    return [{"fd": os.open(path, os.O_RDWR), "offset": offset, "bytes": size} for path, offset, size in found]
