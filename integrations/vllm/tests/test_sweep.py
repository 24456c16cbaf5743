"""Changes settings of a real `vllm serve`: either the keys differ, or the KV of a probe agrees."""

from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from harness import Json, disk, kvhost
from server import CHUNK_TOKENS, Server, prompt

PROBE = prompt(0)
# SmolLM2's layers, and the values that a token has in each.
LAYERS, WIDTH = 30, 2 * 3 * 64
# The relative error of a layer's KV that counts as rounding. bfloat16 has eight bits, and errors add up by layer.
ROUNDING = 0.05
# None changes the keys, so one server can try them all. A start is most of a test's time.
NEUTRAL = "--max-num-batched-tokens=96 --kv-cache-memory-bytes=120000000 --seed=7 --distributed-executor-backend=mp"


@dataclass
class Baseline:
    # It holds the probe, and takes no more.
    tier: Json
    kv: torch.Tensor


def computed_kv(server: Server) -> torch.Tensor:
    """Compute the probe, without a look at the tier, and return its row of vLLM's CPU tier by layer."""
    assert server.complete(PROBE, kv_transfer_params={"kv_load_tiers": []}).cached_tokens == 0
    server.reset()
    (cpu_tier,) = server.cpu_tier()
    rows = torch.frombuffer(bytearray(cpu_tier.read_bytes()), dtype=torch.bfloat16)
    rows = rows.view(-1, LAYERS, CHUNK_TOKENS * WIDTH)
    (row,) = rows[rows[:, 0].any(dim=1)]
    return row.float()


def error(kv: torch.Tensor, baseline: Baseline) -> float:
    return float(((kv - baseline.kv).norm(dim=1) / baseline.kv.norm(dim=1)).max())


@pytest.fixture(scope="module")
def baseline(tmp_path_factory: pytest.TempPathFactory) -> Baseline:
    directory = tmp_path_factory.mktemp("sweep")
    with Server(directory, kvhost(disk(directory / "kv"))) as server:
        kv = computed_kv(server)
    return Baseline(kvhost(disk(directory / "kv") | {"role": "consumer"}), kv)


@pytest.mark.parametrize(
    ("settings", "shares"),
    [
        (NEUTRAL, True),
        ("--block-size=64", False),
        ('--hf-overrides={"rms_norm_eps":0.5}', False),
        ("--load-format=dummy", False),
    ],
)
def test_keys_differ_or_kv_agrees(tmp_path: Path, baseline: Baseline, settings: str, shares: bool) -> None:
    with Server(tmp_path, baseline.tier, settings.split()) as server:
        kv = computed_kv(server)
        hit = server.complete(PROBE).cached_tokens > 0
    print(f"{settings}: {'hit' if hit else 'miss'}, KV differs by {error(kv, baseline):.3g}")
    assert hit == shares
    # Each of the others shows that the comparison can fail.
    assert (error(kv, baseline) < ROUNDING) == shares
