"""The back end that SGLang calls, from threads that may block. The client ends each call by its deadline."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from sglang.srt import runtime_context
from sglang.srt.mem_cache.hicache_storage import HiCacheStorage, PoolHitPolicy, PoolName, PoolTransferResult

from kvhost_client.calls import PREFILL_RATE, assumed_speed
from kvhost_client.client import Client
from kvhost_client.pools import Span
from kvhost_client.settings import Settings
from kvhost_sglang import engine, plugin
from kvhost_sglang.metrics import Series
from kvhost_sglang.pools import Pool, spans
from kvhost_sglang.release import RELEASE
from kvhost_sglang.weights import Weights

# Their pages stand for all the tokens before them.
_TRAILING = (PoolName.SWA, PoolName.MAMBA)


def _leading(hits: Sequence[bool]) -> int:
    return [*hits, False].index(False)


def _restorable(transfer: Any, hits: Sequence[bool]) -> set[int]:
    """Return the lengths of prefix, in pages, for which a side pool has all that it needs."""
    if transfer.hit_policy == PoolHitPolicy.ALL_PAGES:
        return set(range(1, _leading(hits) + 1))
    if transfer.hit_policy == PoolHitPolicy.TRAILING_PAGES:
        needed = len(transfer.keys or ()) or 1
        return {end for end in range(1, len(hits) + 1) if all(hits[max(end - needed, 0) : end])}
    raise ValueError(f"kvhost does not support the hit policy {transfer.hit_policy}")


def _settings(extra: dict[str, Any]) -> Settings:
    for name in extra.keys() & {*Settings.names(), PREFILL_RATE}:
        raise ValueError(f'{name}: kvhost\'s settings go one level down, as in "kvhost": {{"{name}": ...}}')
    settings = Settings.parse(extra.get("kvhost", {}), "kvhost", others=[PREFILL_RATE])
    if runtime_context.get_memory().hicache_storage_prefetch_policy == "wait_complete":
        return dataclasses.replace(settings, scheduler={"load_policy": "always"} | (settings.scheduler or {}))
    return settings


class KVHostStorage(HiCacheStorage):
    def __init__(self, storage_config: Any, factory_arguments: Any = None) -> None:
        if plugin.missing:
            raise RuntimeError(f"kvhost would not hear of new weights, because {plugin.missing}.")
        settings = _settings(storage_config.extra_config)
        self._config = storage_config
        self._pools: dict[str, Pool] = {}
        self._weights = Weights(storage_config.dp_rank)
        # The tokens of the prefetch that is under way whose KV has come. One thread runs all prefetches in turn.
        self._prefetched = 0
        hello = engine.describe(storage_config, self._weights.pinned_commit())
        hello |= assumed_speed(storage_config.extra_config.get("kvhost", {}))
        self._client = Client(settings, hello, Series(storage_config), RELEASE.logger)

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        self.register_mem_host_pool_v2(mem_pool_host, PoolName.KV)

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        try:
            pool = Pool(host_pool_name, host_pool, self._config)
        except ValueError:
            self.close()
            raise
        shared = [self._client.share(address) for address in pool.buffers()]
        if not all(shared):
            RELEASE.logger.info('kvhost copies %s twice. With "allocator": "shm" it copies once.', host_pool_name)
        self._pools[host_pool_name] = pool

    def batch_exists(self, keys: list[str], extra_info: Any = None) -> int:
        return _leading(self._lookup([PoolName.KV], keys))

    def batch_exists_v2(self, keys: list[str], pool_transfers: Any = None, extra_info: Any = None) -> Any:
        transfers = pool_transfers or []
        pools = [PoolName.KV, *(transfer.name for transfer in transfers)]
        hits = self._lookup(pools, keys)
        kv_pages = _leading(hits[:: len(pools)])
        found = {PoolName.KV: kv_pages}
        restorable = set(range(1, kv_pages + 1))
        for number, transfer in enumerate(transfers, 1):
            lengths = _restorable(transfer, hits[number :: len(pools)][:kv_pages])
            found[transfer.name] = max(lengths, default=0)
            restorable &= lengths
        return PoolTransferResult(max(restorable, default=0), found, sorted(restorable))

    def batch_get_v1(self, keys: list[str], host_indices: Any, extra_info: Any = None) -> list[bool]:
        return self._load(PoolName.KV, keys, self._pools[PoolName.KV].pages_at(host_indices))

    def batch_set_v1(self, keys: list[str], host_indices: Any, extra_info: Any = None) -> list[bool]:
        return self._store(PoolName.KV, keys, self._pools[PoolName.KV].pages_at(host_indices))

    def batch_get_v2(self, transfers: list[Any], extra_info: Any = None) -> dict[str, list[bool]]:
        loaded = {t.name: self._load(t.name, t.keys, self._pools[t.name].pages_at(t.host_indices)) for t in transfers}
        if loaded.keys() & _TRAILING:
            self._prefetched = 0
        return loaded

    def batch_set_v2(self, transfers: list[Any], extra_info: Any = None) -> dict[str, list[bool]]:
        return {t.name: self._store(t.name, t.keys, self._pools[t.name].pages_at(t.host_indices)) for t in transfers}

    # Without "interface_v1", SGLang calls these with copies of the pages. What they store is the same.

    def batch_get(self, keys: list[str], target_locations: Any = None, target_sizes: Any = None) -> list[Any]:
        loaded = self._load(PoolName.KV, keys, [spans(page) for page in target_locations])
        return [page if ok else None for page, ok in zip(target_locations, loaded, strict=True)]

    def batch_set(
        self, keys: list[str], values: Any = None, target_locations: Any = None, target_sizes: Any = None
    ) -> bool:
        return all(self._store(PoolName.KV, keys, [spans(page) for page in values]))

    def exists(self, key: str) -> bool:
        return self.batch_exists([key]) == 1

    def get(self, key: str, target_location: Any = None, target_sizes: Any = None) -> Any:
        return self.batch_get([key], [target_location])[0]

    def set(self, key: str, value: Any = None, target_location: Any = None, target_sizes: Any = None) -> bool:
        return self.batch_set([key], [value])

    def clear(self) -> None:
        """SGLang logs this. Doing nothing would have it log that the store is empty."""
        raise NotImplementedError("kvhost's store is not emptied from SGLang: run `kvhost purge`")

    def kvhost_cancel(self) -> None:
        """The plugin calls this at a flush, which would wait for the open calls."""
        self._client.cancel()

    def close(self) -> None:
        self._client.close()

    def _name_of_weights(self) -> str | None:
        name = self._weights.name()
        self._client.set_off(self._weights.off)
        return name

    def _lookup(self, pools: list[str], keys: list[str]) -> list[bool]:
        """Return each page's hit in each pool, page by page."""
        if (weights := self._name_of_weights()) is None:
            return [False] * len(keys) * len(pools)
        pages = zip(*(self._pools[pool].sought(weights, keys) for pool in pools), strict=True)
        tokens = len(keys) * self._pools[PoolName.KV].page_tokens
        return self._client.lookup([value for page in pages for value in page], tokens).result()

    def _load(self, pool: str, keys: list[str] | None, pages: list[list[Span]]) -> list[bool]:
        if not keys or (weights := self._name_of_weights()) is None:
            return [False] * len(keys or ())
        tokens = max(len(keys) * self._pools[PoolName.KV].page_tokens, self._prefetched if pool in _TRAILING else 0)
        loaded = self._client.load(self._pools[pool].values(weights, keys, pages), tokens).result()
        if pool == PoolName.KV:
            self._prefetched = self._prefetched + tokens if all(loaded) else 0
        return loaded

    def _store(self, pool: str, keys: list[str] | None, pages: list[list[Span]]) -> list[bool]:
        if not keys or (weights := self._name_of_weights()) is None:
            return [False] * len(keys or ())
        return self._client.store(self._pools[pool].values(weights, keys, pages)).result()
