# mypy: allow-subclassing-any
"""A connector to put beside kvhost under MultiConnector. Like NixlConnector, it answers a router."""

from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorBase_V1, SupportsHMA
from vllm.distributed.kv_transfer.kv_connector.v1.base import KVConnectorMetadata

PARAMS = {"do_remote_prefill": True, "remote_host": "sibling", "remote_port": 1}


class Nothing(KVConnectorMetadata):
    pass


class Sibling(KVConnectorBase_V1, SupportsHMA):
    def start_load_kv(self, *args: Any, **kwargs: Any) -> None:
        pass

    wait_for_layer_load = save_kv_layer = wait_for_save = update_state_after_alloc = start_load_kv

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int, bool]:
        return 0, False

    def build_connector_meta(self, scheduler_output: Any) -> KVConnectorMetadata:
        return Nothing()

    def request_finished(self, request: Any, block_ids: Any) -> tuple[bool, Any]:
        return False, dict(PARAMS) if (request.kv_transfer_params or {}).get("do_remote_decode") else None

    request_finished_all_groups = request_finished
