"""A real S3 store on loopback."""

import contextlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

PORT = 19000
_LOCAL_STORE = Path(__file__).parents[3] / "plugins/s3/local-store.sh"
# The lines of the configuration that it prints.
_LINES = 7


@contextlib.contextmanager
def running(directory: Path) -> Iterator[dict[str, Any]]:
    """Yield the connector. The store is killed at the end, with no chance to close its connections in order."""
    command = [str(_LOCAL_STORE), os.environ["WEED"], str(directory / "s3"), str(PORT)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as store:
        try:
            assert store.stdout
            yield yaml.safe_load("".join(store.stdout.readline() for _ in range(_LINES)))["connector"]
        finally:
            store.terminate()
