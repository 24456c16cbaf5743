"""What a user sets, under the same names in every engine."""

import dataclasses
import json
from collections.abc import Collection
from pathlib import Path
from typing import Self

from kvhost_client.child import Message

BUNDLED = Path(__file__).with_name("kvhost")
_SECTIONS = ("model", "cache", "connector", "scheduler")


@dataclasses.dataclass(frozen=True)
class Settings:
    # A configuration file, and the sections that override it.
    config: str | None = None
    model: Message | None = None
    cache: Message | None = None
    connector: Message | None = None
    scheduler: Message | None = None

    executable: str = str(BUNDLED)
    log_level: str = "warn"
    # Seconds that kvhost may leave us unanswered before it is killed.
    silence_timeout: float = 5.0

    def __post_init__(self) -> None:
        if not isinstance(self.silence_timeout, int | float) or self.silence_timeout <= 0:
            raise ValueError(f"silence_timeout: {self.silence_timeout!r} is not a positive number of seconds")
        if self.config == "":
            # Most often a script's unset variable. Taken for none, it would drop the file's cache.secret.
            raise ValueError("config: is empty; name a file, or leave it out")
        for section in _SECTIONS:
            values = getattr(self, section)
            if not isinstance(values, dict | None):
                raise TypeError(f"{section}: {values!r} is not a JSON object, as in kvhost's configuration")

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls)]

    @classmethod
    def parse(cls, given: object, where: str, others: Collection[str] = ()) -> Self:
        """Read the JSON object that a user wrote at `where`. It may also have the adapter's own keys, `others`."""
        if not isinstance(given, dict):
            raise TypeError(f"{where}: {given!r} is not a JSON object")
        known = [*cls.names(), *others]
        for key in given.keys() - known:
            raise ValueError(f"{where}.{key}: kvhost has no such setting; it has {', '.join(known)}")
        return cls(**{key: value for key, value in given.items() if key not in others})

    def command(self) -> list[str]:
        command = [self.executable, "bridge", f"--log-level={self.log_level}"]
        if self.config:
            command.append(f"--config={self.config}")
        return command

    def overrides(self) -> list[tuple[str, str]]:
        """Return the sections as keys and values. They may hold secrets, so they go in the hello, not the command."""
        return [
            (f"{section}.{key}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))
            for section in _SECTIONS
            for key, value in (getattr(self, section) or {}).items()
        ]
