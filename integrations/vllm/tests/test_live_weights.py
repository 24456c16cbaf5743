"""In a real `vllm serve`, a chunk is shared only by engines whose weights have the same content."""

import dataclasses
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import models
from faults import wait_until
from harness import disk, kvhost
from server import PROCESSES, Server, prompt, transfer_config


def serve(directory: Path, model: str, *arguments: str, as_tier: bool = False) -> Server:
    tier = kvhost(disk(directory / "kv"), model={"revision": "prod"})
    environ = {"XDG_CACHE_HOME": str(directory), "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"}
    return Server(directory, tier, [*models.ARGUMENTS, *arguments], model, environ, as_tier=as_tier)


def test_new_weights_at_one_path_and_in_a_running_engine(tmp_path: Path) -> None:
    def reload(server: Server, seed: int) -> None:
        models.write(tmp_path / "model", seed)
        server.post("/collective_rpc", {"method": "reload_weights"})

    longer = prompt(2) + prompt(3)[:-1]
    with serve(tmp_path, models.write(tmp_path / "model", seed=1), as_tier=True) as first:
        first.wait_until_on()
        old_hit = first.store(prompt(0))

        with serve(tmp_path, models.write(tmp_path / "model", seed=2)) as second:
            second.wait_until_on()
            new_cold = second.complete(prompt(0))
            assert new_cold.cached_tokens == 0, "new weights at the same path hit the old ones' chunks"
            new_hit = second.complete(prompt(0))
            second.forget()
            assert second.complete(prompt(0)) == new_hit != old_hit
            longer_cold = second.complete(longer)

        # The old KV is in every cache, and nobody resets any.
        assert first.complete(prompt(0)) == old_hit
        reload(first, seed=2)
        assert first.complete(prompt(0)) == new_cold
        first.forget()
        assert first.complete(prompt(0)) == new_hit
        first.store(prompt(1))

        reload(first, seed=1)
        assert first.complete(prompt(0)) == old_hit, "the first weights did not get their chunks back"
        assert first.complete(prompt(1)).cached_tokens == 0, "the new weights' KV was stored as the old ones'"

        # vLLM cannot drop its old blocks while a request runs, and builds on them.
        first.complete(prompt(2))
        models.write(tmp_path / "model", seed=2)
        with first.running_request():
            first.post("/collective_rpc", {"method": "reload_weights"})
            assert first.complete(longer).cached_tokens == 256
            assert "running requests still hold KV of the old ones" in first.log.read_text()
        first.forget()
        assert first.complete(longer) == longer_cold


def test_an_adapter_is_known_by_its_files(tmp_path: Path) -> None:
    model, path = models.write(tmp_path / "model", seed=1), tmp_path / "adapter"
    lora = ["--enable-lora", "--lora-modules", f"tuned={path}"]

    models.write_adapter(path, seed=1)
    with serve(tmp_path, model, *lora) as server:
        server.wait_until_on()
        old_hit = server.store(prompt(0), model="tuned")
        assert server.complete(prompt(0), model="tuned") == old_hit
        assert server.complete(prompt(0)).cached_tokens == 0

        models.write_adapter(path, seed=2)
        server.post("/v1/load_lora_adapter", {"lora_name": "tuned", "lora_path": str(path), "load_inplace": True})
        server.post("/reset_prefix_cache")  # By itself, this leaves the CPU tier.
        new_cold = server.complete(prompt(0), model="tuned")
        assert new_cold.cached_tokens == 0, "an adapter that was loaded again hit its old chunks"
        server.complete(prompt(1), model="tuned")
        assert "does not cache the LoRA adapter" in server.log.read_text()
        server.reset()

    with serve(tmp_path, model, *lora, as_tier=True) as server:
        server.wait_until_on()
        assert server.complete(prompt(0), model="tuned") == new_cold, "other files under one name hit"
        assert server.complete(prompt(1), model="tuned").cached_tokens == 0
        new_hit = server.complete(prompt(0), model="tuned")
        server.forget()
        assert server.complete(prompt(0), model="tuned") == new_hit != old_hit


def train_in_process(directory: Path) -> list[int]:
    """Be a trainer that holds vLLM in its own process, with weights from a loader of its own. Return each hit."""
    from vllm import LLM, SamplingParams
    from vllm.model_executor.model_loader import DefaultModelLoader, register_model_loader

    @register_model_loader("trainers")
    class Loader(DefaultModelLoader):  # type: ignore[misc]
        def __init__(self, config: Any) -> None:
            super().__init__(dataclasses.replace(config, load_format="auto"))

    llm = LLM(
        str(directory / "model"),
        load_format="trainers",
        skip_tokenizer_init=True,
        enforce_eager=True,
        max_model_len=1024,
        kv_cache_memory_bytes=50_000_000,
        kv_transfer_config=transfer_config(kvhost(disk(directory / "kv"))),
    )
    tier = llm.llm_engine.engine_core.engine_core.scheduler.connector.tier
    model = llm.llm_engine.model_executor.driver_worker.get_model()

    def hit() -> int:
        sampling = SamplingParams(max_tokens=4, temperature=0, detokenize=False)
        (output,) = llm.generate({"prompt_token_ids": prompt(0)}, sampling, use_tqdm=False)
        wait_until(lambda: not (tier._keeper.wait() or tier._poll() or tier._jobs), "the stores")
        llm.reset_prefix_cache(reset_connector=True)
        return int(output.num_cached_tokens)

    hits = [hit(), hit()]
    model.model.layers[0].self_attn.qkv_proj.weight.data[200, 0] += 1
    llm.reset_prefix_cache()
    return [*hits, hit(), hit()]


def test_weights_from_no_files_and_a_trainer_that_writes_to_them(tmp_path: Path) -> None:
    def hits(seed: int) -> list[int]:
        models.write(tmp_path / "model", seed)
        with ProcessPoolExecutor(1, PROCESSES) as trainer:
            return trainer.submit(train_in_process, tmp_path).result()

    assert [hits(seed) for seed in (1, 2, 1)] == [[0, 256, 0, 256], [0, 256, 0, 256], [256] * 4]
