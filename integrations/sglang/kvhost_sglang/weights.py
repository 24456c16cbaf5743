"""Names the weights in a key by their content, so that no name or version that a person chose is trusted.

They are the model's, its draft model's and those of the adapters from --lora-paths, followed by the updates. A page
does not say which adapter computed it, so every key has them all. SGLang gives an adapter that is loaded later a
random id, which is in its hashes.
"""

import hashlib
import os
import uuid
from typing import Any

import psutil
from sglang.srt import runtime_context
from sglang.srt.arg_groups.overrides import resolution_result

from kvhost_sglang import updates
from kvhost_sglang.release import RELEASE
from kvhost_sglang.sources import Source

# Stored pages depend on this text. It is all that a model needs whose settings name its commit.
_PINNED = "('default', '')"
# The settings that name other files whose content decides KV.
_OTHER_FILES = (
    *("uno_lora_path", "kt_weight_path", "quantization_param_path", "modelopt_checkpoint_restore_path"),
    *("decrypted_config_file", "decrypted_draft_config_file"),
)


class Weights:
    def __init__(self, dp_rank: int) -> None:
        # Ranks that share pages must agree on it. SGLang makes one up for each launch.
        self._engine = f"{os.environ.get('SGLANG_RUN_ID') or uuid.uuid4()} {dp_rank}"
        # Why nothing is loaded or stored just now, or "".
        self.off = ""
        self._offloads_decodes = _setting("disaggregation_decode_enable_offload_kvcache")
        # None if their content cannot be known.
        self._sources: list[Source] | None = None
        try:
            self._sources = _sources_at_start(started_at())
        except OSError as error:
            self._keep_private(error)

    def pinned_commit(self) -> str:
        """Return the model's commit if the engine's settings, which are in every key, leave nothing else unsaid."""
        sources = self._sources or []
        return sources[0].commit if len(sources) == 1 and sources[0].is_pinned else ""

    def name(self) -> str | None:
        """Return what a key must have now, or None if nothing may be loaded or stored. The log says why."""
        history = updates.history
        name = self._name_after(history)
        if history.stale:
            off = "the weights have changed, and SGLang's cache has not been flushed since"
        elif self._offloads_decodes and history != updates.History():
            off = "the weights have changed, and SGLang never flushes a decoder's queue of backups"
        else:
            off = "" if name else "the weights' files are being hashed"
        if off and off != self.off:
            RELEASE.logger.warning("kvhost neither loads nor stores, because %s", off)
        elif self.off and not off:
            RELEASE.logger.warning("kvhost knows the weights now, and loads and stores")
        self.off = off
        return None if off else name

    def _name_after(self, history: updates.History) -> str | None:
        if self._sources is not None and not history.unknowns:
            try:
                digests = [source.digest() for source in (*self._sources, *history.updates)]
            except OSError as error:
                self._keep_private(error)
            else:
                if digests == [self.pinned_commit()]:
                    return _PINNED
                return None if None in digests else hashlib.sha256(repr(digests).encode()).hexdigest()
        return f"{self._engine} {len(history.updates)} {history.unknowns}"

    def _keep_private(self, why: OSError) -> None:
        RELEASE.logger.warning("kvhost cannot know these weights, so only this run will hit its pages: %s", why)
        self._sources = None


def started_at() -> float:
    """Return when this process began, which is before it read any weights."""
    return float(psutil.Process().create_time())


def _setting(name: str) -> Any:
    """Return a setting as it was at the start."""
    return resolution_result(runtime_context.get_server_args(), name)


def _sources_at_start(since: float) -> list[Source]:
    if _setting("weight_cache_mode") == "client":
        raise OSError("they come from another process")
    sources = [Source.of_model(_setting("model_path"), _setting("load_format"), since, _setting("revision"))]
    if (draft := _setting("speculative_draft_model_path")) and draft != _setting("model_path"):
        revision = _setting("speculative_draft_model_revision")
        sources.append(Source.of_model(draft, _setting("speculative_draft_load_format"), since, revision))
    adapters = [adapter.lora_path for adapter in _setting("lora_paths") or ()]
    return sources + [Source(path, since) for path in (*adapters, *map(_setting, _OTHER_FILES)) if path]
