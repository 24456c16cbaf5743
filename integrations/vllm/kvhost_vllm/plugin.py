"""The entry point that vLLM calls in each of its processes, whether or not it will use kvhost."""

from collections.abc import Callable
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

from kvhost_vllm import hooks, media


def register() -> None:
    KVConnectorFactory.register_connector("KVHostConnector", "kvhost_vllm", "KVHostConnector")
    KVConnectorFactory.register_connector(
        "KVHostLMCacheConnector", "kvhost_lmcache.connector", "KVHostLMCacheConnector"
    )
    media.mark_client_ids()
    hooks.wrap(KVConnectorFactory, "create_connector", _guard_the_bare_tier)


def _guard_the_bare_tier(create: Callable[..., Any], config: Any, role: Any, kv_cache_config: Any) -> Any:
    """KVHostTier alone runs only in the scheduler, long after the workers have made the CPU tier."""
    if "KVHostTier" in repr(getattr(config.kv_transfer_config, "kv_connector_extra_config", None)):
        from kvhost_vllm import rows

        rows.prepare(config, role, kv_cache_config)
    return create(config, role, kv_cache_config)
