"""Small models and adapters with random weights. A server computes them in a moment."""

import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from server import MODEL
from transformers import AutoConfig, AutoModelForCausalLM

# What a server needs beside one of these models.
ARGUMENTS = ("--tokenizer", MODEL)
HIDDEN = 192
_SHAPE = {
    "vocab_size": 49152,
    "hidden_size": HIDDEN,
    "intermediate_size": 256,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "num_hidden_layers": 2,
    "max_position_embeddings": 4096,
    "tie_word_embeddings": True,
    # Larger than usual, so that an answer depends on all of its prompt.
    "initializer_range": 0.1,
}


def write(directory: Path, seed: int, model_type: str = "llama", **changes: Any) -> str:
    torch.manual_seed(seed)
    config = AutoConfig.for_model(model_type, **_SHAPE | changes)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(directory)
    return str(directory)


def write_adapter(directory: Path, seed: int) -> str:
    """Write a LoRA adapter that changes the first layer's keys and values."""
    torch.manual_seed(seed)
    rank, modules = 8, ["k_proj", "v_proj"]
    tensors = {
        f"base_model.model.model.layers.0.self_attn.{module}.lora_{half}.weight": torch.randn(shape) / 4
        for module in modules
        for half, shape in (("A", (rank, HIDDEN)), ("B", (HIDDEN, rank)))
    }
    directory.mkdir(exist_ok=True)
    save_file(tensors, directory / "adapter_model.safetensors")
    (directory / "adapter_config.json").write_text(
        json.dumps({"r": rank, "lora_alpha": rank, "target_modules": modules})
    )
    return str(directory)
