import itertools
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
from harness import Json, write_model

_LOCAL_STORE = Path(__file__).parents[3] / "plugins/mooncake/local-store.sh"
# Each store takes three, and nothing else listens in the namespace.
_PORTS = itertools.count(20000, 3)


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return write_model(tmp_path_factory.mktemp("model"))


@pytest.fixture
def mooncake() -> Iterator[Json]:
    """A connector for a new Mooncake Store."""
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "Mooncake listens on every interface: run `make test-vllm`, which isolates it"
    venv, port = os.environ["MOONCAKE_VENV"], next(_PORTS)
    with subprocess.Popen([_LOCAL_STORE, venv, str(port), "512MB"], stdout=subprocess.PIPE) as store:
        try:
            assert store.stdout and store.stdout.readline(), "Mooncake did not start"
            options = {"master_server_address": f"127.0.0.1:{port}", "python": f"{venv}/bin/python"}
            yield {"name": "mooncake", "options": options}
        finally:
            store.terminate()
