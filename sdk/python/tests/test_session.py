"""The SDK under the real suite, and what the suite cannot provoke."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kvhost_sdk import Connector, Context, Full, Outcome
from kvhost_sdk import _connector_pb2 as pb
from kvhost_sdk._dispatch import Dispatcher

PROGRAM = str(Path(__file__).with_name("connectors.py"))


def conform(directory, connector, *flags):
    config = directory / "kvhost.json"
    config.write_text(json.dumps({"connector": connector}))
    command = ["kvhost", "conform", "--json", "--config", config, *flags]
    run = subprocess.run(command, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout + run.stderr
    return json.loads(run.stdout)["results"], run.stderr


def test_a_connector_with_every_optional_method_passes_every_case(tmp_path):
    connector = {"path": sys.executable, "args": [PROGRAM], "options": {"latency": "2ms", "token": "correct-horse"}}
    results, log = conform(tmp_path, connector, "--destructive", "--pressure=4MiB", "--search=2s")
    skipped = [result["name"] for result in results if result["status"] != "passed"]
    assert skipped == ["history/pressure", "outage/start", "outage/midway", "outage/idle"]  # It never evicts.
    assert "[WARN]" in log
    assert "opened with Options(dir=" in log


def test_hosts_can_attach(tmp_path):
    socket = tmp_path / "a%41 #"
    env = os.environ | {"KVHOST_PLUGIN_LISTEN": str(socket)}
    with subprocess.Popen([sys.executable, PROGRAM], env=env, stderr=subprocess.PIPE, text=True) as plugin:
        try:
            assert "waiting for a host" in plugin.stderr.readline()
            results, _ = conform(tmp_path, {"attach": str(socket)}, "--run", "^(calls|stop)/|roles")
        finally:
            plugin.kill()
    assert [result["status"] for result in results] == ["passed"] * 3


def test_a_person_is_told_what_the_program_is():
    run = subprocess.run([sys.executable, PROGRAM], capture_output=True, text=True, check=False)
    assert run.returncode == 1
    assert "kvhost conform directory" in run.stderr


def dispatch(method, op=pb.OP_STORE, peer=""):
    """Sends a call with two chunks to a connector whose every method is method."""
    methods = dict.fromkeys(Connector.__abstractmethods__, lambda self, ctx, chunks: method(chunks))
    slots = [pb.Slot(offset=0, length=2), pb.Slot(offset=4, length=2)]
    run = pb.Run(group=1, first=4, reachable=[False, True, False, True], keys=[b"a", b"b"], slots=slots)
    dispatcher = Dispatcher(type("Test", (Connector,), methods)(), memoryview(bytearray(b"012345")))
    return dispatcher.run(Context(), pb.Call(id=1, op=op, runs=[run], peer=peer))


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("method", "error_class", "message"),
    [
        (lambda chunks: throw(Full("no room")), pb.ERROR_CLASS_FULL, "no room"),
        (lambda chunks: throw(Full()), pb.ERROR_CLASS_FULL, "Full"),
        (lambda chunks: throw(OSError("bad \udcff name")), pb.ERROR_CLASS_UNAVAILABLE, "OSError: bad ? name"),
        (lambda chunks: sys.exit(3), pb.ERROR_CLASS_FATAL, "SystemExit: 3"),
        (lambda chunks: [Outcome.STORED], pb.ERROR_CLASS_UNAVAILABLE, "an Outcome for each of its 2 chunks"),
        (lambda chunks: [True, True], pb.ERROR_CLASS_UNAVAILABLE, "not [True, True]"),
        (lambda chunks: chunks[0].fill(b"xx"), pb.ERROR_CLASS_UNAVAILABLE, "read-only"),
    ],
)
def test_a_mistake_becomes_an_error(method, error_class, message):
    error = dispatch(method).error
    assert getattr(error, "class") == error_class
    assert message in error.message


def test_chunks_have_their_positions_and_lose_their_slots_afterwards():
    kept = []
    seen = []

    def store(chunks):
        kept.extend(chunk.value for chunk in chunks)
        seen.extend((chunk.key, chunk.group, chunk.position, chunk.offset, bytes(chunk.value)) for chunk in chunks)

    assert list(dispatch(store).outcomes) == [pb.OUTCOME_STORED] * 2
    assert seen == [(b"a", 1, 5, 0, b"01"), (b"b", 1, 7, 4, b"45")]
    with pytest.raises(ValueError, match="released"):
        bytes(kept[0])


def test_chunks_name_the_peer_of_their_call():
    def lookup(chunks):
        return [Outcome.HIT if chunk.peer == "prefill:5600" else Outcome.MISS for chunk in chunks]

    assert list(dispatch(lookup, pb.OP_LOOKUP, peer="prefill:5600").outcomes) == [pb.OUTCOME_HIT] * 2
    assert list(dispatch(lookup, pb.OP_LOOKUP).outcomes) == [pb.OUTCOME_MISS] * 2


def test_only_a_failed_chunk_has_its_reason():
    def store(chunks):
        chunks[0].fail("a first try")
        return [Outcome.STORED, chunks[1].fail(OSError("bad \udcff sector"))]

    assert list(dispatch(store).reasons) == ["", "bad ? sector"]


def test_check_fails_for_a_store_that_is_down(tmp_path):
    config = tmp_path / "kvhost.json"
    config.write_text(json.dumps({"connector": {"path": sys.executable, "args": [PROGRAM]}}))
    env = os.environ | {"OUTAGE": "health"}
    run = subprocess.run(["kvhost", "check", config], env=env, capture_output=True, text=True, check=False)
    assert run.returncode == 2
    assert '/disk": its store is down: it is unplugged' in run.stderr


def test_a_server_starts_although_opening_was_refused(tmp_path):
    config = tmp_path / "kvhost.json"
    config.write_text(json.dumps({"connector": {"path": sys.executable, "args": [PROGRAM]}}))
    command = ["kvhost", "serve", "--listen=127.0.0.1:0", "--config", config]
    with subprocess.Popen(command, env=os.environ | {"OUTAGE": "open"}, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any(line.startswith("Serving") for line in server.stderr)
        finally:
            server.terminate()


def test_a_connector_leaves_stopping_to_its_host(tmp_path_factory):
    env = os.environ | {"KVHOST_PLUGIN": "connector", "PLUGIN_UNIX_SOCKET_DIR": str(tmp_path_factory.mktemp("s"))}
    with subprocess.Popen([sys.executable, PROGRAM], env=env, stdout=subprocess.PIPE) as plugin:
        assert plugin.stdout.readline().startswith(b"1|1|unix|")
        plugin.send_signal(signal.SIGTERM)
        plugin.send_signal(signal.SIGINT)
        plugin.stdout.close()  # As when its host ends.
    assert plugin.returncode == 1
