"""A kvhost connector that keeps KV cache in an SQLite file."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kvhost_sdk import Chunk, Connector, Context, Env, Outcome, Plugin, Size, Traits, option

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS chunks (key BLOB UNIQUE, namespace TEXT, value BLOB);
"""

BYTES_USED = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


@dataclass
class Options:
    path: Path = option(Path("kv.sqlite"), doc="the database file")
    max_bytes: Size = option(Size(1 << 30), doc="past this, old chunks go")


class Store(Connector):
    traits = Traits(concurrency=1, persistent=True)

    def __init__(self, env: Env, options: Options) -> None:
        self.namespace = env.namespace
        self.max_bytes = options.max_bytes
        self.lock = threading.Lock()
        try:
            self.db = sqlite3.connect(options.path, check_same_thread=False)
            self.db.executescript(SCHEMA)
        except sqlite3.Error as error:
            raise ValueError(f"path: {options.path}: {error}") from error

    def lookup(self, ctx: Context, chunks: list[Chunk]) -> list[Outcome]:
        return self.each(ctx, chunks, self.lookup_one)

    def load(self, ctx: Context, chunks: list[Chunk]) -> list[Outcome]:
        return self.each(ctx, chunks, self.load_one)

    def store(self, ctx: Context, chunks: list[Chunk]) -> list[Outcome]:
        return self.each(ctx, chunks, self.store_one)

    def delete(self, ctx: Context, keys: list[bytes]) -> None:
        with self.transaction():
            self.db.executemany("DELETE FROM chunks WHERE key = ?", [(key,) for key in keys])

    def reset(self, ctx: Context) -> None:
        with self.transaction():
            self.db.execute("DELETE FROM chunks WHERE namespace = ?", (self.namespace,))

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """A kill or a cancellation rolls it back, so values are whole or absent."""
        with self.lock, self.db:
            yield

    def each(self, ctx: Context, chunks: list[Chunk], answer: Callable[[Chunk], Outcome]) -> list[Outcome]:
        outcomes = []
        with self.transaction():
            for chunk in chunks:
                ctx.check()
                outcomes.append(answer(chunk))
        return outcomes

    def lookup_one(self, chunk: Chunk) -> Outcome:
        found = self.db.execute("SELECT 1 FROM chunks WHERE key = ?", (chunk.key,)).fetchone()
        return Outcome.HIT if found else Outcome.MISS

    def load_one(self, chunk: Chunk) -> Outcome:
        row = self.db.execute("SELECT value FROM chunks WHERE key = ?", (chunk.key,)).fetchone()
        return chunk.fill(row[0] if row else None)

    def store_one(self, chunk: Chunk) -> Outcome:
        if len(chunk.value) > self.max_bytes:
            return Outcome.DECLINED
        while self.db.execute(BYTES_USED).fetchone()[0] + len(chunk.value) > self.max_bytes:
            if not self.db.execute("DELETE FROM chunks WHERE rowid = (SELECT min(rowid) FROM chunks)").rowcount:
                return Outcome.DECLINED
        self.db.execute("REPLACE INTO chunks VALUES (?, ?, ?)", (chunk.key, self.namespace, chunk.value))
        return Outcome.STORED


plugin = Plugin("sqlite", "Keeps KV cache in an SQLite file", Options, Store, version="0.1.0")
