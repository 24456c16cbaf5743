"""The tier in a real `vllm serve`. A hit must equal vLLM's own prefix hit, to the last bit of its log-probabilities."""

import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import disk_faults
import faults
import hub
import models
import pytest
import yaml
from faults import wait_until
from harness import RELEASED, disk, kvhost
from server import CHUNK_TOKENS, Server, left_in_shm, prompt

ROOT = Path(__file__).parents[3]
MANUAL = (ROOT / "docs/vllm.md").read_text() + (ROOT / "docs/reference/vllm.md").read_text()
PROMPT = prompt(0, chunks=2)
ROW_BYTES = CHUNK_TOKENS * 23040
# By default, a server that has computed nothing yet waits only 200 ms for a hit.
PATIENT = {"KVHOST_SCHEDULER_LOAD_POLICY": "always", "KVHOST_CONNECTOR_LOOKUP_TIMEOUT": "30s"}


def wait_for_files(directory: Path, count: int) -> None:
    """A store may outlast its request, and a reset too."""
    wait_until(lambda: len(faults.chunk_files(directory)) >= count, "the stores")


def test_one_line_across_a_restart_and_a_replica(tmp_path: Path) -> None:
    def one_line(variables: dict[str, str], online: bool = False) -> Server:
        environ = {"XDG_CACHE_HOME": str(tmp_path), "VLLM_LOGGING_LEVEL": "INFO"} | variables
        return Server(tmp_path, environ=environ, online=online)

    with one_line({}) as first:
        assert not left_in_shm()
        own_hit = first.store(PROMPT)
        wait_for_files(tmp_path / "kvhost/kv", 2)

        def hits() -> bool:
            first.forget()
            return first.complete(PROMPT) == own_hit

        wait_until(hits, "a hit within the default deadlines")
        choices = r"chunks of 256 tokens, a CPU tier of 0.35 GiB .* offloading \(up to \w+ in .*/kvhost/kv\)"
        assert re.search(choices, first.log.read_text())
    assert not first.survivors
    assert len(disk_faults.chunk_files(tmp_path / "kvhost/kv")) == 2

    with one_line(PATIENT) as restarted, hub.running(), one_line(PATIENT, online=True) as replica:
        assert restarted.complete(PROMPT) == own_hit
        assert replica.complete(PROMPT) == own_hit
        replicas_own_hit = replica.store(prompt(1))
        wait_for_files(tmp_path / "kvhost/kv", 3)
        assert restarted.complete(prompt(1)) == replicas_own_hit
        wait_until(lambda: restarted.metric("vllm:kvhost_loaded_bytes_total") == 3 * ROW_BYTES, "the tier's metrics")
        wait_until(lambda: restarted.metric("vllm:kvhost_connector_stat"), "the connector's metrics")


@pytest.mark.parametrize("value", re.findall(r"--kv-transfer-config '({.*?})'", MANUAL, re.DOTALL))
def test_check_accepts_the_manuals_configurations(tmp_path: Path, value: str) -> None:
    command = [str(ROOT / "dist/.installed/bin/kvhost"), "check", "--kv-transfer-config"]
    environ = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    printed = subprocess.check_output([*command, value.replace("/mnt/nvme", str(tmp_path))], env=environ)
    options = yaml.safe_load(printed)["connector"]["options"]
    assert Path(options["disk"]["path"]).is_relative_to(tmp_path)
    assert options["disk"]["direct"]


@pytest.mark.parametrize("online", [True, False], ids=["from the Hub", "offline with a revision"])
def test_the_released_cache_still_hits(tmp_path: Path, online: bool) -> None:
    tier = kvhost(disk(tmp_path / "kv"), model={} if online else {"revision": "1"}, scheduler=None)
    with hub.running():
        with Server(tmp_path, tier, online=online, package=RELEASED, as_tier=True) as released:
            assert Path(released.kvhost().exe()).is_relative_to(RELEASED)
            own_hit = released.store(prompt(0))
        with Server(tmp_path, tier, environ=PATIENT, online=online) as current:
            assert current.complete(prompt(0)) == own_hit


def test_a_copy_of_the_files_hits_with_no_setting(tmp_path: Path) -> None:
    model = models.write(tmp_path / "model", seed=1)
    link = tmp_path / "link"
    link.symlink_to(shutil.copytree(model, tmp_path / "copy"))
    tier, environ = kvhost(disk(tmp_path / "kv")), {"XDG_CACHE_HOME": str(tmp_path)}
    with Server(tmp_path, tier, models.ARGUMENTS, model, environ) as server:
        server.wait_until_on()
        own_hit = server.store(prompt(0))
    with Server(tmp_path, tier, models.ARGUMENTS, str(link), environ) as server:
        server.wait_until_on()
        assert server.complete(prompt(0)) == own_hit


def test_sliding_window(tmp_path: Path) -> None:
    layers = {"sliding_window": CHUNK_TOKENS, "layer_types": ["full_attention", "sliding_attention"] * 15}
    tokens = prompt(0, chunks=3)
    with Server(tmp_path, kvhost(disk(tmp_path / "kv")), ["--hf-overrides", json.dumps(layers)]) as server:
        own_hit = server.store(tokens)
        assert server.complete(tokens) == own_hit
    # The full group keeps all three chunks, and the window's group only the last.
    assert len(disk_faults.chunk_files(tmp_path / "kv")) == 4


def test_three_workers(tmp_path: Path) -> None:
    with Server(tmp_path, kvhost(disk(tmp_path / "kv")), ["--tensor-parallel-size", "3"]) as server:
        assert sum("Worker" in process.name() for process in server.processes()) == 3
        own_hit = server.store(prompt(0))
        assert server.complete(prompt(0)) == own_hit


@pytest.fixture(scope="module")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """The faults share it, and it must come through them all."""
    directory = tmp_path_factory.mktemp("faults")
    tier = kvhost(disk(directory / "kv"), silence_timeout=5)
    with Server(directory, tier) as server:
        yield server


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_kvhost_fails(server: Server, how: int) -> None:
    tokens, files = prompt(how), len(faults.chunk_files(server.directory / "kv"))
    cold = server.complete(tokens)
    own_hit = server.complete(tokens)
    wait_for_files(server.directory / "kv", files + 1)
    server.forget()
    restarts = server.metric("vllm:kvhost_restarts_total")

    server.kvhost().send_signal(how)
    assert server.complete(tokens) in (cold, own_hit)

    wait_until(lambda: server.metric("vllm:kvhost_restarts_total") > restarts, "a restart")
    wait_until(lambda: server.metric("vllm:kvhost_up"), "the new kvhost")
    server.forget()
    assert server.complete(tokens) == own_hit


def test_every_file_is_damaged(server: Server) -> None:
    files = len(faults.chunk_files(server.directory / "kv"))
    cold = server.complete(PROMPT)
    own_hit = server.complete(PROMPT)
    wait_for_files(server.directory / "kv", files + 2)
    server.forget()

    disk_faults.damage(server.directory / "kv")
    assert server.complete(PROMPT) == cold
    wait_until(lambda: server.metric("vllm:kvhost_rejected_chunks_total"), "the count of rejected chunks")

    server.forget()
    assert server.complete(PROMPT) == own_hit, "the chunks were not stored again"
