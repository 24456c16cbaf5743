"""Follows the weights of a running engine through its updates.

From the moment that an update begins, SGLang's caches and its queue of backups hold KV of other weights, and so does
whatever is computed on top of that. Nothing is loaded or stored until they have been flushed. An update from disk is
then known by its files. What any other has left is unknown, so only this engine hits what it stores afterwards.
"""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

from sglang.srt import runtime_context

from kvhost_sglang.sources import Source


@dataclasses.dataclass(frozen=True)
class History:
    # The updates from disk, in order. One may leave tensors as they were, so all count.
    updates: tuple[Source, ...] = ()
    # How many times the weights have become something that no file describes.
    unknowns: int = 0
    # Set while SGLang's caches may hold KV of earlier weights.
    stale: bool = False
    # Set if the weights have been written to since the last flush.
    changed: bool = False


# The scheduler's thread replaces it whole, and the back end's threads read it.
history = History()


def _note(**changes: Any) -> None:
    global history
    history = dataclasses.replace(history, **changes)


def on_update(update: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    _note(stale=True, changed=True)
    return update(*args, **kwargs)


def on_update_from_disk(update: Callable[..., Any], updater: Any, request: Any) -> Any:
    before, source = history, None
    if runtime_context.get_memory().enable_hierarchical_cache:  # Hashing is not for those who cannot use it.
        with contextlib.suppress(OSError):
            source = Source.of_model(request.model_path, request.load_format, since=None)
    reply = on_update(update, updater, request)
    if reply.success and source and source.unchanged() and not before.changed:
        _note(updates=(*before.updates, source), unknowns=before.unknowns, changed=False)
    return reply


def on_end_of_update(end: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """It follows the last update's flush. What was computed between the two lasts until the next, as in SGLang."""
    _note(changed=True)
    return end(*args, **kwargs)


def on_release(release: Callable[..., Any], updater: Any, request: Any) -> Any:
    features = runtime_context.get_exec().features
    if "weights" in (request.tags or ["weights"]) and not features.enable_weights_cpu_backup:
        return on_update(release, updater, request)
    return release(updater, request)


def on_check(check: Callable[..., Any], updater: Any, request: Any) -> Any:
    return on_update(check, updater, request) if request.action == "reset_tensors" else check(updater, request)


def on_flush(reset: Callable[..., Any], controller: Any) -> None:
    """SGLang waits here for the back end's calls, and then drops the queued ones and its caches."""
    if cancel := getattr(controller.storage_backend, "kvhost_cancel", None):
        cancel()
    reset(controller)
    _note(unknowns=history.unknowns + history.changed, stale=False, changed=False)
