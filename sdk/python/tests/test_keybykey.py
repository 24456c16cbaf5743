import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from kvhost_sdk import Chunk, Context, Denied, Fatal, Full, KeyByKey, Outcome, Unavailable, _fanout

PATIENCE = 30


class Far(KeyByKey):
    """Runs `before` ahead of each request, and like many clients takes no notice of the context."""

    def __init__(self, parallel, before=lambda key: None):
        super().__init__(parallel)
        self.before = before
        self.values = {}

    def has(self, ctx, key):
        self.before(key)
        return key in self.values

    def get(self, ctx, key):
        self.before(key)
        return self.values.get(key)

    def put(self, ctx, key, value):
        self.before(key)
        self.values[key] = value

    def remove(self, ctx, key):
        self.before(key)
        self.values.pop(key, None)


def chunks_of(n, value=b"kv"):
    return [Chunk(bytes([i]), memoryview(bytearray(value))) for i in range(n)]


def test_requests_run_side_by_side_up_to_the_bound():
    together = threading.Barrier(4, timeout=PATIENCE)
    threads = set()

    def before(key):
        threads.add(threading.get_ident())
        together.wait()

    assert Far(4, before).store(Context(), chunks_of(40)) == [Outcome.STORED] * 40
    assert len(threads) == 4


def test_a_lookup_answers_what_it_knows_by_its_deadline():
    never = threading.Event()
    store = Far(1, lambda key: key < b"\2" or never.wait())
    store.values[b"\1"] = b"kv"
    outcomes = store.lookup(Context(deadline=time.monotonic() + 2), chunks_of(4))
    assert outcomes == [Outcome.MISS, Outcome.HIT, Outcome.PENDING, Outcome.PENDING]


def test_a_cancelled_load_ends_at_once_and_leaves_its_slot_alone():
    started = threading.Event()
    release = threading.Event()
    store = Far(1, lambda key: (started.set(), release.wait()))
    store.values[b"\0"] = b"late"
    ctx = Context()
    chunks = chunks_of(1, b"mine")
    with ThreadPoolExecutor() as pool:
        load = pool.submit(store.load, ctx, chunks)
        assert started.wait(PATIENCE)
        ctx.cancel()
        error = load.exception(PATIENCE)
        release.set()
    assert isinstance(error, Unavailable)
    # The one thread takes this up only after the late request.
    assert store.load(Context(), chunks_of(1, b"next")) == [Outcome.LOADED]
    assert chunks[0].value == b"mine"


def test_an_exception_fails_its_own_chunk(caplog):
    def before(key):
        if error := {b"\1": OSError("slow down"), b"\2": Full()}.get(key):
            raise error

    store = Far(4, before)
    assert store.store(Context(), chunks_of(4)) == [Outcome.STORED, Outcome.FAILED, Outcome.DECLINED, Outcome.STORED]
    assert store.lookup(Context(), chunks_of(2)) == [Outcome.HIT, Outcome.PENDING]
    assert caplog.text.count("OSError: slow down") == 1
    with pytest.raises(OSError, match="slow down"):
        store.delete(Context(), [b"\0", b"\1"])


def test_a_store_that_is_down_fails_the_call_early():
    asked = []

    def before(key):
        asked.append(key)
        raise Denied("expired")

    with pytest.raises(Denied):
        Far(4, before).load(Context(), chunks_of(200))
    assert len(asked) < 8


def test_a_value_of_the_wrong_length_is_removed():
    store = Far(4)
    store.values = {b"\0": b"ab", b"\1": b"abcd", b"\2": b"abc"}
    outcomes = store.load(Context(), chunks_of(4, b"..."))
    assert outcomes == [Outcome.FAILED, Outcome.FAILED, Outcome.LOADED, Outcome.MISSING]
    assert store.values == {b"\2": b"abc"}


def test_a_client_that_hangs_in_every_thread_is_fatal(monkeypatch):
    monkeypatch.setattr(_fanout, "HUNG_SECONDS", 0.01)
    store = Far(1, lambda key: threading.Event().wait())
    with pytest.raises(Fatal, match="have hung"):
        store.lookup(Context(deadline=time.monotonic() + 2), chunks_of(1))
