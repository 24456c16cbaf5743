"""One place that SGLang reads weights from, known by its content: a commit on the Hub, or a digest of its files."""

import os
import re
from pathlib import Path
from typing import Self

import huggingface_hub.constants
from sglang.srt import runtime_context

from kvhost_client import digests

COMMIT = re.compile(r"[0-9a-f]{40}")

# The load formats that read a model's own files. Others make weights up, or fetch them from elsewhere.
_FORMATS = [
    "auto",
    "pt",
    "safetensors",
    "instanttensor",
    "npcache",
    "sharded_state",
    "gguf",
    "bitsandbytes",
    "mistral",
    "layered",
    "fastsafetensors",
    "runai_streamer",
]
_SUFFIXES = (".safetensors", ".bin", ".pt", ".gguf")


class Source:
    """Making one raises OSError, with the reason, if its content cannot be known."""

    def __init__(self, location: str, since: float | None, revision: str | None = None) -> None:
        """`since` is when the engine may have begun to read it, in Unix seconds; None if it has not yet."""
        self._path = Path(location) if os.path.exists(location) else _snapshot(location, revision, since)
        on_hub = digests.hub_commit(str(self._path))
        self.commit = on_hub[1] if on_hub else ""
        # Whether the very name or revision that the user gave is that commit.
        self.is_pinned = bool(on_hub) and self.commit in (revision, Path(location).name)
        # A link to a snapshot may have been moved to it since, which the files can tell.
        linked = self._path.resolve().name != self._path.name
        self._in_doubt = not on_hub or digests.may_have_been_edited(self._path)
        kind = digests.Snapshot if on_hub else digests.Files
        self._files = kind(self._path) if linked or self._in_doubt else None
        if self._files and since is not None and self._files.changed_after(since):
            raise OSError(f"{location} has changed since SGLang started")

    @classmethod
    def of_model(cls, location: str, load_format: str | None, since: float | None, revision: str | None = None) -> Self:
        load_format = load_format or runtime_context.get_model().load_format
        if load_format not in _FORMATS:
            raise OSError(f"the load format is {load_format}")
        source = cls(location, since, revision)
        # For a model in object storage, SGLang fetches only the configuration.
        if source._path.is_dir() and not any(file.suffix in _SUFFIXES for file in source._path.iterdir()):
            raise OSError(f"{location} holds no weights")
        return source

    def digest(self) -> str | None:
        """Return None while the files are being hashed. It raises OSError if that has failed."""
        if self._files is None or not self._in_doubt:
            return self.commit
        return (self._files.digest.result() or self.commit) if self._files.digest.done() else None

    def unchanged(self) -> bool:
        return self._files is None or self._files.unchanged()


def _snapshot(repository: str, revision: str | None, since: float | None) -> Path:
    """Find a repository in the Hub's local cache, as SGLang's loader does."""
    folder = "--".join(["models", *repository.split("/")])
    for cache in filter(None, (runtime_context.get_model().download_dir, huggingface_hub.constants.HF_HUB_CACHE)):
        snapshots, branch = Path(cache, folder, "snapshots"), Path(cache, folder, "refs", revision or "main")
        commit = branch.read_text().strip() if branch.is_file() else revision or ""
        if not (COMMIT.fullmatch(commit) and (snapshots / commit).is_dir()):
            continue
        # An update that has not run yet may fetch a later commit.
        if commit != revision and (since is None or (branch.stat().st_ctime >= since and _several(snapshots))):
            raise OSError(f"{repository} may have moved to another commit meanwhile")
        return snapshots / commit
    raise OSError(f"{repository} is neither a path nor in the Hub's local cache")


def _several(directory: Path) -> bool:
    return len(list(directory.iterdir())) > 1
