"""What can happen to the files of any tier that keeps a chunk in each."""

import fcntl
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

_MIB = 1 << 20


def chunk_files(directory: Path) -> list[Path]:
    return [path for path in directory.rglob("*") if path.is_file() and path.stat().st_size > _MIB]


def damage(directory: Path) -> None:
    """Overwrite 4 KiB in every MiB of every chunk, and keep its length."""
    files = chunk_files(directory)
    assert files
    for path in files:
        with path.open("r+b") as file:
            for offset in range(0, path.stat().st_size - _MIB, _MIB):
                file.seek(offset)
                file.write(b"\xff" * 4096)


@contextmanager
def frozen(directory: Path) -> Iterator[None]:
    """Block whoever opens a chunk, as a stalled mount does. Linux ends that after fs.lease-break-time, 45 s."""
    files = chunk_files(directory)
    assert files
    signal.signal(signal.SIGIO, signal.SIG_IGN)  # It asks for the lease back.
    with ExitStack() as leases:
        for path in files:
            fcntl.fcntl(leases.enter_context(path.open("rb")), fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield
