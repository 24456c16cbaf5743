"""The tier in a real `vllm serve`. A hit must equal vLLM's own prefix hit, to the last bit of its log-probabilities."""

import json
import re
import shlex
import shutil
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import disk_faults
import hub
import pytest
import yaml
from faults import wait_until
from harness import RELEASED, disk, kvhost
from server import CHUNK_TOKENS, MODEL, Server, prompt

from kvhost_client.settings import BUNDLED

ROOT = Path(__file__).parents[3]
PROMPT = prompt(0, chunks=2)
ROW_BYTES = CHUNK_TOKENS * 23040


def manuals_arguments() -> list[str]:
    """Return what follows the model in the manual's command, with a CPU tier that fits a small machine."""
    command = re.search(r"^vllm serve .*?^}'$", (ROOT / "docs/vllm.md").read_text(), re.DOTALL | re.MULTILINE)
    assert command and "--shutdown-timeout" in command[0]
    return shlex.split(re.sub(r'("cpu_bytes_to_use": )\d+', r"\g<1>200000000", command[0]))[3:]


def test_the_manuals_command_across_a_restart_and_a_replica(tmp_path: Path) -> None:
    def manuals_server(online: bool = False) -> Server:
        return Server(tmp_path, arguments=manuals_arguments(), environ={"XDG_CACHE_HOME": str(tmp_path)}, online=online)

    with manuals_server() as first:
        own_hit = first.store(PROMPT)
        (cpu_tier,) = first.cpu_tier()
    assert not first.survivors
    assert not cpu_tier.exists()
    assert len(disk_faults.chunk_files(tmp_path / "kvhost/kv")) == 2

    with manuals_server() as restarted, hub.running(), manuals_server(online=True) as replica:
        assert restarted.complete(PROMPT) == own_hit
        assert replica.complete(PROMPT) == own_hit
        replicas_own_hit = replica.store(prompt(1))
        assert restarted.complete(prompt(1)) == replicas_own_hit
        wait_until(lambda: restarted.metric("vllm:kvhost_loaded_bytes_total") == 3 * ROW_BYTES, "the tier's metrics")
        wait_until(lambda: restarted.metric("vllm:kvhost_connector_stat"), "the connector's metrics")


def test_check_accepts_the_manuals_configuration(tmp_path: Path) -> None:
    arguments = manuals_arguments()
    value = arguments[arguments.index("--kv-transfer-config") + 1]
    command = [str(BUNDLED), "check", "--kv-transfer-config", value]
    printed = subprocess.check_output(command, env={"XDG_CACHE_HOME": str(tmp_path)})
    options = yaml.safe_load(printed)["connector"]["options"]
    assert options["disk"]["path"] == str(tmp_path / "kvhost/kv")
    assert options["disk"]["direct"]


@pytest.mark.parametrize("online", [True, False], ids=["from the Hub", "offline with a revision"])
def test_the_released_cache_still_hits(tmp_path: Path, online: bool) -> None:
    tier = kvhost(disk(tmp_path / "kv"), model={} if online else {"revision": "1"}, scheduler=None)
    with hub.running():
        with Server(tmp_path, tier, online=online, package=RELEASED) as released:
            assert Path(released.kvhost().exe()).is_relative_to(RELEASED)
            own_hit = released.store(prompt(0))
        with Server(tmp_path, tier, online=online) as current:
            assert current.complete(prompt(0)) == own_hit


def test_model_name_stands_in_for_the_path(tmp_path: Path) -> None:
    copy = shutil.copytree(hub.snapshot(), tmp_path / "copy")
    link = tmp_path / "link"
    link.symlink_to(copy)
    tier = kvhost(disk(tmp_path / "kv"), model={"name": "smol", "revision": "1"})
    with Server(tmp_path, tier, model=MODEL) as server:
        own_hit = server.store(prompt(0))
    with Server(tmp_path, tier, model=str(link)) as server:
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
    tokens = prompt(how)
    cold = server.complete(tokens)
    own_hit = server.complete(tokens)
    server.forget()
    restarts = server.metric("vllm:kvhost_restarts_total")

    server.kvhost().send_signal(how)
    assert server.complete(tokens) in (cold, own_hit)

    wait_until(lambda: server.metric("vllm:kvhost_restarts_total") > restarts, "a restart")
    wait_until(lambda: server.metric("vllm:kvhost_up"), "the new kvhost")
    server.forget()
    assert server.complete(tokens) == own_hit


def test_every_file_is_damaged(server: Server) -> None:
    cold = server.complete(PROMPT)
    own_hit = server.complete(PROMPT)
    server.forget()

    disk_faults.damage(server.directory / "kv")
    assert server.complete(PROMPT) == cold
    wait_until(lambda: server.metric("vllm:kvhost_rejected_chunks_total"), "the count of rejected chunks")

    server.forget()
    assert server.complete(PROMPT) == own_hit, "the chunks were not stored again"
