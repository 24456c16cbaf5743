"""What kvhost must know of the engine. SGLang's keys are hashes of tokens, and say nothing of who computed them."""

import dataclasses
import fnmatch
import functools
import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

import torch
from sglang.srt import environ, runtime_context
from sglang.srt.arg_groups.arg_utils import namespace_of
from sglang.srt.arg_groups.overrides import resolution_result

from kvhost_client.child import Message
from kvhost_sglang.release import RELEASE

NEUTRAL = " ".join(tomllib.loads(Path(__file__).with_name("neutral.toml").read_text()).values()).split()
# Each pool decides whether its pages depend on tp_rank.
_NOT_OF_THE_BYTES = {"extra_config", "enable_storage_metrics", "dp_rank", "tp_rank", "model_name"}
_SOURCES = (".py", ".h", ".cuh", ".cu", ".cpp")


def describe(storage_config: Any, pinned_commit: str) -> Message:
    """Return the engine's part of kvhost's hello. Each key names the weights, unless the settings pin their commit."""
    model = runtime_context.process_model_config()
    served_name = runtime_context.get_serving().served_model_name or ""
    shard = {field.name: getattr(storage_config, field.name) for field in dataclasses.fields(storage_config)}
    description: Message = {
        "sglang": RELEASE.installed(),
        "model": _unlocated(model.hf_config.to_dict()),
        # What SGLang adds to the name: the format of a page, and the KV dtype.
        "format": (storage_config.model_name or "").removeprefix(served_name),
        "shard": {name: value for name, value in shard.items() if name not in _NOT_OF_THE_BYTES},
        "settings": {name: value for name, value in settings().items() if not _is_neutral(name)},
        # Where no attention back end is named, the device decides.
        "device": torch.cuda.get_device_capability() if torch.cuda.is_available() else None,
    }
    hello = {"engine": "SGLang", "model": served_name, "identified": True}
    if not pinned_commit:
        return hello | {"identity": _text(description)}
    located = description | {"path": runtime_context.get_server_args().model_path}
    if description["settings"]["model.revision"] != pinned_commit:
        description["commit"] = pinned_commit  # Only the path had it.
    return hello | {"identity": _text(located), "unlocated": _text(description)}


def settings() -> Message:
    """Return every setting as SGLang resolved it, and every variable that it reads."""
    args = runtime_context.get_server_args()
    fields = {f"{section}.{name}": resolution_result(args, name) for name, section in namespace_of(type(args)).items()}
    return fields | _variables()


def _variables() -> dict[str, str]:
    """Return those that are set and that SGLang reads. Kubernetes sets many more, for each Service named sglang-*."""
    declared = {name for name, field in vars(environ.Envs).items() if isinstance(field, environ.EnvField)}
    return {
        name: value
        for name, value in os.environ.items()
        if name in declared or (name.startswith(("SGLANG_", "SGL_")) and not _is_neutral(name) and name in _mentioned())
    }


@functools.cache
def _mentioned() -> set[str]:
    """SGLang reads over a hundred variables that it does not declare, so its source is searched for their names."""
    package = Path(environ.__file__).parents[1]
    sources = (path for part in ("srt", "kernels") for path in (package / part).rglob("*") if path.suffix in _SOURCES)
    return {name.decode() for path in sources for name in re.findall(rb"SGL(?:ANG)?_\w+", path.read_bytes())}


def _is_neutral(name: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in NEUTRAL)


def _unlocated(config: Any) -> Any:
    if not isinstance(config, dict):
        return config
    skipped = ("_name_or_path", "transformers_version")
    return {str(key): _unlocated(value) for key, value in config.items() if key not in skipped}


def _text(description: Message) -> str:
    return json.dumps(description, sort_keys=True, default=lambda x: sorted(map(str, x)) if type(x) is set else repr(x))
