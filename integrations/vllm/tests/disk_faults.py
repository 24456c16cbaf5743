"""What can happen to the files of any tier that keeps a chunk in each."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from faults import wait_until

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


@dataclass(frozen=True)
class Disk:
    """A small file system in memory, behind a FUSE daemon that can be stopped."""

    path: Path
    _backing: Path
    _daemon: subprocess.Popen[bytes]

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """Block every call on the file system, as a lost file server does."""
        self._daemon.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._daemon.send_signal(signal.SIGCONT)

    @contextmanager
    def full(self) -> Iterator[None]:
        space = os.statvfs(self._backing)
        with tempfile.TemporaryFile(dir=self._backing) as filler:
            os.posix_fallocate(filler.fileno(), 0, space.f_bavail * space.f_frsize)
            yield


@contextmanager
def mounted(directory: Path) -> Iterator[Disk]:
    """It needs bindfs, and a mount namespace of its own."""
    path = directory / "kv"
    backing = directory / "backing"
    path.mkdir()
    backing.mkdir()
    with ExitStack() as cleanup:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", backing], check=True)
        cleanup.callback(lambda: subprocess.run(["umount", backing], check=True))
        # The kernel remembers no name, so nothing is answered while the daemon is stopped.
        command = ["bindfs", "-f", "--no-allow-other", "-o", "attr_timeout=0,entry_timeout=0", str(backing), str(path)]
        daemon = cleanup.enter_context(subprocess.Popen(command))
        cleanup.callback(daemon.terminate)
        wait_until(lambda: path.is_mount() or daemon.poll() is not None, "bindfs")
        assert path.is_mount(), "bindfs could not mount: it needs /dev/fuse"
        yield Disk(path, backing, daemon)
