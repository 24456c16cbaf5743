"""A kvhost connector that keeps KV cache in an SQLite file.

It needs only connector.proto and docs/contract.md, whose rules the comments cite.
Calls run one after another, so each ends soon whether or not it is cancelled.
"""

import json
import mmap
import os
import sqlite3
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import connector_pb2 as pb
import connector_pb2_grpc
import grpc

OPTIONS = [
    pb.Option(name="path", type="path", default_json='"kv.sqlite"', doc="the database file"),
    pb.Option(name="max_bytes", type="integer", default_json=str(1 << 30), doc="past this, old chunks go"),
]

SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS chunks (key BLOB UNIQUE, namespace TEXT, value BLOB);
"""

BYTES_USED = """
SELECT (page_count - freelist_count) * page_size
FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""


def parse_options(request: pb.Open) -> tuple[Path, int]:
    """Returns path and max_bytes, or raises an error that names the key (C5)."""
    options = {option.name: json.loads(option.default_json) for option in OPTIONS}
    for key, value in json.loads(request.options_json).items():
        if key.lower() not in options:
            raise ValueError(f"{key}: unknown key; use {' or '.join(options)}")
        options[key.lower()] = value
    if not isinstance(options["path"], str):
        raise TypeError("path: must be the name of a file")
    if not str(options["max_bytes"]).isdecimal():
        raise ValueError("max_bytes: must be a whole number of bytes")
    return Path(request.base_dir, options["path"]), int(options["max_bytes"])


class Store:
    """One session's database and transfer window."""

    def __init__(self, request: pb.Open) -> None:
        path, self.max_bytes = parse_options(request)
        self.namespace = request.namespace
        with open(request.window_path, "r+b") as file:
            self.window = memoryview(mmap.mmap(file.fileno(), request.window_bytes))
        try:
            self.db = sqlite3.connect(path)
            self.db.executescript(SCHEMA)
        except sqlite3.Error as error:
            raise ValueError(f"path: {path}: {error}") from error

    def close(self) -> None:
        self.db.close()

    def answer(self, call: pb.Call) -> pb.Reply:
        try:
            with self.db:  # One transaction, so a kill leaves values whole or absent (C24).
                return pb.Reply(id=call.id, outcomes=self.run(call))
        except (sqlite3.Error, NotImplementedError) as error:
            return pb.Reply(id=call.id, error=pb.Error(message=str(error)))

    def run(self, call: pb.Call) -> list[pb.Outcome]:
        keys = [key for run in call.runs for key in run.keys]
        slots = [self.window[s.offset : s.offset + s.length] for run in call.runs for s in run.slots]
        match call.op:
            case pb.OP_LOOKUP:
                return list(map(self.lookup, keys))
            case pb.OP_LOAD:
                return list(map(self.load, keys, slots))
            case pb.OP_STORE:
                return list(map(self.store, keys, slots))
            case pb.OP_DELETE:
                self.db.executemany("DELETE FROM chunks WHERE key = ?", [(key,) for key in keys])
            case pb.OP_RESET:
                self.db.execute("DELETE FROM chunks WHERE namespace = ?", (self.namespace,))
            case _:
                raise NotImplementedError(f"unknown op {call.op}")  # C8
        return []

    def lookup(self, key: bytes) -> pb.Outcome:
        found = self.db.execute("SELECT 1 FROM chunks WHERE key = ?", (key,)).fetchone()
        return pb.OUTCOME_HIT if found else pb.OUTCOME_MISS

    def load(self, key: bytes, slot: memoryview) -> pb.Outcome:
        row = self.db.execute("SELECT value FROM chunks WHERE key = ?", (key,)).fetchone()
        if row is None or len(row[0]) != len(slot):  # C17
            return pb.OUTCOME_MISSING
        slot[:] = row[0]
        return pb.OUTCOME_LOADED

    def store(self, key: bytes, slot: memoryview) -> pb.Outcome:
        while self.db.execute(BYTES_USED).fetchone()[0] + len(slot) > self.max_bytes:
            if not self.db.execute("DELETE FROM chunks WHERE rowid = (SELECT min(rowid) FROM chunks)").rowcount:
                return pb.OUTCOME_DECLINED
        self.db.execute("REPLACE INTO chunks VALUES (?, ?, ?)", (key, self.namespace, slot))
        return pb.OUTCOME_STORED


class Connector:
    """The gRPC service."""

    def __init__(self) -> None:
        self.ended = threading.Event()

    def Describe(self, request: pb.DescribeRequest, context: grpc.ServicerContext) -> pb.Description:
        return pb.Description(name="sqlite", summary="Keeps KV cache in an SQLite file", options=OPTIONS)

    def Session(
        self, messages: Iterator[pb.HostMessage], context: grpc.ServicerContext
    ) -> Iterator[pb.ConnectorMessage]:
        context.add_callback(self.ended.set)
        try:
            store = Store(next(messages).open)
        except (TypeError, ValueError, OSError) as error:
            yield pb.ConnectorMessage(opened=pb.Opened(error=pb.Error(message=str(error))))
            return
        with closing(store):
            yield pb.ConnectorMessage(opened=pb.Opened(concurrency=1, can_reset=True, persistent=True))
            for message in messages:
                for call in message.batch.calls:
                    yield pb.ConnectorMessage(replies=pb.Replies(replies=[store.answer(call)]))


def main() -> None:
    if os.environ.get("KVHOST_PLUGIN") != "connector":
        sys.exit("This is a kvhost connector. Try: kvhost replay --connector sqlite")
    socket = os.path.join(os.environ["PLUGIN_UNIX_SOCKET_DIR"], "socket")
    connector, server = Connector(), grpc.server(ThreadPoolExecutor(max_workers=2))
    connector_pb2_grpc.add_ConnectorServicer_to_server(connector, server)
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    print(f"1|1|unix|{socket}|grpc", flush=True)  # C1
    connector.ended.wait()  # A process gets one session (H1), and then exits (C25).
    server.stop(grace=1).wait()


if __name__ == "__main__":
    main()
