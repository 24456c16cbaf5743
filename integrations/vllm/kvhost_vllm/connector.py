"""The connector that users name: vLLM's own OffloadingConnector, with kvhost as its secondary tier."""

import copy
from typing import Any

from vllm.config import VllmConfig
from vllm.distributed.kv_transfer.kv_connector.v1 import KVConnectorRole
from vllm.distributed.kv_transfer.kv_connector.v1.offloading_connector import OffloadingConnector
from vllm.v1.kv_cache_interface import KVCacheConfig
from vllm.v1.request import Request

from kvhost_client.child import Message
from kvhost_client.settings import Settings
from kvhost_vllm import rows, sizes
from kvhost_vllm.release import RELEASE
from kvhost_vllm.tier import KVHostTier

# These keys of kv_connector_extra_config are for vLLM's CPU tier. The others are for the tier's entry.
_OFFLOADING_KEYS = (
    "cpu_bytes_to_use",
    "block_size",
    "blocks_per_chunk",
    "eviction_policy",
    "offload_prompt_only",
    "canonical_layout",
    "self_describing_kv_events",
    "sync_load_budget_bytes",
)
_ENTRY_KEYS = ("enable_kv_events", "locality", "access_mode", "backpressure")


class KVHostConnector(OffloadingConnector):
    def __init__(self, vllm_config: VllmConfig, role: KVConnectorRole, kv_cache_config: KVCacheConfig) -> None:
        vllm_config = _as_offloading(vllm_config)
        choices = sizes.choose(vllm_config, kv_cache_config)
        rows.prepare(vllm_config, role, kv_cache_config)
        super().__init__(vllm_config, role, kv_cache_config)
        if role == KVConnectorRole.SCHEDULER:
            self.tier.hands_off = not self.tier.has_siblings
            self.tier.is_told_of_turns = True
            RELEASE.logger.info("kvhost uses %s, and the connector %s", choices, self.tier.connector)

    @property
    def tier(self) -> KVHostTier:
        """Only the scheduler has it."""
        tier: KVHostTier = self.scheduler.manager.secondary_tiers[0]
        return tier

    def get_num_new_matched_tokens(self, request: Request, num_computed_tokens: int) -> tuple[int | None, bool]:
        matched: tuple[int | None, bool] = super().get_num_new_matched_tokens(request, num_computed_tokens)
        if matched[0] is None and self.tier.take_turn(request.request_id):
            # vLLM would not collect the chunks that have come until its next step.
            self.scheduler.manager._process_finished_jobs()
            matched = super().get_num_new_matched_tokens(request, num_computed_tokens)
        # A request must not run before vLLM's own copies for it have ended.
        may_run = matched[0] is None and not self.scheduler._req_status[request.request_id].transfer_jobs
        return (0, False) if may_run and self.tier.has_followed_long_enough(request.request_id) else matched

    def request_finished(self, request: Request, block_ids: Any) -> tuple[bool, Message | None]:
        holds_blocks, _ = super().request_finished(request, block_ids)
        return holds_blocks, self.tier.hand_off_reply(request.request_id) if request.num_output_tokens else None

    request_finished_all_groups = request_finished

    @classmethod
    def build_prom_metrics(cls, vllm_config: VllmConfig, *args: Any, **kwargs: Any) -> Any:
        return super().build_prom_metrics(_as_offloading(vllm_config), *args, **kwargs)


def _as_offloading(config: VllmConfig) -> VllmConfig:
    """Return a copy whose kv_connector_extra_config is one for OffloadingConnector."""
    entry: Message = dict(config.kv_transfer_config.kv_connector_extra_config)
    Settings.parse(entry, "kv_connector_extra_config", (*_ENTRY_KEYS, *_OFFLOADING_KEYS))
    offloading = {key: entry.pop(key) for key in _OFFLOADING_KEYS if key in entry}
    offloading["spec_name"] = "TieringOffloadingSpec"
    offloading["secondary_tiers"] = [{"type": "KVHostTier", "module_path": "kvhost_vllm"} | entry]

    config = copy.copy(config)
    config.kv_transfer_config = copy.copy(config.kv_transfer_config)
    config.kv_transfer_config.kv_connector_extra_config = offloading
    return config
