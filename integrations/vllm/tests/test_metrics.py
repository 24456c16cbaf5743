"""Where vLLM's /metrics looks for kvhost."""

import os

from kvhost_vllm import metrics


def test_a_host_is_found_after_a_logout_but_not_from_a_private_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "_LOGINS", tmp_path / "run")
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    moved = tmp_path / f"kvhost-{os.getuid()}"
    moved.mkdir(mode=0o700)
    (moved / "7-server-0.sock").touch()
    for runtime, ranks in [(tmp_path / "run" / str(os.getuid()), ["0"]), (tmp_path / "private", [])]:
        monkeypatch.setenv("XDG_RUNTIME_DIR", str(runtime))
        assert [rank for rank, _ in metrics._sockets("server")] == ranks
