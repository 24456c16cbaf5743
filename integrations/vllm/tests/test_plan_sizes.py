"""`kvhost plan --model` sizes a token's KV as vLLM's own configuration and specs do."""

import json
import subprocess
from pathlib import Path

import pytest
from harness import write_model
from vllm.config import ModelConfig, ParallelConfig
from vllm.utils.torch_utils import kv_cache_dtype_str_to_dtype, resolve_kv_cache_dtype_string
from vllm.v1.kv_cache_interface import DS_MLA_STATE_CONTENT_BYTES, AttentionSpec

from kvhost_client.settings import BUNDLED

FP8_KV = {"quant_method": "modelopt", "kv_cache_scheme": {"dynamic": False, "num_bits": 8, "type": "float"}}
HEADS = {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 64, "hidden_size": 512}


def planned_bytes(model: Path, *flags: str) -> int:
    program = BUNDLED
    command = [str(program), "plan", "-", "--json", "--sizes", "1M", "--model", str(model), *flags]
    trace = '{"timestamp": 0, "input_length": 100, "output_length": 1, "hash_ids": [1]}'
    report = json.loads(subprocess.run(command, input=trace, text=True, stdout=subprocess.PIPE, check=True).stdout)
    return sum(group["bytes_per_token"] for group in report["model"]["groups"])


@pytest.mark.parametrize(
    ("gpus", "kv_dtype", "quantization"), [(1, "auto", None), (8, "auto", None), (2, "fp8", None), (4, "auto", FP8_KV)]
)
def test_attention(tmp_path: Path, gpus: int, kv_dtype: str, quantization: object) -> None:
    config = ModelConfig(model=str(write_model(tmp_path, **HEADS, torch_dtype="float32")), skip_tokenizer_init=True)
    if quantization:
        # Added afterwards, since vLLM's build for CPUs refuses such weights.
        config.hf_config.quantization_config = quantization
        write_model(tmp_path, **HEADS, quantization_config=quantization)
    parallel = ParallelConfig(tensor_parallel_size=gpus)
    spec = AttentionSpec(
        block_size=1,
        num_kv_heads=config.get_num_kv_heads(parallel),
        head_size=config.get_head_size(),
        dtype=kv_cache_dtype_str_to_dtype(resolve_kv_cache_dtype_string(kv_dtype, config), config),
    )
    planned = planned_bytes(tmp_path, "--tensor-parallel-size", str(gpus), "--kv-cache-dtype", kv_dtype)
    assert planned == spec.page_size_bytes * config.get_num_layers(parallel) * gpus


@pytest.mark.parametrize("layout", DS_MLA_STATE_CONTENT_BYTES)
def test_packed_latents(tmp_path: Path, layout: str) -> None:
    model = write_model(tmp_path, num_hidden_layers=1, kv_lora_rank=512, qk_rope_head_dim=64)
    assert planned_bytes(model, "--kv-cache-dtype", layout) == DS_MLA_STATE_CONTENT_BYTES[layout]
