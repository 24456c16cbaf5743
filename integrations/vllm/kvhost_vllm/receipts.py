"""What kvhost needs for a request's receipt, beyond the lookups and loads that it has seen."""

from typing import Any

from vllm.v1.kv_offload.base import ReqContext, get_offload_group_idx

from kvhost_client.child import Message
from kvhost_vllm.names import Names


class Receipts:
    def __init__(self, offloading_spec: Any, names: Names, chunk_tokens: int) -> None:
        # Only a group of full attention has every chunk in the store.
        groups = offloading_spec.config.groups
        self._group = min(groups, key=lambda group: group.sliding_window_size_in_chunks is not None).group_id
        self._names = names
        self._chunk_tokens = chunk_tokens

    def of(self, context: ReqContext, may_load: bool) -> Message:
        """Describe a request that has finished, with a key for each whole chunk of its prompt."""
        prompt = context.num_prompt_tokens or 0
        by_end = {
            end: key
            for key, end in context._offload_key_positions.items()
            if end % self._chunk_tokens == 0 and get_offload_group_idx(key) == self._group
        }
        ends = range(self._chunk_tokens, min(prompt, len(by_end) * self._chunk_tokens) + 1, self._chunk_tokens)
        keys = [by_end.get(end, b"") for end in ends]
        limit = (context.kv_transfer_params or {}).get("max_load_tokens")
        may_load = may_load and limit != 0 and (not keys or self._names.shares(keys[0], context))
        receipt = {"id": context.req_id, "output": (context.num_tokens or 0) - prompt, "no_load": not may_load}
        return {"keys": self._names.of(keys, context), "ends": list(ends), "receipt": receipt}
