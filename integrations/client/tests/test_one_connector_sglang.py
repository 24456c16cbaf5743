"""The last case of test_one_connector.py."""

from pathlib import Path

import rig
from faults import scaffolded


def test_under_sglang(tmp_path: Path) -> None:
    tokens = rig.prompt(1)
    with rig.Engine(rig.write_model(tmp_path), scaffolded()) as engine:
        assert engine.store(tokens) == engine.load(tokens) == len(tokens)
