"""The back end that SGLang calls, from threads that may block. The client ends each call by its deadline."""

from collections.abc import Sequence
from typing import Any

from sglang.srt.mem_cache.hicache_storage import HiCacheStorage, PoolHitPolicy, PoolName, PoolTransferResult

from kvhost_client.client import Client
from kvhost_client.settings import Settings
from kvhost_sglang import engine
from kvhost_sglang.metrics import Series
from kvhost_sglang.pools import Pool
from kvhost_sglang.release import RELEASE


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


class KVHostStorage(HiCacheStorage):
    def __init__(self, storage_config: Any, factory_arguments: Any = None) -> None:
        extra = storage_config.extra_config
        for name in extra.keys() & Settings.names():
            raise ValueError(f'{name}: kvhost\'s settings go one level down, as in "kvhost": {{"{name}": ...}}')
        settings = Settings.parse(extra.get("kvhost", {}), "kvhost")
        self._config = storage_config
        self._pools: dict[str, Pool] = {}
        self._client = Client(settings, engine.describe(storage_config), Series(storage_config), RELEASE.logger)

    def register_mem_pool_host(self, mem_pool_host: Any) -> None:
        self.register_mem_host_pool_v2(mem_pool_host, PoolName.KV)

    def register_mem_host_pool_v2(self, host_pool: Any, host_pool_name: str) -> None:
        try:
            self._pools[host_pool_name] = Pool(host_pool_name, host_pool, self._config)
        except ValueError:
            self.close()
            raise

    def batch_exists(self, keys: list[str], extra_info: Any = None) -> int:
        return _leading(self._client.lookup(self._pools[PoolName.KV].sought(keys)).result())

    def batch_exists_v2(self, keys: list[str], pool_transfers: Any = None, extra_info: Any = None) -> Any:
        transfers = pool_transfers or []
        pools = [self._pools[name] for name in (PoolName.KV, *(transfer.name for transfer in transfers))]
        pages = zip(*(pool.sought(keys) for pool in pools), strict=True)
        hits = self._client.lookup([value for page in pages for value in page]).result()
        kv_pages = _leading(hits[:: len(pools)])
        found = {PoolName.KV: kv_pages}
        restorable = set(range(1, kv_pages + 1))
        for number, transfer in enumerate(transfers, 1):
            lengths = _restorable(transfer, hits[number :: len(pools)][:kv_pages])
            found[transfer.name] = max(lengths, default=0)
            restorable &= lengths
        return PoolTransferResult(max(restorable, default=0), found, sorted(restorable))

    def batch_get_v1(self, keys: list[str], host_indices: Any, extra_info: Any = None) -> list[bool]:
        return self._load(self._pools[PoolName.KV], keys, host_indices)

    def batch_set_v1(self, keys: list[str], host_indices: Any, extra_info: Any = None) -> list[bool]:
        return self._store(self._pools[PoolName.KV], keys, host_indices)

    def batch_get_v2(self, transfers: list[Any], extra_info: Any = None) -> dict[str, list[bool]]:
        return {t.name: self._load(self._pools[t.name], t.keys, t.host_indices) for t in transfers}

    def batch_set_v2(self, transfers: list[Any], extra_info: Any = None) -> dict[str, list[bool]]:
        return {t.name: self._store(self._pools[t.name], t.keys, t.host_indices) for t in transfers}

    def _load(self, pool: Pool, keys: list[str] | None, host_indices: Any) -> list[bool]:
        if not keys:
            return []
        pages = pool.pages_to_fill(host_indices)
        loaded = self._client.load(pool.values(keys, pages)).result()
        pool.filled(host_indices, pages, loaded)
        return loaded

    def _store(self, pool: Pool, keys: list[str] | None, host_indices: Any) -> list[bool]:
        if not keys:
            return []
        pages = pool.pages_to_store(host_indices)
        return self._client.store(pool.values(keys, pages)).result()

    # Without "interface_v1", SGLang calls these with copies of the pages. What they store is the same.

    def batch_get(self, keys: list[str], target_locations: Any = None, target_sizes: Any = None) -> list[Any]:
        loaded = self._client.load(self._pools[PoolName.KV].values(keys, target_locations)).result()
        return [page if ok else None for page, ok in zip(target_locations, loaded, strict=True)]

    def batch_set(
        self, keys: list[str], values: Any = None, target_locations: Any = None, target_sizes: Any = None
    ) -> bool:
        return all(self._client.store(self._pools[PoolName.KV].values(keys, values)).result())

    def exists(self, key: str) -> bool:
        return self.batch_exists([key]) == 1

    def get(self, key: str, target_location: Any = None, target_sizes: Any = None) -> Any:
        return self.batch_get([key], [target_location])[0]

    def set(self, key: str, value: Any = None, target_location: Any = None, target_sizes: Any = None) -> bool:
        return self.batch_set([key], [value])

    def clear(self) -> None:
        """SGLang logs this. Doing nothing would have it log that the store is empty."""
        raise NotImplementedError("kvhost's store is not emptied from SGLang: run `kvhost purge`")

    def close(self) -> None:
        self._client.close()
