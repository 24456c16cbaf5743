"""Paged attention in PyTorch. vLLM fixes the kernels' names and the order of their arguments.

Both caches are shaped [blocks, KV heads, tokens in a block, head size].
"""

import torch
from torch import Tensor


def get_scheduler_metadata(*batch_shape: object) -> None:
    """The native kernel plans its threads here."""


def cpu_attn_reshape_and_cache(
    keys: Tensor, values: Tensor, key_cache: Tensor, value_cache: Tensor, slot_mapping: Tensor, *tuning: object
) -> None:
    if key_cache.dtype != keys.dtype:
        raise NotImplementedError("the CPU rig has no quantised KV")
    block_size = key_cache.shape[2]
    tokens = torch.where(slot_mapping >= 0)[0]
    slots = slot_mapping[tokens]
    for cache, states in ((key_cache, keys), (value_cache, values)):
        cache.transpose(1, 2).index_put_((slots // block_size, slots % block_size), states[tokens])


def cpu_attention_with_kv_cache(
    queries: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float,
    causal: bool,
    alibi_slopes: Tensor | None,
    sliding_window: int,
    block_table: Tensor,
    softcap: float,
    scheduler_metadata: None,
    sinks: Tensor | None,
    *quantisation: object,
) -> None:
    if not causal or softcap or alibi_slopes is not None or sinks is not None:
        raise NotImplementedError("the CPU rig has only plain causal attention")
    block_size = key_cache.shape[2]
    for row in range(len(query_start_loc) - 1):
        tokens = slice(int(query_start_loc[row]), int(query_start_loc[row + 1]))
        length = int(seq_lens[row])
        computed = length - (tokens.stop - tokens.start)
        reach = sliding_window if sliding_window > 0 else length

        # Blocks behind a sliding window are null, and may hold anything.
        positions = torch.arange(max(0, computed + 1 - reach), length)
        slots = (block_table[row, positions // block_size], positions % block_size)
        distance = torch.arange(computed, length).unsqueeze(1) - positions
        attended = torch.nn.functional.scaled_dot_product_attention(
            _heads_first(queries[tokens]),
            _heads_first(key_cache.transpose(1, 2)[slots]),
            _heads_first(value_cache.transpose(1, 2)[slots]),
            attn_mask=(distance >= 0) & (distance < reach),
            scale=scale,
            enable_gqa=True,
        )
        output[tokens] = attended[0].transpose(0, 1)


def _heads_first(states: Tensor) -> Tensor:
    """Turn [tokens, heads, size] into [1, heads, tokens, size], in float32, which every CPU is quick at."""
    return states.float().transpose(0, 1).unsqueeze(0)


KERNELS = (get_scheduler_metadata, cpu_attn_reshape_and_cache, cpu_attention_with_kv_cache)
