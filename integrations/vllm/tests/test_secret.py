"""cache.secret in a real `vllm serve`."""

import secrets
from pathlib import Path

import disk_faults
from faults import on_disk
from server import CHUNK_TOKENS, Server, prompt

ROW_BYTES = CHUNK_TOKENS * 23040


def test_encrypted_chunks_hit_exactly_and_only_the_host_has_the_secret(tmp_path: Path) -> None:
    secret = secrets.token_hex(32)
    (tmp_path / "secret").write_text(secret + "\n")
    settings = on_disk(tmp_path / "kv") | {"cache": {"secret": f"${{file:{tmp_path}/secret}}"}}
    settings |= {"model": {}, "scheduler": {"load_policy": "always"}}
    with Server(tmp_path, settings, environ={"VLLM_LOGGING_LEVEL": "INFO"}) as server:
        own_hit = server.store(prompt(0))
        assert server.complete(prompt(0)) == own_hit
        for process in server.processes():
            assert secret not in str([process.cmdline(), process.environ()])
    assert secret not in server.log.read_text()

    # The high byte of a 16-bit or 32-bit float takes few values, and a byte of ciphertext takes all alike.
    (file,) = disk_faults.chunk_files(tmp_path / "kv")
    value = file.read_bytes()[:ROW_BYTES]
    assert max(value.count(byte) for byte in range(256)) < 1.1 * ROW_BYTES / 256
