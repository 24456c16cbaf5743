"""The SDK as an author gets it: a wheel, outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[3]


def test_a_copied_program_scaffolds_a_connector_that_conforms_and_replays(tmp_path):
    home = tmp_path / "a home"
    project = home / "my-store"
    (home / "bin").mkdir(parents=True)
    shutil.copy(shutil.which("kvhost"), home / "bin")
    env = os.environ | {"PATH": f"{home}/bin:{os.environ['PATH']}", "XDG_DATA_HOME": str(home / "data")}
    env.pop("PYTHONPATH", None)

    def run(*command, cwd=project):
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("kvhost", "new", "my-store", "--lang", "python", cwd=home)
    assert str(CHECKOUT) not in (project / "pyproject.toml").read_text()
    run(sys.executable, "-m", "venv", ".venv")
    # pip builds the SDK's wheel, and installs that.
    run(".venv/bin/pip", "install", "-e", ".[test]")
    assert list(project.glob(".venv/lib/*/site-packages/kvhost_sdk/py.typed"))
    assert " 0 failed" in run(".venv/bin/pytest", "-s")

    replay = ["kvhost", "replay", "--json", "--limit=200", "--set=cache.blocks=1024"]
    report = json.loads(run(*replay, "--config=kvhost.yaml", "--set=connector.lookup_timeout=1m"))
    assert report["external_hit_tokens"] > 0
    assert report["load_failures"] == report["store_failures"] == report["plugin_restarts"] == 0
    assert report["output_digest"] == json.loads(run(*replay, "--connector=none"))["output_digest"]

    # The guide's connector takes the scaffold's place.
    guide = (CHECKOUT / "docs/writing-a-connector.md").read_text()
    (listing,) = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    (project / "kvhost_connector_my_store.py").write_text(listing)
    run("kvhost", "conform", "--config=kvhost.yaml", "--run=^(roundtrip/sizes|history/(simple|shared)|options)", "--search=1s")
