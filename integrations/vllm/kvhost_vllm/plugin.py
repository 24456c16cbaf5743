"""The entry point that vLLM calls in each of its processes, whether or not it will use kvhost."""

from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory

from kvhost_vllm import media


def register() -> None:
    KVConnectorFactory.register_connector("KVHostConnector", "kvhost_vllm", "KVHostConnector")
    KVConnectorFactory.register_connector(
        "KVHostLMCacheConnector", "kvhost_lmcache.connector", "KVHostLMCacheConnector"
    )
    media.mark_client_ids()
