"""The SDK as an author gets it: a wheel, outside the checkout."""

import hashlib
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
    run(".venv/bin/pip", "install", "-e", ".[test]")
    assert list(project.glob(".venv/lib/*/site-packages/kvhost_sdk/py.typed"))
    test = project / "test_conformance.py"
    test.write_text(test.read_text().replace('"48MiB"}', '"48MiB"}, ["--search=2s"]'))
    report = run(".venv/bin/pytest", "-s")
    assert " 0 failed" in report
    assert "my-store 0.1.0" in report

    replay = ["kvhost", "replay", "--json", "--limit=200", "--set=cache.blocks=1024"]
    report = json.loads(run(*replay, "--config=kvhost.yaml", "--set=connector.lookup_timeout=1m"))
    assert report["external_hit_tokens"] > 0
    assert report["load_failures"] == report["store_failures"] == report["plugin_restarts"] == 0
    assert report["output_digest"] == json.loads(run(*replay, "--connector=none"))["output_digest"]

    # The guide's connector takes the scaffold's place.
    guide = (CHECKOUT / "docs/writing-a-connector.md").read_text()
    (listing,) = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)
    (project / "kvhost_connector_my_store.py").write_text(listing)
    run(
        "kvhost",
        "conform",
        "--config=kvhost.yaml",
        "--run=^(roundtrip/sizes|history/(simple|shared)|options)",
        "--search=1s",
    )

    # The wheel needs nothing of the author's machine, and installs without an index.
    run(".venv/bin/pip", "wheel", "--wheel-dir=dist", ".")
    shutil.rmtree(home / "data")
    run(sys.executable, "-m", "venv", "user")
    run("user/bin/pip", "install", "--no-index", "--find-links=dist", "kvhost-connector-my-store")

    # The launcher's digest would pass whatever became of the module. An archive's covers it.
    def check(program):
        digest = hashlib.sha256((project / program).read_bytes()).hexdigest()
        command = ["kvhost", "check", f"--set=connector.path={program}", f"--set=connector.sha256={digest}"]
        return subprocess.run(command, cwd=project, env=env, capture_output=True, text=True, check=False)

    assert "would not cover" in check("user/bin/kvhost-connector-my-store").stderr
    run(".venv/bin/pip", "install", "--no-deps", "--target=app", *project.glob("dist/kvhost_connector_my_store*"))
    main = "--main=kvhost_connector_my_store:plugin.serve"
    run(sys.executable, "-m", "zipapp", "app", main, "--python=user/bin/python", "--output=my-store.pyz")
    assert check("./my-store.pyz").returncode == 0
