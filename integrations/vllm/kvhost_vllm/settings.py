"""Finds the settings of vLLM that may change KV, among them those that nobody here has heard of.

Every field of vLLM's configuration and every variable that vLLM declares counts, unless neutral.toml
says why it need not. One that has its default is left out: the key has vLLM's release, which fixes that.
"""

import dataclasses
import os
import tomllib
import uuid
from collections.abc import Collection
from pathlib import Path
from typing import Any

from vllm import envs
from vllm.config import AttentionConfig, CacheConfig, ModelConfig, VllmConfig
from vllm.config.utils import get_field, normalize_value

from kvhost_vllm.release import RELEASE

NEUTRAL = {
    section: set(" ".join(names_by_reason.values()).split())
    for section, names_by_reason in tomllib.loads(Path(__file__).with_name("neutral.toml").read_text()).items()
}


def changed(config: VllmConfig, covered: Collection[str]) -> dict[str, Any]:
    """Return the settings that count, by dotted path or variable name, but for those that the key has already."""
    found = _changed_fields(config, "", covered)
    for name in envs.environment_variables.keys() - NEUTRAL["environment"]:
        if name in os.environ and name not in covered:
            found[name] = os.environ[name]
    return found


def _changed_fields(section: Any, prefix: str, covered: Collection[str]) -> dict[str, Any]:
    skipped = _neutral_fields(section)
    if isinstance(section, ModelConfig | CacheConfig | AttentionConfig):
        skipped.update(section.compile_factors())
    found: dict[str, Any] = {}
    for field in dataclasses.fields(section):
        path = prefix + field.name
        if field.name in skipped or path in covered:
            continue
        value = getattr(section, field.name, None)
        declared = get_field(type(section), field.name)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            found |= _changed_fields(value, f"{path}.", covered)
            # A section that nobody has looked into may change KV just by being in use.
            if declared.default is None and not _neutral_fields(value):
                found[path] = type(value).__name__
        elif value != _default(declared):
            found[path] = _plain(path, value)
    return found


def _neutral_fields(section: object) -> set[str]:
    return {name for cls in type(section).__mro__ for name in NEUTRAL.get(cls.__name__, ())}


def _default(field: Any) -> Any:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def _plain(path: str, value: object) -> Any:
    try:
        return normalize_value(value)
    except TypeError:
        RELEASE.logger.warning(
            "kvhost cannot compare %s between engines, so only this process will hit its chunks", path
        )
        return uuid.uuid4().hex
