"""The tier's KV events, as vLLM's connector hands them to its publisher."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import faults
import workloads
from harness import Engine, Json, disk, kvhost
from vllm.config import KVEventsConfig
from vllm.distributed.kv_events import BlockRemoved, BlockStored

DOCUMENTS = workloads.documents(8)


class Subscriber:
    """Stands in for vLLM's publisher, and keeps what a router would of the storage medium."""

    def __init__(self) -> None:
        self.stored: list[Any] = []
        self.held: set[Any] = set()

    def publish(self, batch: Any) -> None:
        for event in batch.events:
            if isinstance(event, BlockStored) and event.medium == "STORAGE":
                self.stored.append(event)
                self.held.update(event.block_hashes)
            elif isinstance(event, BlockRemoved) and event.medium == "STORAGE":
                self.held.difference_update(event.block_hashes)

    def shutdown(self) -> None:
        pass


@contextmanager
def subscribed(model: Path, tier: Json) -> Iterator[tuple[Engine, Subscriber]]:
    def turn_events_on(config: Any) -> None:
        config.kv_events_config = KVEventsConfig(enable_kv_cache_events=True, publisher="null")
        config.kv_transfer_config.kv_connector_extra_config["self_describing_kv_events"] = True

    with Engine(model, [tier], adjust=turn_events_on) as engine:
        subscriber = engine.scheduler.kv_event_publisher = Subscriber()
        engine.run_in_lockstep(DOCUMENTS)
        engine.step()
        yield engine, subscriber


def test_stores_are_announced_as_the_fs_tier_announces_them(model: Path, tmp_path: Path) -> None:
    said = []
    for tier in ({"type": "fs", "root_dir": str(tmp_path / "fs")}, kvhost(disk(tmp_path / "kv"))):
        with subscribed(model, tier | {"enable_kv_events": True, "locality": "LOCAL"}) as (_, subscriber):
            said.append(sorted(map(repr, subscriber.stored)))
    assert said[0]
    assert said[1] == said[0]


def test_events_are_off_by_default(model: Path, tmp_path: Path) -> None:
    with subscribed(model, kvhost(disk(tmp_path))) as (_, subscriber):
        assert not subscriber.stored


def test_evictions_and_a_restart_take_announcements_back(model: Path) -> None:
    chunks = 5
    with subscribed(model, kvhost({"options": {"memory_chunks": chunks}}, enable_kv_events=True)) as (engine, router):
        blocks_per_chunk = engine.shape.chunk_tokens // engine.shape.block_tokens
        assert len(router.stored) > chunks
        engine.step_until(lambda: len(router.held) == chunks * blocks_per_chunk)
        faults.STRIKES["killed kvhost"](*faults.bridges())
        engine.step_until(lambda: not router.held)
