"""A digest follows the content of files, and nothing else."""

import os
import shutil
from pathlib import Path

import pytest
from faults import a_moment

from kvhost_client import digests
from kvhost_client.digests import Files

LARGE = 20 << 20


@pytest.fixture
def model(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(digests, "_TICK_NANOSECONDS", 0)
    (directory := tmp_path / "model").mkdir()
    (directory / "config.json").write_text("{}")
    (directory / "model.safetensors").write_bytes(bytes(LARGE))
    return directory


def digest(path: Path) -> str:
    return Files(path).digest.result()


def test_only_names_and_contents_count(model: Path, tmp_path: Path) -> None:
    copy = shutil.copytree(model, tmp_path / "copy")
    (copy / "README.md").write_text("A model.")
    assert digest(copy) == digest(model)
    (copy / "config.json").rename(copy / "params.json")
    assert digest(copy) != digest(model)


def test_a_checkpoint_counts_only_if_it_is_a_file(model: Path) -> None:
    before = digest(model)
    (model / "checkpoint-500").mkdir()
    (model / "checkpoint-500/optimizer.pt").write_text("state")
    assert digest(model) == before
    (model / "checkpoint-final.safetensors").write_text("weights")
    assert digest(model) != before


def test_one_byte_counts_though_size_and_mtime_stay(model: Path) -> None:
    weights, files = model / "model.safetensors", Files(model)
    before, stat = files.digest.result(), weights.stat()
    a_moment(model)
    with weights.open("r+b") as file:
        file.seek(LARGE // 3)
        file.write(b"\1")
    os.utime(weights, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert not files.unchanged()
    assert digest(model) != before


def test_an_unchanged_file_is_hashed_once(model: Path, tmp_path: Path) -> None:
    first = digest(model)
    (memo,) = (tmp_path / "cache/kvhost/digests").iterdir()
    memo.write_text("0" * 64)
    assert digest(model) != first, "what was remembered was not used"
    memo.write_text("damaged")
    assert digest(model) == first


def test_digests_need_no_place_to_be_remembered(model: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    first = digest(model)
    monkeypatch.setenv("XDG_CACHE_HOME", str(model / "config.json"))
    assert digest(model) == first


@pytest.mark.parametrize("change", ["none", "sibling", "write", "link", "rename"])
def test_a_change_since_the_start_is_noticed(model: Path, tmp_path: Path, change: str) -> None:
    other, link = shutil.copytree(model, tmp_path / "other"), tmp_path / "current"
    link.symlink_to("model")
    start = a_moment(model)
    if change == "sibling":
        (tmp_path / "server.log").touch()
    elif change == "write":
        (model / "config.json").write_text("[]")
    elif change == "link":
        link.unlink()
        link.symlink_to(other)
    elif change == "rename":
        model.rename(tmp_path / "old")
        other.rename(model)
    assert Files(link).changed_after(start) == (change not in ("none", "sibling"))


def test_a_path_without_files_is_refused(tmp_path: Path) -> None:
    with pytest.raises(OSError, match="holds no files"):
        Files(tmp_path / "absent")
