"""The client over a real kvhost, with no engine."""

import ctypes
import json
import logging
import mmap
import random
import secrets
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import faults
import pytest
from faults import Json, on_disk, wait_until

from kvhost_client.calls import PIECE_BYTES, Call, Value
from kvhost_client.client import Client
from kvhost_client.metrics import Series
from kvhost_client.pools import Span
from kvhost_client.settings import Settings


class Counts(Counter[str]):
    def count(self, series: Series, amount: float) -> None:
        self[series.name] += int(amount)

    def gauge(self, series: Series, value: float) -> None:
        pass


@contextmanager
def started(settings: Json, counts: Counts | None = None) -> Iterator[Client]:
    sink = Counts() if counts is None else counts
    parsed = Settings.parse({"scheduler": {"load_policy": "always"}} | settings, "settings")
    with closing(Client(parsed, {"identity": "a", "assumed_prefill_rate": 1000}, sink, logging.getLogger())) as client:
        yield client
    assert not faults.bridges(), "kvhost outlived its client"


def values(buffers: Sequence[bytearray], prefix: str = "") -> list[Value]:
    """Each is given in two spans, as a page's K and V are."""
    found = []
    for number, buffer in enumerate(buffers):
        address, third = ctypes.addressof(ctypes.c_char.from_buffer(buffer)), len(buffer) // 3
        found.append(Value(f"{prefix}{number}", [Span(address, third), Span(address + third, len(buffer) - third)]))
    return found


def contents(*lengths: int) -> list[bytearray]:
    return [bytearray(random.Random(seed).randbytes(length)) for seed, length in enumerate(lengths)]


def blanks(buffers: Sequence[bytearray]) -> list[bytearray]:
    return [bytearray(len(buffer)) for buffer in buffers]


def test_any_length_comes_back(tmp_path: Path) -> None:
    """The last is more than the staging memory holds, and the small ones are more than a slab does."""
    stored = contents(1, PIECE_BYTES - 1, PIECE_BYTES, PIECE_BYTES + 1, *[20_000] * 200, 35 * PIECE_BYTES + 5)
    with started(on_disk(tmp_path)) as client:
        assert not any(client.lookup(values(stored)).result())
        assert all(client.store(values(stored)).result())
    loaded = blanks(stored)
    with started(on_disk(tmp_path)) as client:
        assert all(client.lookup(values(loaded)).result())
        assert all(client.load(values(loaded)).result())
        assert client.lookup([]).result() == []
    assert loaded == stored


def test_a_value_needs_all_its_pieces_and_its_own_length(tmp_path: Path) -> None:
    stored = contents(2 * PIECE_BYTES)
    with started(on_disk(tmp_path)) as client:
        client.store(values(stored)).result()
        shorter = contents(PIECE_BYTES)
        assert client.load(values(shorter)).result() == [False]
    faults.chunk_files(tmp_path)[0].unlink()
    with started(on_disk(tmp_path)) as client:
        assert client.lookup(values(stored)).result() == [False]
        assert client.load(values(stored)).result() == [False]


def test_calls_end_while_kvhost_is_frozen_and_its_late_answer_writes_nothing(tmp_path: Path) -> None:
    stored = contents(PIECE_BYTES)
    with started(on_disk(tmp_path)) as client:
        client.store(values(stored)).result()
    late, counts = blanks(stored), Counts()
    with started(faults.impatient(tmp_path) | {"silence_timeout": 3600}, counts) as client:
        (bridge,) = faults.bridges()
        faults.freeze(bridge)
        calls = [client.lookup(values(late)), client.load(values(late)), client.store(values(stored, "other"))]
        assert [call.result(faults.PATIENCE_SECONDS) for call in calls] == [[False]] * 3
        bridge.resume()
        wait_until(lambda: not client._jobs, "the late answers")
        assert late == blanks(stored)
        wait_until(lambda: client.load(values(late)).result() == [True], "a load")
        assert late == stored
        assert not counts["restarts"]


def pool(client, path, length):
    """Return memory that kvhost maps."""
    with path.open("w+b") as file:
        file.truncate(length)
        memory = mmap.mmap(file.fileno(), length)
    assert client.share(values([memory])[0].spans[0].address)
    return memory


@pytest.mark.parametrize("cache", [{}, {"secret": secrets.token_hex(32)}], ids=["plain", "encrypted"])
def test_a_shared_pool_needs_no_staging_and_no_connector_has_it(tmp_path, monkeypatch, cache):
    (stored,) = contents(2 * PIECE_BYTES + 5)
    with started(on_disk(tmp_path / "kv") | {"cache": cache}) as client:
        assert not client.share(values([stored])[0].spans[0].address)
        assert client.store(values([stored])).result() == [True]
        monkeypatch.delattr("kvhost_client.staging.Staging.scatter")
        memory = pool(client, tmp_path / "pool", len(stored))
        for _ in range(2):
            memory[:] = bytes(len(stored))
            wait_until(lambda: client.load(values([memory])).result() == [True], "a load")
            assert memory[:] == stored
            (bridge,) = faults.bridges()
            (plugin,) = bridge.children()
            assert str(tmp_path / "pool") not in {file.path for file in plugin.memory_maps() + plugin.open_files()}
            bridge.kill()


def test_a_damaged_piece_in_a_shared_pool_is_no_hit(tmp_path):
    with started(on_disk(tmp_path / "kv")) as client:
        memory = pool(client, tmp_path / "pool", PIECE_BYTES)
        assert client.store(values([memory])).result() == [True]
        wait_until(lambda: faults.chunk_files(tmp_path / "kv"), "the file")
        faults.flip_a_bit(faults.chunk_files(tmp_path / "kv"))
        assert client.load(values([memory])).result() == [False]


@pytest.mark.parametrize("op", ["load", "store"])
def test_a_shared_pool_is_given_back_only_once_a_frozen_kvhost_is_gone(tmp_path, op):
    """Awake again, it would write to the engine's next use of the memory, or store that under the old key."""
    with started(faults.impatient(tmp_path / "kv") | {"silence_timeout": 3600 if op == "load" else 4}) as client:
        memory = pool(client, tmp_path / "pool", PIECE_BYTES)
        (bridge,) = faults.bridges()
        faults.freeze(bridge)
        assert getattr(client, op)(values([memory])).result(faults.PATIENCE_SECONDS) == [False]
        survived = bridge.is_running()
        if survived:
            bridge.kill()  # Or the client's close would wait for it.
        assert not survived


def test_a_hung_store_costs_a_load_only_its_credit(tmp_path):
    hung = on_disk(tmp_path / "kv", job_timeout="1h") | {"scheduler": {"load_policy": "auto"}}
    with started(hung) as client:
        rule = client._keeper.status["credit"]
        assert rule == pytest.approx({"seconds": 0.2, "per_token": 0.1 / 1000, "earned_per_token": 1 / 1000})
        memory = pool(client, tmp_path / "pool", PIECE_BYTES)
        (bridge,) = faults.bridges()
        (plugin,) = bridge.children()
        faults.freeze(plugin)
        assert client.load(values([memory]), 256).result(45) == [False]
        plugin.kill()


def test_only_leading_pieces_earn_time(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 100)
    status = {"credit": {"seconds": 1, "per_token": 0.001, "earned_per_token": 0.01}, "job_timeout": 10}
    call = Call("load", [Value(name, [Span(0, 10)]) for name in "abcd"], 1000, status)
    deadlines = [call.deadline]
    for number in (1, 0, 2, 3):
        call.note(call.pieces[number])
        deadlines.append(call.deadline)
    assert deadlines == pytest.approx([102, 102, 107, 109.5, 110])


def test_a_cancel_ends_open_calls(tmp_path):
    with started(on_disk(tmp_path / "kv", job_timeout="1h")) as client:
        memory = pool(client, tmp_path / "pool", 40 * PIECE_BYTES)
        (bridge,) = faults.bridges()
        (plugin,) = bridge.children()
        faults.freeze(plugin)
        store = client.store(values([memory]))
        wait_until(lambda: not client._staging.free["store"], "the slabs to run out")
        client.cancel()
        assert store.result(45) == [False]
        assert bridge.is_running()
        plugin.kill()


def test_a_touch_saves_a_value_from_eviction():
    pages = contents(*[1 << 20] * 12)
    with started(faults.patient(options={"memory": "9MiB", "eviction": "lru"})) as client:
        for value in values(pages):
            client.store([value]).result()
            client.touch(values(pages)[:1])
        assert client.lookup(values(pages)[:2]).result() == [True, False]


def test_slabs_come_back_when_kvhost_dies_with_all_of_them(tmp_path: Path) -> None:
    stored = contents(40 * PIECE_BYTES)
    with started(on_disk(tmp_path)) as client:
        (bridge,) = faults.bridges()
        faults.freeze(bridge)
        doomed = client.store(values(stored))
        wait_until(lambda: not client._staging.free["store"], "the slabs to run out")
        bridge.kill()
        assert doomed.result() == [False]
        wait_until(client.is_up, "a new kvhost")
        assert client.store(values(stored)).result() == [True]


def test_eviction_takes_the_end_of_a_prompt() -> None:
    pages = contents(*[1 << 20] * 16)
    with started(faults.patient(options={"memory": "9MiB"})) as client:
        client.lookup(values(pages)).result()
        for value in values(pages):
            client.store([value]).result()
        assert client.lookup(values(pages)).result() == [True] * 8 + [False] * 8


def test_a_store_that_is_down_at_the_start_costs_only_hits(tmp_path: Path) -> None:
    page, up = contents(100), tmp_path / "up"
    with pytest.raises(RuntimeError, match="the store is down"), started(faults.store_down(up, required=True)):
        pass
    with started(faults.store_down(up)) as client:
        calls = (client.store, client.lookup, client.load)
        assert [call(values(page)).result() for call in calls] == [[False]] * 3
        up.touch()
        wait_until(client.is_up, "the connector")
        assert [call(values(page)).result() for call in calls] == [[True]] * 3


def test_calls_miss_after_the_close(tmp_path: Path) -> None:
    with started(on_disk(tmp_path)) as client:
        pass
    client.close()
    assert client.lookup([Value("a", [Span(0, 1)])]).result() == [False]


def test_the_client_imports_no_engine() -> None:
    code = "import sys, kvhost_client.client; assert not {'torch', 'vllm', 'lmcache', 'sglang'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_each_lookup_gets_a_receipt_with_its_loads(tmp_path: Path) -> None:
    """Each chunk of 16 tokens has two values, as for two ranks."""
    stored, counts = contents(*[100] * 6), Counts()
    with started(on_disk(tmp_path), counts) as client:
        (bridge,) = faults.bridges()
        client.store(values(stored)[:4]).result()
        client.lookup(values(stored), tokens=48).result()
        client.load(values(stored)[:4], tokens=32).result()
        assert "Not emptied: an engine" in faults.operate(bridge, "purge")
        client.lookup(values(stored), tokens=48).result()
        wait_until(lambda: counts["missed_tokens"] == 64, "both receipts")
        latest = json.loads(faults.operate(bridge, "explain", "--json"))["latest"]
        assert latest["loaded_tokens"] == {"disk": 32}
        assert latest["missed_tokens"] == {"new": 16, "purged": 48}

        bridge.kill()
        wait_until(lambda: counts["restarts"] == 1, "the restart")
