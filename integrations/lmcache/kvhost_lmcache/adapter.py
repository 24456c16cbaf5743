"""The adapter that LMCache calls. Each task is one call of the client, which ends it by its deadline."""

import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from lmcache.lmcache_native import Bitmap
from lmcache.v1.distributed.api import MemoryResidency, MemorySegment, MemoryTags
from lmcache.v1.distributed.internal_api import L2StoreResult
from lmcache.v1.distributed.l2_adapters.base import L2AdapterInterface
from lmcache.v1.platform import create_event_notifier

from kvhost_client.calls import PREFILL_RATE, assumed_speed
from kvhost_client.child import Message
from kvhost_client.client import Client
from kvhost_client.settings import Settings
from kvhost_lmcache import keys as naming
from kvhost_lmcache.metrics import Instruments
from kvhost_lmcache.release import RELEASE


class _Tasks:
    """The results of one kind of task, and the descriptor that announces them."""

    def __init__(self) -> None:
        self.notifier = create_event_notifier()
        self._ids = itertools.count()
        self._lock = threading.Lock()
        self._results: dict[int, Any] = {}

    def add(self, call: Future[list[bool]], result: Callable[[list[bool]], Any]) -> int:
        def complete(call: Future[list[bool]]) -> None:
            outcome = result(call.result())
            with self._lock:
                self._results[task_id] = outcome
            self.notifier.notify()

        task_id = next(self._ids)
        call.add_done_callback(complete)
        return task_id

    def pop(self, task_id: int) -> Any:
        with self._lock:
            return self._results.pop(task_id, None)

    def pop_all(self) -> dict[int, Any]:
        with self._lock:
            results, self._results = self._results, {}
        return results


def _bitmap(indices: list[int], outcomes: list[bool]) -> Bitmap:
    bitmap = Bitmap(len(indices))
    for index in itertools.compress(indices, outcomes):
        bitmap.set(index)
    return bitmap


class KVHostAdapter(L2AdapterInterface):
    def __init__(self, params: Message, l1_memory_desc: Any = None) -> None:
        super().__init__()
        settings = Settings.parse(params, "adapter_params", others=["kv_cache_dtype", naming.VOUCHED, PREFILL_RATE])
        self._client = Client(settings, naming.hello(params) | assumed_speed(params), Instruments(), RELEASE.logger)
        if l1_memory_desc is not None and not self._client.share(l1_memory_desc.ptr):
            RELEASE.logger.info("kvhost copies each byte twice. With --no-l1-use-lazy --shm-name NAME it copies once.")
        self._names = naming.Names(params.get(naming.VOUCHED, False))
        self._lookups = _Tasks()
        self._loads = _Tasks()
        self._stores = _Tasks()
        self._residency = MemoryResidency.LOCAL

    def submit_lookup_and_lock_task(self, keys: list[Any], group_layout_descs: dict[int, Any]) -> int:
        order, values, tokens = self._names.of_lookup(keys, group_layout_descs)
        self._client.set_off(self._names.off)
        return self._lookups.add(self._client.lookup(values, tokens), lambda hits: _bitmap(order, hits))

    def submit_unlock(self, keys: list[Any]) -> None:
        """Nothing was locked: a chunk that is evicted after its lookup is a miss in its load."""

    def submit_touch(self, keys: list[Any]) -> None:
        """What is hottest in L1 is never looked up here, and would be the first to be evicted."""
        super().submit_touch(keys)
        self._client.touch(self._names.of_lookup(keys, {}).values)

    def submit_load_task(self, keys: list[Any], objects: list[Any]) -> int:
        order, values, tokens = self._names.of_objects(keys, objects)
        return self._loads.add(self._client.load(values, tokens), lambda loaded: _bitmap(order, loaded))

    def submit_store_task(self, keys: list[Any], objects: list[Any]) -> int:
        order, values, _ = self._names.of_objects(keys, objects)
        sizes = [memory.get_size() for memory in objects]

        def result(stored: list[bool]) -> L2StoreResult:
            if kept := list(itertools.compress(order, stored)):
                self._notify_keys_stored([keys[i] for i in kept], [sizes[i] for i in kept])
            return L2StoreResult(all(stored), sum(sizes))

        return self._stores.add(self._client.store(values), result)

    def get_lookup_and_lock_event_fd(self) -> int:
        return int(self._lookups.notifier.fileno())

    def get_load_event_fd(self) -> int:
        return int(self._loads.notifier.fileno())

    def get_store_event_fd(self) -> int:
        return int(self._stores.notifier.fileno())

    def query_lookup_and_lock_result(self, task_id: int) -> Bitmap | None:
        return self._lookups.pop(task_id)

    def query_load_result(self, task_id: int) -> Bitmap | None:
        return self._loads.pop(task_id)

    def pop_completed_store_tasks(self) -> dict[int, L2StoreResult]:
        return self._stores.pop_all()

    def set_backend_identity(self, name: str, shared: bool = False) -> None:
        super().set_backend_identity(name, shared)
        self._residency = MemoryResidency.REMOTE if shared else MemoryResidency.LOCAL

    def get_memory_tags(self) -> MemoryTags:
        return MemoryTags(MemorySegment.STORAGE, self._residency)

    def report_status(self) -> Message:
        """A store that is down costs only hits, so it does not make the server unhealthy."""
        return {"is_healthy": True, "type": "kvhost", "up": self._client.is_up()}

    def close(self) -> None:
        self._client.close()
        for tasks in (self._lookups, self._loads, self._stores):
            tasks.notifier.close()
