# mypy: ignore-errors
"""The measure of vLLM's speed, under its own loop with the batch queue, on a virtual clock."""

import contextlib
from collections import deque
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock

import pytest
import workloads
from harness import Engine, Shape, disk, finished_step, kvhost
from vllm.v1.engine.core import EngineCore

from kvhost_vllm import steps

TOKENS_PER_SECOND = 20_000
STEP_SECONDS = 0.005


class GPU:
    """It runs steps one after another. `execute_model` returns once a share of its step is done."""

    def __init__(self, scheduler: Any, blocking: float) -> None:
        self.now = self._free = 1000.0
        self._scheduler, self._blocking = scheduler, blocking

    def execute_model(self, plan: Any, non_block: bool) -> Any:
        tokens = plan.total_num_scheduled_tokens
        seconds = STEP_SECONDS + tokens / TOKENS_PER_SECOND if tokens else 0
        start = max(self.now, self._free)
        self._free = end = start + seconds
        if self._blocking:
            self.now = start + self._blocking * seconds
        output = finished_step(self._scheduler, plan)

        def result() -> Any:
            self.now = max(self.now, end)
            return output

        self._future = SimpleNamespace(result=result)
        return self._future

    def sample_tokens(self, grammar: Any, non_block: bool) -> Any:
        return self._future


@pytest.mark.parametrize("blocking", [0, 0.5, 0.95])
def test_async_scheduling_is_measured(
    model: Path, tmp_path: Path, monkeypatch: pytest.MonkeyPatch, blocking: float
) -> None:
    def schedule_ahead(config: Any) -> None:
        config.scheduler_config.async_scheduling = True

    entry = kvhost(disk(tmp_path))
    with Engine(model, [entry], Shape(gpu_blocks=1024), schedule_ahead) as engine:
        gpu = GPU(engine.scheduler, blocking)
        monkeypatch.setattr(steps, "time", SimpleNamespace(monotonic=lambda: gpu.now))
        core = Mock(scheduler=engine.scheduler, model_executor=gpu, batch_queue=deque(), batch_queue_size=2)
        core.configure_mock(deferred_step=None, is_mm_encoder_only=False, is_pooling_model=False, num_executed_steps=0)
        core._should_throttle_prefills.return_value = core._wait_for_new_request.return_value = False
        core.log_error_detail = lambda plan: contextlib.nullcontext()
        core._wait_for_output = lambda future: future.result()
        send = engine.tier._keeper.send = Mock(wraps=engine.tier._keeper.send)

        # One step alone, two steps, and a run that is reported in parts.
        prompts = [
            workloads.documents(1, chunks, first)[0] for chunks, first in [(8, 0), (24, 1), (8, 10), (240, 1), (4, 200)]
        ]
        for prompt in prompts:
            gpu.now += 60
            engine.add(prompt)
            while engine.scheduler.has_requests() or core.batch_queue:
                EngineCore.step_with_batch_queue(core)

    measured = [message for call in send.call_args_list if (message := call.args[0]).get("prefills")]
    tokens = [sum(end - start for start, end in step["prefills"]) for step in measured]
    assert sum(tokens) == sum(map(len, prompts))
    for count, step in zip(tokens, measured, strict=True):
        assert count / step["seconds"] == pytest.approx(TOKENS_PER_SECOND, rel=0.2)
