"""KVHostConnector in a real `vllm serve`: what it chooses, what it refuses, and what it leaves behind."""

import json
import subprocess
import sys
import uuid
from pathlib import Path

import models
import psutil
import pytest
from faults import wait_until
from harness import disk, kvhost
from server import Server, kill, left_in_shm, prompt, transfer_config

from kvhost_client.settings import BUNDLED

ANOTHER_TENANTS_KV = b"\x55" * 1024


def test_a_recurrent_model_with_tenants_and_a_kill(tmp_path: Path) -> None:
    # A convolution's state fills little of its row, and the third layer of attention has half a row to itself.
    layers = ["conv", "full_attention", "conv", "full_attention", "full_attention"]
    widths = {"conv_dim": models.HIDDEN, "block_dim": models.HIDDEN, "block_auto_adjust_ff_dim": False}
    model = models.write(tmp_path / "model", 1, "lfm2", num_hidden_layers=len(layers), layer_types=layers, **widths)
    tier = kvhost(disk(tmp_path / "kv"))
    # A chunk of 256 tokens would not fit these blocks.
    arguments = [*models.ARGUMENTS, "--block-size", "96"]
    tokens = prompt(0)[: 2 * 96 + 1]

    with Server(tmp_path, tier, arguments, model, {"XDG_CACHE_HOME": str(tmp_path)}) as server:
        server.wait_until_on()
        for rows in server.cpu_tier():
            with rows.open("r+b") as file:
                file.write(ANOTHER_TENANTS_KV * 10_000)
        own_hits = {salt: server.store(tokens, cache_salt=salt) for salt in ("alice", "bob")}
        # These hits also show that both stores have ended before the kill.
        assert {salt: server.complete(tokens, cache_salt=salt) for salt in own_hits} == own_hits
        server.forget()
        kill(server.processes())
    assert not left_in_shm()
    chunks = [file for file in (tmp_path / "kv").rglob("*") if file.is_file()]
    assert chunks and not any(ANOTHER_TENANTS_KV in chunk.read_bytes() for chunk in chunks)

    purge = [str(BUNDLED), "purge", "--offline", "--salt", "alice", "--kv-transfer-config"]
    (runtime := tmp_path / "run").mkdir()
    subprocess.run([*purge, json.dumps(transfer_config(tier))], check=True, env={"XDG_RUNTIME_DIR": str(runtime)})
    with Server(tmp_path, tier, arguments, model, {"XDG_CACHE_HOME": str(tmp_path)}) as server:
        server.wait_until_on()
        assert server.complete(tokens, cache_salt="alice").cached_tokens == 0
        assert server.complete(tokens, cache_salt="bob") == own_hits["bob"]


@pytest.mark.parametrize("as_tier", [False, True], ids=["connector", "tier"])
def test_unequal_pipeline_stages_are_refused(tmp_path: Path, as_tier: bool) -> None:
    model = models.write(tmp_path / "model", 1, num_hidden_layers=5)
    arguments = [*models.ARGUMENTS, "--pipeline-parallel-size", "2"]
    server = Server(tmp_path, kvhost(disk(tmp_path / "kv")), arguments, model, as_tier=as_tier)
    with pytest.raises(RuntimeError, match="did not start"), server:
        pass
    assert "pipeline stages of unequal size" in server.log.read_text()
    wait_until(lambda: not left_in_shm(), "the files to go")


def start_a_worker(engine_id: str, first: str = "") -> subprocess.Popen[bytes]:
    """Start what vLLM's worker is until the model is warm: the only holder of the CPU tier's files."""
    files = [f"/dev/shm/vllm_offload_{engine_id}.mmap{suffix}" for suffix in ("", ".1")]
    script = f"from kvhost_vllm import shm; shm.guard({engine_id!r}); [open(f, 'x') for f in {files}]; print(); input()"
    worker = subprocess.Popen([sys.executable, "-uc", first + script], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert worker.stdout and worker.stdout.readline()
    return worker


def test_an_engine_that_is_killed_as_it_starts_leaves_nothing() -> None:
    name = uuid.uuid4().hex
    with start_a_worker("alone") as alone, start_a_worker(name) as container:
        assert len(left_in_shm()) == 6
        alone.kill()
        wait_until(lambda: not any("alone" in file.name for file in left_in_shm()), "the files to go")
        assert len(left_in_shm()) == 3, "a living engine lost its files"

        # The end of a container takes the process that would have removed them too.
        (watcher,) = [p for p in psutil.process_iter(["cmdline"]) if is_watching(p, name)]
        watcher.kill()
        container.kill()
    with start_a_worker("next") as successor:
        assert all("next" in file.name for file in left_in_shm())
        successor.kill()
    wait_until(lambda: not left_in_shm(), "the files to go")


SWEEP_BEFORE_THE_FIRST_LOCK = """
import fcntl
from kvhost_vllm import shm

def sweep_first(*arguments):
    fcntl.flock = flock
    shm._sweep()
    flock(*arguments)

flock, fcntl.flock = fcntl.flock, sweep_first
"""


def test_a_sweep_by_another_engine_leaves_no_worker_unguarded() -> None:
    with start_a_worker("swept", first=SWEEP_BEFORE_THE_FIRST_LOCK) as worker:
        assert len(left_in_shm()) == 3
        worker.kill()
    wait_until(lambda: not left_in_shm(), "the files to go")


def is_watching(process: psutil.Process, engine_id: str) -> bool:
    return f"/dev/shm/vllm_offload_{engine_id}.mmap.kvhost" in (process.info["cmdline"] or ())
