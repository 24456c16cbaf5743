from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import pytest

from kvhost_sdk import Size, option
from kvhost_sdk._options import declare, decode


@dataclass
class Peer:
    host: str
    password: str = option("", secret=True)


@dataclass
class Disk:
    path: Path = option(Path("kv"), doc="where")
    size: Size = option(Size(2 * 10**9))


@dataclass
class Options:
    name: str = "none"
    count: int = 0
    share: float = 0.5
    direct: bool = False
    linger: timedelta = timedelta(milliseconds=250)
    protocol: Literal["tcp", "rdma"] = "tcp"
    pin: int = option(1234, secret=True)
    disk: Disk | None = None
    peers: list[Peer] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)


def test_values_are_read_as_operators_write_them():
    given = {
        "Name": 7,
        "count": " 42 ",
        "share": "1e-1",
        "direct": "Yes",
        "linger": "1m 1.5S",
        "protocol": "RDMA",
        "pin": 1e3,
        "disk": {"SIZE": "1.5 mib"},
        "peers": [{"host": "a"}],
        "extra": {"Any": [1]},
    }
    disk = Disk(Path("/base/kv"), 3 << 19)
    want = Options("7", 42, 0.1, True, timedelta(seconds=61.5), "rdma", 1000, disk, [Peer("a")], {"Any": [1]})
    assert decode(Options, given, Path("/base")) == want
    assert decode(Options, {"count": None}, Path("/base")) == Options()


def test_a_duration_may_have_days_and_weeks() -> None:
    assert decode(Options, {"linger": "1w 1.5D 1ms"}, Path("/base")).linger == timedelta(days=8.5, milliseconds=1)


@pytest.mark.parametrize(
    ("given", "problem"),
    [
        ({"cuont": 1}, 'cuont: unknown key; did you mean "count"?'),
        ({"count": 1, "COUNT": 2}, 'count: is also set as "COUNT"'),
        ({"count": 1.5}, 'count: "1.5" is not a whole number'),
        ({"count": True}, 'count: "true" is not a whole number'),
        ({"count": [1]}, "count: must be a single value"),
        ({"share": "nan"}, 'share: "nan" is not a number'),
        ({"direct": "maybe"}, "is not true or false"),
        ({"linger": 5}, 'linger: "5" is not a duration'),
        ({"linger": "9" * 30 + "h"}, "is not a duration"),
        ({"protocol": "udp"}, "use one of tcp, rdma"),
        ({"disk": "kv"}, "disk: must be a map"),
        ({"disk": {"size": "-1"}}, 'disk.size: "-1" is not a size'),
        ({"disk": {"size": "1G"}}, "write a number of bytes"),
        ({"peers": {}}, "peers: must be a list"),
        ({"peers": [{}]}, "peers[0].host: is missing"),
        ({"pin": "hunter2", "count": "x"}, "whole number\npin: must be a valid integer"),
    ],
)
def test_a_problem_names_its_key(given, problem):
    with pytest.raises(ValueError) as raised:
        decode(Options, given, Path())
    assert problem in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_options_are_declared_without_their_secrets():
    declared = {o.name: (o.type, o.default_json, o.secret) for o in declare(Options)}
    assert declared["linger"] == ("duration", '"0.25s"', False)
    assert declared["protocol"] == ("tcp | rdma", '"tcp"', False)
    assert declared["disk.size"] == ("size", '"2GB"', False)
    assert declared["pin"] == ("integer", "", True)
    assert declared["peers"] == ("list of map", "", True)
    assert "1234" not in repr(Options())
