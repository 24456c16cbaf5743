# mypy: ignore-errors
"""Prefill and decode on two real servers, and kvhost beside another connector."""

import contextlib
import json
import os
import re
import subprocess
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import models
import pytest
import s3
import sibling
from faults import PATIENCE_SECONDS, wait_until
from harness import Json, disk, kvhost
from server import CHUNK_TOKENS, Server, prompt, transfer_config

from kvhost_vllm import handoff

ROUTER = "http://127.0.0.1:19100"
HITS = "vllm:external_prefix_cache_hits_total"
# In 16 bits, a hit's other order of sums would change a random model's words.
EXACT = (*models.ARGUMENTS, "--dtype=float32")


@contextlib.contextmanager
def split_router(prefiller: Server, decoder: Server) -> Iterator[None]:
    def is_ready() -> bool:
        with contextlib.suppress(OSError), urllib.request.urlopen(f"{ROUTER}/readiness"):
            return True
        return False

    command = [os.environ["ROUTER"], "--vllm-pd-disaggregation", "--disable-retries", "--log-level=error"]
    command += [f"--prefill=http://127.0.0.1:{prefiller.port}", f"--decode=http://127.0.0.1:{decoder.port}"]
    command += ["--host=127.0.0.1", "--port=19100", "--prometheus-host=127.0.0.1", "--prometheus-port=19101"]
    with subprocess.Popen([*command, "--worker-startup-check-interval=1"], env={"PATH": os.defpath}) as router:
        try:
            wait_until(is_ready, "the router")
            yield
        finally:
            router.kill()


def routed(model: str, tokens: list[int]) -> str:
    body = json.dumps({"model": model, "prompt": tokens, "max_tokens": 4, "temperature": 0}).encode()
    request = urllib.request.Request(f"{ROUTER}/v1/completions", body, {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as reply:
        return str(json.load(reply)["choices"][0]["text"])


def counted(server: Server, outcome: str) -> float:
    series = rf'^kvhost_handoffs_total{{.*outcome="{outcome}".*}} (\S+)$'
    return sum(map(float, re.findall(series, server._call("/metrics"), re.MULTILINE)))


def test_hand_offs_through_the_router(tmp_path: Path) -> None:
    model = models.write(tmp_path / "model", 0)
    prompts = [prompt(seed, 1 + seed % 3) + [7] * seed for seed in range(40)]
    with contextlib.ExitStack() as store:
        shared = store.enter_context(s3.running(tmp_path)) | {"lookup_timeout": "10s"}
        # A decoder that is asked at once finds nothing yet.
        late = {"name": "faulty", "options": {"delay": "100ms", "connector": shared}, "lookup_timeout": "10s"}
        with (
            Server(tmp_path, kvhost(late, scheduler=None), EXACT, model) as prefiller,
            Server(tmp_path, kvhost(shared, scheduler=None), EXACT, model) as decoder,
            split_router(prefiller, decoder),
            ThreadPoolExecutor(4) as clients,
        ):
            prefiller.wait_until_on()
            decoder.wait_until_on()
            unshared = {"kv_transfer_params": {"max_offload_tokens": 0}}
            cold = [decoder.complete(tokens, cache_salt="cold", **unshared).text for tokens in prompts]
            # This one is on the prefiller's GPU, and in no store.
            prefiller.complete(prompts[0], **unshared)

            assert list(clients.map(routed, [model] * 20, prompts[:20])) == cold[:20]
            assert decoder.metric(HITS) == sum((len(p) - 1) // CHUNK_TOKENS * CHUNK_TOKENS for p in prompts[:20])
            wait_until(lambda: counted(prefiller, "stored") == counted(decoder, "loaded") == 20, "the counts")

            store.close()
            assert list(clients.map(routed, [model] * 20, prompts[20:])) == cold[20:]
            wait_until(lambda: counted(prefiller, "lost") == 20, "the count of lost hand-offs")


def test_beside_another_connector(tmp_path: Path) -> None:
    """The model is hybrid, and its last prompt has more chunks than the CPU tier has rows."""
    window = {"sliding_window": CHUNK_TOKENS, "layer_types": ["full_attention", "sliding_attention"]}
    model, row_bytes = models.write(tmp_path / "model", 0, **window), CHUNK_TOKENS * models.HIDDEN * 4
    other = {"kv_connector": "Sibling", "kv_connector_module_path": "sibling", "kv_role": "kv_both"}
    ours = transfer_config(kvhost(disk(tmp_path / "kv"), cpu_bytes_to_use=8 * row_bytes))
    both = {"kv_connector": "MultiConnector", "kv_role": "kv_both"}
    both_config = json.dumps(both | {"kv_connector_extra_config": {"connectors": [other, ours]}})
    arguments = [*models.ARGUMENTS, "--kv-transfer-config", both_config]
    with Server(tmp_path, None, arguments, model) as server:
        server.wait_until_on()
        own_hit = server.store(prompt(0, 3))
        assert server.complete(prompt(0, 3)) == own_hit
        wait_until(lambda: server.metric("vllm:kvhost_loaded_bytes_total") == 4 * row_bytes, "kvhost's metrics")

        body = {"prompt": prompt(1), "max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
        params = json.loads(server.post("/v1/completions", body))["kv_transfer_params"]
        assert params == sibling.PARAMS | {"remote_prefill_cached_tokens": 0}

        server.forget()
        assert server.complete(prompt(0, 3), kv_transfer_params=sibling.PARAMS).cached_tokens == 0, "it is not ours"

        long = prompt(2, 10)
        for chunks in range(1, 11):
            server.complete(long[: chunks * CHUNK_TOKENS + 1])
            server.forget()
        assert server.complete(long).cached_tokens == 7 * CHUNK_TOKENS


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        (None, None),
        ({"do_remote_decode": True, "remote_host": None}, handoff.HandOff(prefills=True)),
        ({"remote_decoder": {"kv_request_id": "1"}}, handoff.HandOff(prefills=True)),
        (handoff.reply(5, 0.5, "[::1]:5600"), handoff.HandOff(decodes=True, seconds=0.5, peer="[::1]:5600")),
        (handoff.reply(0, 0.5, ""), None),
        ({"remote_prefiller": {"remote_host": "a", "remote_port": "1"}}, handoff.HandOff(decodes=True, peer="a:1")),
        (
            {
                "do_remote_prefill": True,
                "remote_prefill_seconds": float("nan"),
                "remote_host": "\ud800",
                "remote_port": 1,
            },
            handoff.HandOff(decodes=True),
        ),
    ],
)
def test_a_routers_params_are_read(params: Json, expected: handoff.HandOff) -> None:
    assert handoff.read(params) == expected
