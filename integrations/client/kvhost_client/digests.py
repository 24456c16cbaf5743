"""What weights files hold, as a digest that a key can carry.

A fine-tune has its base model's names, sizes and headers, so whole files are hashed. That takes minutes for a large
model, so it happens in the background, and each file's digest is remembered on disk for as long as the file is unchanged.
"""

import contextlib
import fcntl
import fnmatch
import functools
import hashlib
import itertools
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

_T = TypeVar("_T")

# How huggingface_hub keeps a commit of a repository, whose name cannot contain "--".
SNAPSHOT = re.compile(r".*/models--(?P<repository>[^/]+)/snapshots/(?P<commit>[0-9a-f]{40})")

# No engine reads these, and a trainer's output directory is full of them.
_UNREAD = (".*", "*.md", "*.log", "checkpoint-*/", "__pycache__/")
_MOST_FILES = 10_000
# So little is hashed at once, and not in the background.
_SMALL_BYTES = 16 << 20
# Each read takes the engine's GIL once.
_READ_BYTES = 16 << 20
_SAMPLE_BYTES = 64 << 10
_READERS = 4
# A file's times move in ticks, so one that is written again within the tick would look unchanged.
_TICK_NANOSECONDS = 1_000_000_000


class _Stamp(NamedTuple):
    """It changes whenever a file does. Unlike mtime, ctime cannot be set back."""

    device: int
    inode: int
    size: int
    mtime: int
    ctime: int

    @classmethod
    def of(cls, file: Path | int) -> "_Stamp":
        stat = os.stat(file)
        return cls(stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def hub_commit(path: str) -> tuple[str, str] | None:
    """Return the repository and the commit of a snapshot in the Hub's local cache, or None for any other path."""
    snapshot = SNAPSHOT.fullmatch(os.path.realpath(path))
    return (snapshot["repository"].replace("--", "/"), snapshot["commit"]) if snapshot else None


def may_have_been_edited(snapshot: str | Path) -> bool:
    """Return whether a snapshot in the Hub's local cache may no longer hold its commit.

    Each of its files is a link, made after the blob that it leads to. A cache without links cannot tell.
    """
    files = list(_walk(Path(snapshot)))
    links = [file for file in files if file.is_symlink()]
    written_later = (link.stat().st_ctime_ns > link.lstat().st_ctime_ns for link in links)
    return bool(links) and (len(links) < len(files) or any(written_later))


def may_have_been_another_commit(path: str, unix_seconds: float) -> bool:
    """Return whether a path leads to a snapshot only through a link, which may have been moved to it since then."""
    linked = hub_commit(path) is not None and not SNAPSHOT.fullmatch(path.rstrip("/"))
    return linked and _redirected(Path(path).absolute(), unix_seconds * 1e9)


class Files:
    """A file, or the files under a directory, as they are now."""

    def __init__(self, path: str | Path) -> None:
        """Start hashing. It raises OSError if the files cannot be listed."""
        self._path = Path(path).absolute()
        self._stamps = _stamps(self._path)
        small = sum(stamp.size for stamp in self._stamps.values()) <= _SMALL_BYTES
        # It covers names and contents, but not the path. It fails with OSError if a file changes before it has been read.
        self.digest: Future[str] = _run(functools.partial(self._hash, wait=small), wait=small)

    def unchanged(self) -> bool:
        try:
            return _stamps(self._path) == self._stamps
        except OSError:
            return False

    def changed_after(self, unix_seconds: float) -> bool:
        """Return whether an engine that began to load then may have read other bytes than these."""
        since = unix_seconds * 1e9
        return any(stamp.ctime >= since or _redirected(file, since) for file, stamp in self._stamps.items())

    def _hash(self, wait: bool) -> str:
        files = sorted(self._stamps)

        def hash_each(share: list[Path]) -> dict[Path, str]:
            return {file: _file_digest(file, self._stamps[file]) for file in share}

        readers = [_run(functools.partial(hash_each, files[i::_READERS]), wait) for i in range(_READERS)]
        return self._combine({file: digest for reader in readers for file, digest in reader.result().items()})

    def _combine(self, digests: dict[Path, str]) -> str:
        listing = "".join(f"{digests[file]} {file.relative_to(self._path)}\0" for file in sorted(digests))
        return hashlib.sha256(os.fsencode(listing)).hexdigest()


class Snapshot(Files):
    """A snapshot that may have been edited. Its digest is empty if it proves to hold its commit after all."""

    def _combine(self, digests: dict[Path, str]) -> str:
        return "" if all(itertools.starmap(_is_blob, digests.items())) else super()._combine(digests)


def _is_blob(file: Path, sha256: str) -> bool:
    """The Hub names a large file's blob by its SHA-256, and a small one's as git does."""
    if not file.is_symlink():
        return False
    name = file.readlink().name
    if len(name) != hashlib.sha1().digest_size * 2:
        return name == sha256
    content = file.read_bytes()
    return name == hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()


def _run(work: Callable[[], _T], wait: bool) -> Future[_T]:
    """Unlike an executor's, this thread does not hold up the engine's exit."""
    result: Future[_T] = Future()

    def run() -> None:
        try:
            result.set_result(work())
        except OSError as error:
            result.set_exception(error)

    if wait:
        run()
    else:
        threading.Thread(target=run, name="kvhost-digest", daemon=True).start()
    return result


def _stamps(path: Path) -> dict[Path, _Stamp]:
    stamps = {}
    for file in _walk(path):
        stamps[file] = _Stamp.of(file)
        if len(stamps) > _MOST_FILES:
            raise OSError(f"{path} holds more than {_MOST_FILES} files")
    if not stamps:
        raise FileNotFoundError(f"{path} holds no files")
    return stamps


def _walk(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir():
        for entry in path.iterdir():
            names = (entry.name, f"{entry.name}/") if entry.is_dir() else (entry.name,)
            if not any(fnmatch.filter(names, pattern) for pattern in _UNREAD):
                yield from _walk(entry)


def _redirected(path: Path, since: float) -> bool:
    """Return whether a path may have led elsewhere: a link on it is new, or a directory on it was renamed."""
    for part in (path, *path.parents):
        stat = part.lstat()
        if part.is_symlink():
            if stat.st_ctime_ns >= since or _redirected(part.parent / part.readlink(), since):
                return True
        # A new entry moves both times of a directory, and a rename moves only this one.
        elif stat.st_ctime_ns >= since and stat.st_ctime_ns != stat.st_mtime_ns:
            return True
    return False


def _file_digest(path: Path, stamp: _Stamp) -> str:
    with path.open("rb", buffering=0) as file, _memo(file.fileno(), stamp) as memo:
        remembered = memo.read() if memo else b""
        if re.fullmatch(rb"[0-9a-f]{64}", remembered):
            return remembered.decode()
        settled = time.time_ns() - stamp.ctime > _TICK_NANOSECONDS
        content, buffer = hashlib.sha256(), memoryview(bytearray(min(stamp.size + 1, _READ_BYTES)))
        while length := file.readinto(buffer):
            content.update(buffer[:length])
        if _Stamp.of(file.fileno()) != stamp:
            raise OSError(f"{path} changed while it was hashed")
        if memo and settled:
            with contextlib.suppress(OSError):
                memo.truncate(0)
                memo.write(content.hexdigest().encode())
        return content.hexdigest()


@contextlib.contextmanager
def _memo(file: int, stamp: _Stamp) -> Iterator[BinaryIO | None]:
    """Lock the place where a file's digest is remembered, so that of several engines only one hashes it."""
    with contextlib.ExitStack() as stack:
        memo = None
        if stamp.size > _SAMPLE_BYTES:
            # Images and some mounts make up their inodes and times, so two models can have one stamp.
            name = hashlib.sha256(repr(tuple(stamp)).encode())
            for eighth in range(8):
                name.update(os.pread(file, _SAMPLE_BYTES // 8, stamp.size * eighth // 8))
            directory = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "kvhost/digests")
            with contextlib.suppress(OSError):  # Without it, each start hashes again.
                directory.mkdir(0o700, parents=True, exist_ok=True)
                memo = stack.enter_context((directory / name.hexdigest()).open("a+b", buffering=0))
                memo.seek(0)
                fcntl.flock(memo, fcntl.LOCK_EX)
        yield memo
