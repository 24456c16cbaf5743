"""Leaves nothing of vLLM's CPU tier in /dev/shm, however the engine ends.

Workers create the tier's files, and the scheduler opens them by name once the model is warm, minutes later. From then
on they need no name, and the kernel frees them with their last process. Until then the workers hold a lock, and a small
process removes the files if that comes free. If it is killed too, as with a whole container, the next start does.

That process runs this file, so it imports only the standard library.
"""

import contextlib
import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

DIRECTORY = Path("/dev/shm")
_LOCK_SUFFIX = ".kvhost"


def guard(engine_id: str) -> None:
    """Call it in each worker, before the files are made."""
    _sweep()
    lock = _lock(engine_id)
    _hold(lock)
    subprocess.run([sys.executable, "-I", "-S", __file__, lock], start_new_session=True, check=True)


def unlink(engine_id: str) -> None:
    """Call it once every process has opened the files."""
    _remove(_lock(engine_id))


def _lock(engine_id: str) -> Path:
    # vLLM names the first file so, without the suffix, and adds ".1" and so on for the others.
    return DIRECTORY / f"vllm_offload_{engine_id}.mmap{_LOCK_SUFFIX}"


def _hold(lock: Path) -> None:
    """Hold a lock until this process ends."""
    while True:
        descriptor = os.open(lock, os.O_CREAT | os.O_RDWR, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        if not _is_removed(descriptor):
            return
        os.close(descriptor)


def _is_removed(descriptor: int) -> bool:
    """A sweep can remove a lock between another process's open and flock."""
    return os.fstat(descriptor).st_nlink == 0


def _remove(lock: Path) -> None:
    for file in DIRECTORY.iterdir():
        if file.name.startswith(lock.stem) and file != lock:
            file.unlink(missing_ok=True)
    lock.unlink(missing_ok=True)


def _sweep() -> None:
    for lock in DIRECTORY.glob(f"vllm_offload_*{_LOCK_SUFFIX}"):
        # It may be held, gone, or another user's.
        with contextlib.suppress(OSError), lock.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not _is_removed(file.fileno()):
                _remove(lock)


def _watch(lock: Path) -> None:
    if os.fork():
        return  # vLLM kills a worker together with its children, and an orphan is not among them.
    while lock.exists():
        time.sleep(0.1)
        _sweep()


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
