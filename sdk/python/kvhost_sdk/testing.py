"""Runs kvhost's conformance suite from a test."""

import json
import shutil
import subprocess
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

__all__ = ["conform"]


def conform(name: str, options: Mapping[str, object] | None = None, flags: Sequence[str] = ()) -> None:
    """Checks the installed program kvhost-connector-NAME, and raises AssertionError with the report if a case fails.

    `kvhost` must be on PATH; flags, such as "--destructive", go to `kvhost conform`. Relative paths in the options
    start at a temporary directory.
    """
    __tracebackhide__ = True  # pytest then shows the report, and not this function.
    kvhost = shutil.which("kvhost")
    if kvhost is None:
        raise AssertionError("the suite is part of kvhost, which is not on PATH; add the directory that holds it")
    connector = {"name": name, "plugin_dirs": [sysconfig.get_path("scripts")], "options": dict(options or {})}
    with tempfile.TemporaryDirectory() as directory:
        config = Path(directory, "kvhost.json")
        config.write_text(json.dumps({"connector": connector}, default=str))
        command = [kvhost, "conform", "--config", str(config), *flags]
        run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if run.returncode != 0:
        raise AssertionError("\n".join(line for line in run.stdout.splitlines() if not line.startswith("ok ")))
    print(run.stdout)
