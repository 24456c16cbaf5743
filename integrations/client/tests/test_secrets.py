"""What other users of the machine, and the store, get to see."""

import faults
from test_client import started


def test_settings_are_on_no_command_line():
    with started({"model": {"revision": "1"}, "connector": {"env": {"TOKEN": "sesame"}, "options": {"memory": "8MiB"}}}):
        (bridge,) = faults.bridges()
        (plugin,) = bridge.children()
        assert plugin.environ()["TOKEN"] == "sesame"
        assert "sesame" not in " ".join(bridge.cmdline() + plugin.cmdline())
