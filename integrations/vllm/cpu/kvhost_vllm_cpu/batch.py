"""The model runner's bookkeeping kernels in PyTorch. vLLM fixes their names and the order of their arguments.

A batch has one row for each scheduled request. `idx_mapping[row]` is that request's index in the
runner's tables, and its tokens are `query_start_loc[row]` up to `query_start_loc[row + 1]`.
"""

import torch
from torch import Tensor


def init_cpu_memory_env(numa_nodes: list[int]) -> None:
    """The native kernel binds memory to NUMA nodes here."""


def gather_block_table_cpu(
    block_table: Tensor, gathered: Tensor, idx_mapping: Tensor, num_blocks: Tensor, num_rows: int
) -> None:
    gathered[:num_rows] = 0
    gathered[: len(idx_mapping)] = block_table[idx_mapping]


def compute_slot_mapping_cpu(
    block_table: Tensor,
    slot_mapping: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    positions: Tensor,
    block_size: int,
    enabled: bool,
    no_slot: int,
) -> None:
    slot_mapping[:] = no_slot
    if not enabled:
        return
    requests, _ = _tokens(idx_mapping, query_start_loc)
    positions = positions[: len(requests)]
    slots = block_table[requests, positions // block_size].long() * block_size + positions % block_size
    slot_mapping[: len(requests)] = torch.where(requests >= 0, slots, no_slot)


def prepare_prefill_inputs_cpu(
    input_ids: Tensor,
    next_prefill_tokens: Tensor,
    idx_mapping: Tensor,
    query_start_loc: Tensor,
    all_token_ids: Tensor,
    prefill_len: Tensor,
    num_computed_tokens: Tensor,
) -> None:
    """Only a draft model reads next_prefill_tokens, so they are left alone."""
    requests, offsets = _tokens(idx_mapping, query_start_loc)
    positions = num_computed_tokens[requests] + offsets
    in_prefill = torch.where(positions < prefill_len[requests])[0]
    input_ids[in_prefill] = all_token_ids[requests[in_prefill], positions[in_prefill]].to(input_ids.dtype)


def prepare_pos_seq_lens_cpu(
    idx_mapping: Tensor, query_start_loc: Tensor, num_computed_tokens: Tensor, positions: Tensor, seq_lens: Tensor
) -> None:
    requests, offsets = _tokens(idx_mapping, query_start_loc)
    positions[: len(requests)] = num_computed_tokens[requests] + offsets
    rows = len(idx_mapping)
    seq_lens[:rows] = num_computed_tokens[idx_mapping] + query_start_loc[: rows + 1].diff()
    seq_lens[rows:] = 0


def combine_sampled_and_draft_tokens_cpu(
    input_ids: Tensor,
    idx_mapping: Tensor,
    last_sampled_tokens: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    prefill_len: Tensor,
    draft_tokens: Tensor,
    cu_num_logits: Tensor,
    num_logits: int,
    num_new_sampled_tokens: int,
) -> Tensor:
    """Feed each decoding request its last sample, and return the tokens whose logits are wanted."""
    rows = len(idx_mapping)
    if num_logits != rows or num_new_sampled_tokens != 1:
        raise NotImplementedError("the CPU rig has no speculative decoding")
    last_tokens: Tensor = query_start_loc[1 : rows + 1].long() - 1
    decoding = seq_lens[:rows] > prefill_len[idx_mapping]
    input_ids[last_tokens[decoding]] = last_sampled_tokens.flatten()[idx_mapping[decoding]].to(input_ids.dtype)
    return last_tokens


def gumbel_sample_cpu(
    logits: Tensor,
    idx_mapping: Tensor,
    temperatures: Tensor,
    seeds: Tensor,
    positions: Tensor,
    apply_temperature: bool,
    *drafting_and_precision: bool,
) -> Tensor:
    samples: Tensor = logits.argmax(dim=1)
    for row in torch.where(temperatures[idx_mapping] > 0)[0]:
        request = idx_mapping[row]
        scores = logits[row].float()
        if apply_temperature:
            scores = scores / temperatures[request]
        generator = torch.Generator().manual_seed(int(seeds[request]) ^ int(positions[row]))
        samples[row] = torch.multinomial(scores.softmax(dim=0), 1, generator=generator)[0]
    return samples


def apply_logit_bias_cpu(
    logits: Tensor,
    idx_mapping: Tensor,
    positions: Tensor,
    num_allowed: Tensor,
    allowed: Tensor,
    num_biased: Tensor,
    biased: Tensor,
    biases: Tensor,
    min_lens: Tensor,
    num_stops: Tensor,
    restore_when_all_masked: Tensor,
    stops: Tensor,
    restores: bool,
) -> None:
    """Keep a request from stopping before its min_tokens, which routers set."""
    for row, request in enumerate(idx_mapping.tolist()):
        if num_allowed[request] or num_biased[request] or restores:
            raise NotImplementedError("the CPU rig has no logit bias")
        if positions[row] + 1 < min_lens[request]:
            logits[row, stops[request, : num_stops[request]].long()] = -torch.inf


def post_update_cpu(
    idx_mapping: Tensor,
    num_computed_tokens: Tensor,
    last_sampled_tokens: Tensor,
    output_bin_counts: Tensor | None,
    sampled_tokens: Tensor,
    num_sampled: Tensor,
    num_rejected: Tensor,
    query_start_loc: Tensor | None,
    all_token_ids: Tensor,
    total_len: Tensor,
) -> None:
    """Record a step. With no drafts, a request samples one token or none, and rejects none."""
    for row, request in enumerate(idx_mapping.tolist()):
        if request < 0:
            continue
        if query_start_loc is not None:
            num_computed_tokens[request] += query_start_loc[row + 1] - query_start_loc[row]
        if num_sampled[row] == 0:
            continue
        token = int(sampled_tokens[row, 0])
        last_sampled_tokens[request] = token
        all_token_ids[request, total_len[request]] = token
        total_len[request] += 1
        if output_bin_counts is not None:
            output_bin_counts[request, token] += 1


def _tokens(idx_mapping: Tensor, query_start_loc: Tensor) -> tuple[Tensor, Tensor]:
    """Return, for each token of the batch, its request and its offset among that request's tokens."""
    starts = query_start_loc[: len(idx_mapping) + 1].long()
    rows = torch.repeat_interleave(starts.diff())
    return idx_mapping[rows], torch.arange(len(rows)) - starts[rows]


KERNELS = (
    init_cpu_memory_env,
    gather_block_table_cpu,
    compute_slot_mapping_cpu,
    prepare_prefill_inputs_cpu,
    prepare_pos_seq_lens_cpu,
    combine_sampled_and_draft_tokens_cpu,
    gumbel_sample_cpu,
    apply_logit_bias_cpu,
    post_update_cpu,
)
