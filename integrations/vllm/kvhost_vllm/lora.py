"""Knows what each LoRA adapter holds.

vLLM hashes an adapter's name and path. Its workers read the files whenever they lack the adapter, and its own caches
keep blocks from before that. So an adapter is known only while its files are as they were before any worker had read
them. One that has changed is not cached again by this process.
"""

import contextlib
import os
from collections.abc import Callable
from typing import Any

import huggingface_hub
from vllm.lora.request import LoRARequest
from vllm.lora.utils import get_adapter_absolute_path
from vllm.v1.engine.core import EngineCore

from kvhost_client import digests
from kvhost_vllm import hooks, updates
from kvhost_vllm.release import RELEASE

# Any other call may hand the workers an adapter as tensors, under any name and path.
_CALLS_THAT_LEAVE_ADAPTERS = updates.HARMLESS_CALLS | {
    "reload_weights",
    "start_weight_update",
    "start_draft_weight_update",
    "update_weights",
    "finish_weight_update",
}


class Adapters:
    def __init__(self, core: EngineCore | None, reset_connector: bool) -> None:
        # By an adapter's path. None stands for one whose content is not known.
        self._files: dict[str, digests.Files | None] = {}
        self._directories: dict[str, str] = {}
        # Workers know an adapter by its id alone.
        self._paths: dict[int, str] = {}
        self._all_unknown = False
        if core is not None:
            hooks.wrap(core, "add_lora", self._on_load)
            hooks.wrap(core, "collective_rpc", self._on_call)
            if reset_connector:
                hooks.wrap(core, "reset_prefix_cache", self._on_reset)

    def digest(self, adapter: LoRARequest) -> str | None:
        """Return what a key must have of an adapter, or None if unknown. Ask before its first request is scheduled."""
        path = adapter.lora_path
        if path not in self._files:
            self._first_look(path)
        if (other := self._paths.setdefault(adapter.lora_int_id, path)) != path:
            for each in (path, other):
                self._give_up(each, f"{path} and {other} have had the same id")
        files = self._files[path]
        if files is None or self._all_unknown:
            return None
        if _directory(path) != self._directories[path] or not files.unchanged():
            self._give_up(path, "its files have changed; load it under a new name and path, or restart")
        elif files.digest.done() and (error := files.digest.exception()):
            self._give_up(path, str(error))
        elif files.digest.done():
            return f"{files.digest.result()} {adapter.is_3d_lora_weight}"
        return None

    def _first_look(self, path: str) -> None:
        try:
            self._directories[path] = _directory(path)
            self._files[path] = digests.Files(self._directories[path])
        except OSError as error:
            self._give_up(path, str(error))

    def _give_up(self, path: str, why: str) -> None:
        if self._files.get(path, True) is not None:
            RELEASE.logger.warning("kvhost does not cache the LoRA adapter %s, because %s", path, why)
        self._files[path] = None

    def _on_load(self, add_lora: Callable[..., Any], lora_request: LoRARequest) -> Any:
        path = lora_request.lora_path
        is_new = path not in self._files
        get_adapter_absolute_path(path)  # It downloads one that is on the Hub, as the workers are about to.
        self.digest(lora_request)
        try:
            return add_lora(lora_request)
        except Exception:
            if is_new:  # No worker has it, so the user may mend its files and try again.
                del self._files[path]
            raise

    def _on_call(self, call: Callable[..., Any], method: object, *args: Any, **kwargs: Any) -> Any:
        if not self._all_unknown and not (isinstance(method, str) and method in _CALLS_THAT_LEAVE_ADAPTERS):
            RELEASE.logger.warning("kvhost caches no LoRA adapter from now on, because %s may replace them", method)
            self._all_unknown = True
        return call(method, *args, **kwargs)

    def _on_reset(
        self, reset: Callable[..., Any], reset_running_requests: bool = False, reset_connector: bool = False
    ) -> Any:
        """A reset after an adapter has changed is meant to drop its blocks, and the CPU tier has some too."""
        changed = self._all_unknown or not all(files and files.unchanged() for files in self._files.values())
        return reset(reset_running_requests, reset_connector or changed)


def _directory(path: str) -> str:
    """Return where workers read an adapter from, without asking the Hub."""
    local = os.path.expanduser(path)
    if not os.path.exists(local):
        with contextlib.suppress(ValueError):  # It is no repository's name.
            if isinstance(found := huggingface_hub.try_to_load_from_cache(path, "adapter_config.json"), str):
                return os.path.dirname(found)
    return local
