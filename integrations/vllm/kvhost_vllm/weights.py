"""Where an engine's weights come from."""

import os
from dataclasses import dataclass
from typing import Any, Self

import huggingface_hub.constants
from vllm.config import ModelConfig, VllmConfig

from kvhost_client import digests

# Any other format, such as tensorizer's or a plugin's, may take its tensors from anywhere. "dummy" has a fixed seed.
_FORMATS_IN_PLACE = {"auto", "dummy", "hf", "mistral", "pt", "safetensors", "sharded_state"}
_FORMATS_IN_PLACE |= {"fastsafetensors", "instanttensor", "runai_streamer", "runai_streamer_sharded"}


@dataclass(frozen=True)
class Weights:
    config: ModelConfig
    # A Hub repository or a path. It is empty where model.name or a digest stands in for it.
    location: str
    # The branch or tag that was asked for.
    branch: str | None
    # Empty unless the weights are those of a commit on the Hub.
    commit: str

    @classmethod
    def of(cls, config: ModelConfig) -> Self:
        return cls(config, config.model, config.revision, getattr(config.revision, "resolved", None) or "")

    def on_hub(self) -> "Weights":
        """Undo HF_HUB_OFFLINE, under which vLLM swaps a repository's name for the path of its snapshot.

        Weights that are no commit lose their location, since each of their keys has a digest.
        """
        snapshot = digests.hub_commit(self.location)
        if snapshot is None:
            return self if self.commit else Weights(self.config, "", "main", "")
        repository, commit = snapshot
        return Weights(self.config, repository, self.branch or "main", commit)

    def snapshot(self, download_dir: str | None) -> str:
        """Return the directory that a commit's weights were loaded from."""
        if digests.hub_commit(self.location):
            return self.location
        folder = "--".join(["models", *self.location.split("/")])
        return os.path.join(download_dir or huggingface_hub.constants.HF_HUB_CACHE, folder, "snapshots", self.commit)

    def compile_factors(self) -> dict[str, Any]:
        factors: dict[str, Any] = self.config.compile_factors() | {"model": self.location, "revision": self.branch}
        if not self.location:
            # The address in object storage that the path was filled from.
            factors["model_weights"] = ""
        return factors


def of_engine(config: VllmConfig) -> list[Weights]:
    """Return the model's weights, and then those of its draft model, whose KV shares the rows."""
    draft = getattr(config.speculative_config, "draft_model_config", None)
    return [Weights.of(model) for model in (config.model_config, draft) if model is not None]


def unlocated(models: list[Weights]) -> list[Weights]:
    """Forget where the model is. A draft model from elsewhere keeps its place, since model.name is not its name."""
    return [
        Weights(model.config, "", model.branch or "main", model.commit)
        if model.location == models[0].location
        else model
        for model in models
    ]


def revision(models: list[Weights]) -> str:
    return " ".join(model.commit or "digest" for model in models)


def are_snapshot_paths(models: list[Weights]) -> bool:
    """Return whether each model's path spells out its commit."""
    return all(digests.SNAPSHOT.fullmatch(model.location.rstrip("/")) for model in models)


def come_from_their_location(config: VllmConfig) -> bool:
    """Return whether each model's repository or path holds the weights that were loaded."""
    draft_load = getattr(config.speculative_config, "draft_load_config", None)
    formats = {load.load_format for load in (config.load_config, draft_load) if load is not None}
    return formats <= _FORMATS_IN_PLACE and not any(model.config.model_weights for model in of_engine(config))
