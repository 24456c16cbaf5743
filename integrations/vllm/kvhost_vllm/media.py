"""Tells an image that vLLM has hashed from one that a client has only named.

vLLM hashes a client's `uuid` in place of the image, audio or video. That id is good for one process: another client, or
the same after a restart, may give it to other content.
"""

import functools
from typing import Any

from vllm.multimodal.processing.inputs import ProcessorInputs

# vLLM starts a hash with this, but also the hash of an id together with processing options.
_CONTENT = "content:"
_NAMED = "named:"


def mark_client_ids() -> None:
    """Keep the hash of an id from passing for that of content. It must run where requests are parsed."""
    unmarked = ProcessorInputs.get_mm_hashes

    @functools.wraps(unmarked)
    def get_mm_hashes(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        hashes = unmarked(inputs, *args, **kwargs)
        for modality, ids in (inputs.mm_uuid_items or {}).items():
            for index, (given, hashed) in enumerate(zip(ids, hashes.get(modality, ()), strict=False)):
                if given is not None and hashed.startswith(_CONTENT):
                    hashes[modality][index] = _NAMED + hashed
        return hashes

    ProcessorInputs.get_mm_hashes = get_mm_hashes


def first_unknown(request: Any) -> int | None:
    """Return the first token of the request's first item whose content is not in vLLM's hashes."""
    # VLLM_PLUGINS can leave the plugin out, here as in the process that hashed.
    marked = ProcessorInputs.get_mm_hashes.__code__.co_filename == __file__
    for item in request.mm_features:
        # One that skips vLLM's cache came with a hash of the client's.
        if not marked or item.skip_mm_cache or not (item.mm_hash or "").startswith(_CONTENT):
            return int(item.mm_position.offset)
    return None
