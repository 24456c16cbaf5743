"""Where an engine's weights come from."""

import os
import re
from dataclasses import dataclass
from typing import Any, Self

from vllm.config import ModelConfig, VllmConfig

# How huggingface_hub keeps a commit of a repository, whose name cannot contain "--".
_SNAPSHOT = re.compile(r".*/models--(?P<repository>[^/]+)/snapshots/(?P<commit>[0-9a-f]{40})")


@dataclass(frozen=True)
class Weights:
    config: ModelConfig
    # A Hub repository or a path. It is empty where model.name stands in for it.
    location: str
    # The branch or tag that was asked for.
    branch: str | None
    # Empty unless the weights are those of a commit on the Hub.
    commit: str

    @classmethod
    def of(cls, config: ModelConfig) -> Self:
        return cls(config, config.model, config.revision, getattr(config.revision, "resolved", None) or "")

    def on_hub(self) -> "Weights":
        """Undo HF_HUB_OFFLINE, under which vLLM swaps a repository's name for the path of its snapshot."""
        snapshot = _SNAPSHOT.fullmatch(os.path.realpath(self.location))
        if snapshot is None:
            return self
        repository = snapshot["repository"].replace("--", "/")
        return Weights(self.config, repository, self.branch or "main", snapshot["commit"])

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
    """Return each model's commit, or "" if any has none."""
    commits = [model.commit for model in models]
    return " ".join(commits) if all(commits) else ""
