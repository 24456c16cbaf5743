"""Models as they lie in the Hub's local cache."""

import hashlib
from pathlib import Path


def download(model: Path, cache: Path, commit: str) -> Path:
    """Return a snapshot of a directory, whose files are links to blobs."""
    repository = cache / "models--org--model"
    snapshot = repository / "snapshots" / commit
    for directory in (snapshot, repository / "blobs"):
        directory.mkdir(parents=True)
    for file in model.iterdir():
        content = file.read_bytes()
        small = hashlib.sha1(b"blob %d\0%b" % (len(content), content))
        name = (small if file.suffix == ".json" else hashlib.sha256(content)).hexdigest()
        (repository / "blobs" / name).write_bytes(content)
        (snapshot / file.name).symlink_to(f"../../blobs/{name}")
    return snapshot


def write_through(link: Path, text: str) -> None:
    """Write to a link's blob as cp does, later than the link was made by the file system's coarse clock."""
    link.write_text(text)
    while link.stat().st_ctime_ns <= link.lstat().st_ctime_ns:
        link.write_text(text)
