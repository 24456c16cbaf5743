"""What other users of the machine, and the store, get to see."""

import secrets

import faults
import pytest
from faults import on_disk
from test_client import blanks, contents, started, values

from kvhost_client.settings import Settings


def test_an_empty_config_is_not_taken_for_none():
    with pytest.raises(ValueError, match="config: is empty"):
        Settings.parse({"config": ""}, "settings")


def test_settings_are_on_no_command_line():
    with started(
        {"model": {"revision": "1"}, "connector": {"env": {"TOKEN": "sesame"}, "options": {"memory": "8MiB"}}}
    ):
        (bridge,) = faults.bridges()
        (plugin,) = bridge.children()
        assert plugin.environ()["TOKEN"] == "sesame"
        assert "sesame" not in " ".join(bridge.cmdline() + plugin.cmdline())


def test_a_secret_hides_values_from_the_store_and_from_other_engines(tmp_path):
    def under(secret):
        return started(on_disk(tmp_path) | {"cache": {"secret": secret}})

    ours, stored = secrets.token_hex(32), contents(100, 70_000, 5_000_000)
    with under(ours) as client:
        assert all(client.store(values(stored)).result())
    files = faults.chunk_files(tmp_path)
    assert not any(value[:32] in file.read_bytes() for file in files for value in stored)

    loaded = blanks(stored)
    for other in (lambda: under(secrets.token_hex(32)), lambda: started(on_disk(tmp_path))):
        with other() as client:
            assert not any(client.load(values(loaded)).result())
    with under(ours) as client:
        assert all(client.load(values(loaded)).result())
    assert loaded == stored
