"""Writes a GGUF model with random weights for each way in which llama.cpp caches."""

import sys
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import gguf
import numpy as np

from convert import finish

WIDTH, HEADS, KV_HEADS, HIDDEN, LAYERS = 128, 4, 2, 256, 6
HEAD = WIDTH // HEADS
CONVOLUTION = 4
Vocabulary = dict[str, gguf.TokenType]
# A token is a byte.
BYTES: Vocabulary = {f"<0x{byte:02X}>": gguf.TokenType.BYTE for byte in range(256)}
BYTES |= dict.fromkeys(["<s>", "</s>"], gguf.TokenType.CONTROL)


class Model:
    def __init__(
        self,
        path: Path,
        architecture: str,
        seed: int,
        context: int = 4096,
        head: int = HEAD,
        tokens: Vocabulary = BYTES,
    ) -> None:
        self.random = np.random.default_rng(seed)
        self.writer = w = gguf.GGUFWriter(path, architecture)
        w.add_name("tiny")
        w.add_context_length(context)
        w.add_embedding_length(WIDTH)
        w.add_feed_forward_length(HIDDEN)
        w.add_block_count(LAYERS)
        w.add_head_count(WIDTH // head)
        w.add_head_count_kv(KV_HEADS * HEAD // head)
        w.add_layer_norm_rms_eps(1e-5)
        w.add_tokenizer_model("llama")
        w.add_token_list(list(tokens))
        w.add_token_types(list(tokens.values()))
        w.add_bos_token_id(256)
        w.add_eos_token_id(257)
        w.add_chat_template("{% for m in messages %}{{ m.content }}{% endfor %}")
        self.matrix("token_embd", WIDTH, len(tokens))
        self.matrix("output", WIDTH, len(tokens))
        self.norms("", WIDTH, "output_norm")

    def noise(self, name: str, mean: float, deviation: float, *shape: int) -> None:
        self.writer.add_tensor(name, self.random.normal(mean, deviation, shape).astype(np.float32))

    def matrix(self, name: str, inputs: int, outputs: int) -> None:
        self.noise(name + ".weight", 0, inputs**-0.5, outputs, inputs)

    def norms(self, block: str, size: int, *names: str) -> None:
        for name in names:
            self.noise(block + name + ".weight", 1, 0, size)

    def blocks(self) -> list[str]:
        blocks = [f"blk.{layer}." for layer in range(LAYERS)]
        for block in blocks:
            self.norms(block, WIDTH, "attn_norm")
        return blocks

    def attention(self, block: str, queries: int = WIDTH) -> None:
        self.matrix(block + "attn_q", WIDTH, queries)
        self.matrix(block + "attn_k", WIDTH, KV_HEADS * HEAD)
        self.matrix(block + "attn_v", WIDTH, KV_HEADS * HEAD)
        self.matrix(block + "attn_output", WIDTH, WIDTH)

    def feed_forward(self, block: str, *norms: str) -> None:
        self.norms(block, WIDTH, *norms)
        self.matrix(block + "ffn_gate", WIDTH, HIDDEN)
        self.matrix(block + "ffn_up", WIDTH, HIDDEN)
        self.matrix(block + "ffn_down", HIDDEN, WIDTH)

    def state_space(self, inner: int, state: int, rank: int) -> None:
        self.writer.add_ssm_conv_kernel(CONVOLUTION)
        self.writer.add_ssm_inner_size(inner)
        self.writer.add_ssm_state_size(state)
        self.writer.add_ssm_time_step_rank(rank)


def llama(m: Model) -> None:
    for block in m.blocks():
        m.attention(block)
        m.feed_forward(block, "ffn_norm")


def gemma3(m: Model) -> None:
    """Five layers with a window, which is no whole number of blocks, and one without."""
    m.writer.add_sliding_window(100)
    for block in m.blocks():
        m.attention(block)
        m.norms(block, HEAD, "attn_q_norm", "attn_k_norm")
        m.feed_forward(block, "post_attention_norm", "ffn_norm", "post_ffw_norm")


def phi3(m: Model, short: float, long: float) -> None:
    """LongRoPE, with each set of factors rising from 1 to the given value."""
    m.writer.add_rope_scaling_orig_ctx_len(4096)
    for name, last in {"short": short, "long": long}.items():
        m.writer.add_tensor(f"rope_factors_{name}.weight", np.linspace(1, last, HEAD // 2, dtype=np.float32))
    for block in m.blocks():
        m.norms(block, WIDTH, "ffn_norm")
        m.matrix(block + "attn_qkv", WIDTH, WIDTH + 2 * KV_HEADS * HEAD)
        m.matrix(block + "attn_output", WIDTH, WIDTH)
        m.matrix(block + "ffn_up", WIDTH, 2 * HIDDEN)
        m.matrix(block + "ffn_down", HIDDEN, WIDTH)


def mamba(m: Model) -> None:
    inner, state, rank = 2 * WIDTH, 16, 8
    m.state_space(inner, state, rank)
    for block in m.blocks():
        m.matrix(block + "ssm_in", WIDTH, 2 * inner)
        m.noise(block + "ssm_conv1d.weight", 0, 0.5, inner, CONVOLUTION)
        m.noise(block + "ssm_conv1d.bias", 0, 0.1, inner)
        m.matrix(block + "ssm_x", inner, rank + 2 * state)
        m.matrix(block + "ssm_dt", rank, inner)
        m.noise(block + "ssm_dt.bias", -2, 0.1, inner)
        m.noise(block + "ssm_a", -0.1, 0.01, inner, state)
        m.noise(block + "ssm_d", 1, 0, inner)
        m.matrix(block + "ssm_out", inner, WIDTH)


def qwen35(m: Model) -> None:
    """Two recurrent layers to each of full attention, whose positions have several axes."""
    interval, key_heads = 3, 2
    mixed = WIDTH + 2 * key_heads * HEAD
    m.state_space(WIDTH, HEAD, HEADS)
    m.writer.add_ssm_group_count(key_heads)
    m.writer.add_full_attention_interval(interval)
    m.writer.add_rope_dimension_count(HEAD)
    m.writer.add_rope_dimension_sections([HEAD // 4, HEAD // 8, HEAD // 8, 0])
    for layer, block in enumerate(m.blocks(), start=1):
        m.feed_forward(block, "post_attention_norm")
        if layer % interval == 0:
            m.attention(block, queries=2 * WIDTH)
            m.norms(block, HEAD, "attn_q_norm", "attn_k_norm")
            continue
        m.matrix(block + "attn_qkv", WIDTH, mixed)
        m.matrix(block + "attn_gate", WIDTH, WIDTH)
        m.noise(block + "ssm_conv1d.weight", 0, 0.5, mixed, CONVOLUTION)
        m.noise(block + "ssm_dt.bias", -2, 0.1, HEADS)
        m.noise(block + "ssm_a", -0.1, 0.01, HEADS)
        m.matrix(block + "ssm_alpha", WIDTH, HEADS)
        m.matrix(block + "ssm_beta", WIDTH, HEADS)
        m.norms(block, HEAD, "ssm_norm")
        m.matrix(block + "ssm_out", WIDTH, WIDTH)


# The replies of the scripted model, each after the last byte of a prompt: gpt-oss's, and Qwen3.5's.
CALL = "<function=weather><parameter=days>3</parameter></function>"
# A token can occur only once in a script, so the first channel's header is one token.
ANALYSIS = "<|channel|>analysis<|message|>"
SCRIPTS = [
    ["<0x74>", ANALYSIS, "Well", "<|end|>", "<|start|>", "<|channel|>", "final", "<|message|>", "Hello", "<|return|>"],
    ["<0x0A>", "Hmm", "</think>", "<tool_call>", CALL, "</tool_call>", "<|im_end|>"],
]


def write_scripted(path: Path) -> None:
    """A model with the markers of real ones, in which each token decides the next."""
    control = "<|start|> <|end|> <|message|> <|channel|> <|return|> <|call|> <|im_start|> <|im_end|> <tool_call>"
    user_defined = "<think> </think> </tool_call> <tool_response> </tool_response> <table>"
    tokens = BYTES | dict.fromkeys(control.split(), gguf.TokenType.CONTROL)
    tokens |= dict.fromkeys(user_defined.split(), gguf.TokenType.USER_DEFINED)
    tokens |= dict.fromkeys(["final", "Hello", "Hmm", "Well", ANALYSIS, CALL], gguf.TokenType.NORMAL)
    model = Model(path, "llama", seed=0, tokens=tokens)
    llama(model)
    model.writer.add_add_space_prefix(False)
    weights = {name: info.tensor for name, info in model.writer.tensors[0].items() if info.tensor is not None}
    # No layer adds anything, so the logits compare each row of the output with the last token's embedding.
    for name, tensor in weights.items():
        if name.endswith(("output.weight", "ffn_down.weight")):
            tensor[:] = 0
    ids = list(tokens)
    for script in SCRIPTS:
        for token, following in pairwise(script):
            weights["output.weight"][ids.index(following)] = 10 * weights["token_embd.weight"][ids.index(token)]
    finish(model.writer)


MODELS: dict[str, Callable[[Model], None]] = {
    "dense": llama,
    "dense-retrained": llama,
    "window": gemma3,
    "recurrent": mamba,
    "hybrid": qwen35,
}

# These have the same weights. The last two have one set of factors twice, and so show what each set gives.
LONG_ROPE_MODELS = {"longrope": (2, 32), "longrope-short": (2, 2), "longrope-long": (32, 32)}


def main(directory: Path) -> None:
    for seed, (name, architecture) in enumerate(MODELS.items()):
        model = Model(directory / f"{name}.gguf", architecture.__name__, seed)
        architecture(model)
        finish(model.writer)

    write_scripted(directory / "scripted.gguf")

    # llama.cpp rotates quantized KV only in heads of a multiple of 64.
    model = Model(directory / "wide-heads.gguf", "llama", seed=0, head=64)
    llama(model)
    finish(model.writer)

    for name, (short, long) in LONG_ROPE_MODELS.items():
        model = Model(directory / f"{name}.gguf", "phi3", seed=0, context=8192)
        phi3(model, short, long)
        finish(model.writer)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
