"""A connector that cannot be opened until a file exists, as if its store were down."""

from dataclasses import dataclass
from pathlib import Path

from kvhost_sdk import Context, Env, KeyByKey, Plugin, Unavailable, option


@dataclass
class Options:
    up: Path = option(doc="the store is up once this file exists")


class Store(KeyByKey):
    def __init__(self, env: Env, options: Options) -> None:
        if not options.up.exists():
            raise Unavailable("the store is down")
        super().__init__(parallel=4)
        self.values: dict[bytes, bytes] = {}

    def has(self, ctx: Context, key: bytes) -> bool:
        return key in self.values

    def get(self, ctx: Context, key: bytes) -> bytes | None:
        return self.values.get(key)

    def put(self, ctx: Context, key: bytes, value: bytes) -> None:
        self.values[key] = value

    def remove(self, ctx: Context, key: bytes) -> None:
        self.values.pop(key, None)


if __name__ == "__main__":
    Plugin("late", "A store that comes up late", Options, Store).serve()
