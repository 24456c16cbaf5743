"""Knows which weights an engine holds, from its start and through every update.

At the start they are a commit on the Hub, which the engine's identity has, or files, whose digest comes later. If
neither tells, the workers take a fingerprint of their tensors.

vLLM announces no update, but each passes through EngineCore.collective_rpc. So any call there that is not known to be
harmless makes the weights unknown, until a fingerprint before the next step says what they are. If they have changed,
vLLM's own caches hold KV of the old ones, and whatever is computed on top of that suits neither. They stay unknown
until those caches have been emptied, which is done here as soon as no request is running.
"""

import os
from collections.abc import Callable
from typing import Any

from vllm.config import VllmConfig
from vllm.v1.engine.core import EngineCore

from kvhost_client import digests
from kvhost_vllm import fingerprint, hooks, weights
from kvhost_vllm.release import RELEASE

HARMLESS_CALLS = {
    "check_health",
    "checkpoint_prepare",
    "checkpoint_restore",
    "compute_weight_checksums",
    "get_encoder_timing_stats",
    "get_model_inspection",
    "has_incomplete_weight_update",
    "init_weight_transfer_engine",
    "release_late_interaction_query_cache",
    "save_sharded_state",
    "save_tensorized_model",
    "shutdown_weight_transfer_engine",
    "synchronize_device",
}


class LiveWeights:
    def __init__(self, config: VllmConfig, core: EngineCore | None, reset_connector: bool) -> None:
        self._core = core
        self._reset_connector = reset_connector
        # What stands for the weights in a key, or None while that is being found out.
        self._digest: str | None = None
        # Those whose digests are awaited.
        self._files: list[digests.Files] | None = None
        # The latest fingerprint, and what stood for the first, so that the same weights get their chunks back.
        self._fingerprint: str | None = None
        self._first: dict[str, str] = {}
        self._touched = False
        self._needs_fingerprint = False
        self._needs_reset = False
        self._watches_steps = False

        if core is not None:
            hooks.wrap(core, "collective_rpc", self._on_call)
            hooks.wrap(core, "sleep", self._on_sleep)
            hooks.wrap(core, "add_request", self._on_request)
        try:
            self._files = _files_of(config, core)
        except OSError as error:
            self._do_without_files(error)
        # With no process between them, a trainer writes to the tensors itself, and then resets the prefix cache.
        if core is not None and type(core) is EngineCore:
            self._fingerprint = fingerprint.of_workers(core.model_executor)
            hooks.wrap(core, "reset_prefix_cache", self._on_reset)

    def digest(self) -> str | None:
        """Return what a key must have of the weights, which is "" for a commit on the Hub, or None if unknown."""
        if self._files is not None and not self._needs_fingerprint:
            self._await_files(self._files)
        return None if self._needs_fingerprint or self._needs_reset else self._digest

    def are_newer_than_caches(self) -> bool:
        return self._needs_reset

    def why_unknown(self) -> str:
        if self.digest() is not None:
            return ""
        if self._needs_reset:
            return "the weights have changed, and running requests still hold KV of the old ones"
        if self._needs_fingerprint:
            return "the weights may have changed" if self._touched else "the weights come from no known files"
        return "the weights' files are being hashed" if self._files else "the workers' tensors cannot be read"

    def _await_files(self, models: list[digests.Files]) -> None:
        if all(files.digest.done() for files in models):
            self._files = None
            try:
                self._digest = " ".join(files.digest.result() for files in models).strip()
            except OSError as error:
                self._do_without_files(error)

    def _do_without_files(self, why: OSError) -> None:
        RELEASE.logger.info("kvhost takes a fingerprint of the weights in memory, because %s", why)
        self._needs_fingerprint = True

    def _on_call(self, call: Callable[..., Any], method: object, *args: Any, **kwargs: Any) -> Any:
        if not (isinstance(method, str) and method in HARMLESS_CALLS):
            self._touch()
        return call(method, *args, **kwargs)

    def _on_sleep(self, sleep: Callable[..., Any], level: int = 1, *args: Any, **kwargs: Any) -> Any:
        if level >= 2:  # It discards the weights.
            self._touch()
        return sleep(level, *args, **kwargs)

    def _on_reset(self, reset: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        self._touch()
        return reset(*args, **kwargs)

    def _on_request(self, add_request: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        # The scheduler was still being built when this object was.
        if not self._watches_steps:
            assert self._core is not None
            hooks.wrap(self._core.scheduler, "schedule", self._on_step)
            self._watches_steps = True
        return add_request(*args, **kwargs)

    def _on_step(self, schedule: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        assert self._core is not None
        if (self._needs_fingerprint or self._needs_reset) and not self._core.is_sleeping():
            self._settle(self._core)
        return schedule(*args, **kwargs)

    def _touch(self) -> None:
        """Note that the weights are about to be written to."""
        assert self._core is not None
        if not self._touched:
            executor = self._core.model_executor
            if self._fingerprint is None and not executor.is_sleeping:
                self._fingerprint = fingerprint.of_workers(executor)
            if self._fingerprint is not None and (digest := self.digest()) is not None:
                self._first = {self._fingerprint: digest}
        self._touched = self._needs_fingerprint = True

    def _settle(self, core: EngineCore) -> None:
        if self._needs_fingerprint:
            before, now = self._fingerprint, fingerprint.of_workers(core.model_executor)
            self._needs_reset |= self._touched and (now is None or now != before)
            self._digest = now and self._first.get(now, f"tensors {now}")
            self._fingerprint, self._files, self._needs_fingerprint = now, None, False
        scheduler = core.scheduler
        if self._needs_reset and not scheduler.running and scheduler.reset_prefix_cache():
            core.reset_encoder_cache()
            self._needs_reset = self._reset_connector and not scheduler.reset_connector_cache()


def _files_of(config: VllmConfig, core: EngineCore | None) -> list[digests.Files]:
    """Start hashing each model but an untouched commit. It raises OSError if files cannot tell what was loaded."""
    if not weights.come_from_their_location(config) or (
        core and any(core.model_executor.collective_rpc(_loads_other_models))
    ):
        raise OSError("they are not all loaded from the model's directory")
    # vLLM makes the id from the time, before it starts an engine.
    began = int(config.instance_id) / 1e9
    for model in weights.of_engine(config):
        if digests.may_have_been_another_commit(model.location, began):
            raise OSError(f"the link {model.location} has changed since vLLM began to start")
    kinds: dict[str, type[digests.Files]] = {}
    for model in weights.of_engine(config):
        if not model.on_hub().commit:
            kinds[model.location] = digests.Files
        elif digests.may_have_been_edited(snapshot := model.snapshot(config.load_config.download_dir)):
            kinds[snapshot] = digests.Snapshot
    found = []
    for path, kind in kinds.items():
        if not os.path.exists(path):
            raise OSError(f"{path} is neither a path nor a known commit on the Hub")
        found.append(kind(path))
        if found[-1].changed_after(began):
            raise OSError(f"{path} has changed since vLLM began to start")
    return found


def _loads_other_models(worker: Any) -> bool:
    """Ultravox, for one, takes its language model from another repository, at whatever commit that has."""
    sources = getattr(worker.get_model(), "secondary_weights", ())
    return any(source.model_or_path != worker.model_config.model for source in sources)
