"""What the tests of every adapter do to kvhost, and the settings that they start it with."""

import contextlib
import json
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

Json = dict[str, Any]

PATIENCE_SECONDS = 240
SDK = Path(__file__).parents[3] / "sdk/python"
# What `make test-engines` builds from `kvhost new`.
SCAFFOLD = Path(__file__).parents[3] / "dist/.scaffold/kvhost-connector-mystore"


def wait_until(condition: Callable[[], object], what: str) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline, f"still waiting for {what}"
        time.sleep(0.05)


def patient(**connector: Any) -> Json:
    """Return settings under which a busy machine does not turn a hit into a miss."""
    timeouts = {"lookup_timeout": "30s", "job_timeout": "60s"}
    return {"model": {"revision": "1"}, "connector": timeouts | connector, "silence_timeout": 60}


def on_disk(path: Path, **connector: Any) -> Json:
    return patient(options={"disk": {"path": str(path)}}, **connector)


def impatient(path: Path) -> Json:
    """Return settings for a test that waits for a deadline. It tries again for whatever must hit."""
    return on_disk(path, lookup_timeout="500ms", job_timeout="2s") | {"silence_timeout": 3}


def scaffolded() -> Json:
    return patient(name="mystore", path=str(SCAFFOLD)) | {"scheduler": {"load_policy": "always"}}


def store_down(until: Path, **connector: Any) -> Json:
    """Return settings for a connector whose store is down until a file exists."""
    here = Path(__file__).parent
    program = until.with_name("kvhost-connector-late")
    program.write_text(f'#!/bin/sh\nPYTHONPATH="{SDK}" exec "{sys.executable}" "{here}/late_store.py" "$@"\n')
    program.chmod(0o700)
    return patient(name="late", path=str(program), options={"up": str(until)}, **connector)


def bridges(engine: int | None = None) -> list[Any]:
    """Return the kvhosts that a process runs; by default, this one."""
    found = []
    for process in psutil.Process(engine).children():
        with contextlib.suppress(psutil.NoSuchProcess):
            if "bridge" in process.cmdline():
                found.append(process)
    return found


def operate(bridge: Any, *arguments: str) -> str:
    """Return what a command prints for one kvhost."""
    return subprocess.check_output([bridge.exe(), *arguments, f"--pid={bridge.pid}"], text=True)


@contextlib.contextmanager
def recording(bridge: Any, trace: Path, requests: int, environ: dict[str, str] | None = None) -> Iterator[None]:
    """Run `kvhost record` for one kvhost, and stop it as a user would once it has so many requests."""
    command = [bridge.exe(), "record", trace, f"--pid={bridge.pid}"]
    with subprocess.Popen(command, env=environ, stderr=subprocess.PIPE) as record:
        assert record.stderr and b"Recording" in record.stderr.readline()
        try:
            yield
            wait_until(lambda: trace.read_text().count("\n") >= requests, "the requests to be recorded")
        finally:
            record.send_signal(signal.SIGINT)
    assert record.returncode == 0


def shared_blocks(trace: Path) -> list[bool]:
    """Return whether each block of a trace's last request is that of the one before."""
    first, second = map(json.loads, trace.read_text().splitlines()[-2:])
    return [a == b for a, b in zip(first["hash_ids"], second["hash_ids"], strict=True)]


def _plugin(bridge: Any) -> Any:
    (plugin,) = bridge.children()
    return plugin


def freeze(process: Any) -> None:
    """On a busy machine, a process's other threads run on for a while after the signal."""
    process.suspend()
    wait_until(lambda: process.status() == psutil.STATUS_STOPPED, "the process to stop")


# Each takes a kvhost.
STRIKES: dict[str, Callable[[Any], None]] = {
    "killed plugin": lambda bridge: _plugin(bridge).kill(),
    "frozen plugin": lambda bridge: freeze(_plugin(bridge)),
    "killed kvhost": lambda bridge: bridge.kill(),
    "frozen kvhost": freeze,
}


def chunk_files(directory: Path) -> list[Path]:
    """Return the files whose writing has ended. Each is named by its key."""
    return [path for path in directory.rglob("?" * 64) if path.is_file()]


def flip_a_bit(files: list[Path]) -> None:
    assert files
    for path in files:
        with path.open("r+b") as file:
            (byte,) = file.read(1)
            file.seek(0)
            file.write(bytes([byte ^ 1]))


def a_moment(beside: Path) -> float:
    """Return a time that is after every change so far, and before any to come, by the file system's coarse clock."""
    moment, clock = time.time(), beside.parent / "clock"
    clock.touch()
    while clock.stat().st_ctime <= moment:
        clock.touch()
    return moment
