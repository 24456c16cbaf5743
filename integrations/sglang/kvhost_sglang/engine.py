"""What kvhost must know of the engine. SGLang's keys are hashes of tokens, and say nothing of who computed them."""

import dataclasses
import fnmatch
import json
import os
import tomllib
from pathlib import Path
from typing import Any

import torch
from sglang.srt import runtime_context
from sglang.srt.arg_groups.arg_utils import namespace_of
from sglang.srt.arg_groups.overrides import resolution_result

from kvhost_client.child import Message
from kvhost_sglang.release import RELEASE

NEUTRAL = " ".join(tomllib.loads(Path(__file__).with_name("neutral.toml").read_text()).values()).split()
# Each pool decides whether its pages depend on tp_rank.
_NOT_OF_THE_BYTES = {"extra_config", "enable_storage_metrics", "dp_rank", "tp_rank", "model_name"}


def describe(storage_config: Any) -> Message:
    """Return the engine's part of kvhost's hello. It has no revision, so kvhost demands model.revision."""
    model = runtime_context.process_model_config()
    served_name = runtime_context.get_serving().served_model_name or ""
    shard = {field.name: getattr(storage_config, field.name) for field in dataclasses.fields(storage_config)}
    description = {
        "sglang": RELEASE.installed(),
        "model": _unlocated(model.hf_config.to_dict()),
        # What SGLang adds to the name: the format of a page, and the KV dtype.
        "format": (storage_config.model_name or "").removeprefix(served_name),
        "shard": {name: value for name, value in shard.items() if name not in _NOT_OF_THE_BYTES},
        "settings": {name: value for name, value in settings().items() if not _is_neutral(name)},
        # Where no attention back end is named, the device decides.
        "device": torch.cuda.get_device_capability() if torch.cuda.is_available() else None,
    }
    located = description | {"path": runtime_context.get_server_args().model_path}
    return {"identity": _text(located), "unlocated": _text(description)}


def settings() -> Message:
    """Return every setting as SGLang resolved it, and every variable of SGLang's that is set."""
    args = runtime_context.get_server_args()
    fields = {f"{section}.{name}": resolution_result(args, name) for name, section in namespace_of(type(args)).items()}
    return fields | {name: value for name, value in os.environ.items() if name.startswith(("SGLANG_", "SGL_"))}


def weights() -> str:
    """Name the weights as they are now, since SGLang can replace them while it runs."""
    path = runtime_context.get_model().model_path
    moved_to = "" if path == resolution_result(runtime_context.get_server_args(), "model_path") else path
    return repr((runtime_context.get_serving().weight_version, moved_to))


def _is_neutral(name: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in NEUTRAL)


def _unlocated(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    skipped = ("_name_or_path", "transformers_version")
    return {str(key): _unlocated(value) for key, value in config.items() if key not in skipped}


def _text(description: Message) -> str:
    return json.dumps(description, sort_keys=True, default=lambda x: sorted(map(str, x)) if type(x) is set else repr(x))
