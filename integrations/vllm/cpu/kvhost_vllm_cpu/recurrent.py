"""The one kernel that a short convolution, as in LFM2, lacks. vLLM fixes its name and the order of its arguments."""

from torch import Tensor


def causal_conv1d_update_cpu_vec(
    inputs: Tensor,
    states: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    activation: str | None,
    state_indices: Tensor,
    *padding: object,
) -> Tensor:
    """Decode one token for each request. A state is [channels, the last few inputs]."""
    from vllm.model_executor.layers.mamba.ops.cpu.causal_conv1d import causal_conv1d_update_torch

    batch = states[state_indices].contiguous()
    outputs: Tensor = causal_conv1d_update_torch(inputs.unsqueeze(-1), batch, weight, bias, activation)
    states[state_indices] = batch
    return outputs.squeeze(-1)


KERNELS = (causal_conv1d_update_cpu_vec,)
