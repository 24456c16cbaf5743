"""Connectors for the tests, which run this file as a plugin."""

import hashlib
import logging
import os
import sys
import tempfile
import threading
import time
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from kvhost_sdk import Health, KeyByKey, Outcome, Plugin, Result, Stat, Traits, option


@dataclass
class Options:
    dir: Path = option(Path("kv"))
    latency: timedelta = option(timedelta(0))
    token: str = option("", secret=True)


class Directory(KeyByKey):
    """Has every optional method, and a client that cannot be interrupted."""

    traits = Traits(
        persistent=True, shared=True, lookup_sources=True, notices=True, reads_peers=True, peer_address="here:1"
    )

    def __init__(self, env, options):
        super().__init__(parallel=32)
        if os.environ.get("OUTAGE") == "open":
            raise ConnectionRefusedError("nobody listens")
        self.latency = options.latency.total_seconds()
        self.folder = options.dir / hashlib.sha256(env.namespace.encode()).hexdigest()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.labels = self.folder.with_suffix(".labels")
        self.labels.mkdir(exist_ok=True)
        self.changing = threading.Lock()  # Notices must come in the order of the changes.
        self.hinted = 0
        self.notify = env.notify
        env.logger.warning("opened with %s", options)
        logging.getLogger("client").debug("Authorization: %s", options.token)

    def file(self, key):
        time.sleep(self.latency)
        return self.folder / key.hex()

    def has(self, ctx, key):
        return self.file(key).exists()

    def get(self, ctx, key):
        try:
            return self.file(key).read_bytes()
        except FileNotFoundError:
            return None

    def put(self, ctx, key, value):
        with tempfile.NamedTemporaryFile(dir=self.folder.parent, delete=False) as partial:
            partial.write(value)
        file = self.file(key)
        with self.changing:
            os.replace(partial.name, file)
            self.notify.held("disk", key)

    def remove(self, ctx, key):
        file = self.file(key)
        with self.changing:
            file.unlink(missing_ok=True)
            self.notify.dropped("disk", key)

    def lookup(self, ctx, chunks):
        return [Result(o, "disk") if o is Outcome.HIT else o for o in super().lookup(ctx, chunks)]

    def load(self, ctx, chunks):
        return [Result(outcome, "disk") for outcome in super().load(ctx, chunks)]

    def store(self, ctx, chunks):
        for chunk in chunks:
            if chunk.tenant:
                (self.labels / f"{chunk.tenant.hex()}.{chunk.key.hex()}").touch()
        return super().store(ctx, chunks)

    def drop_tenant(self, ctx, tenant):
        # Labels stay, since a store that is under way may yet write its chunk.
        for label in self.labels.glob(f"{tenant.hex()}.*"):
            self.remove(ctx, bytes.fromhex(label.suffix[1:]))

    def reset(self, ctx):
        with self.changing:
            for file in self.folder.iterdir():
                file.unlink(missing_ok=True)
            self.notify.cleared("disk")

    def flush(self, ctx):
        pass

    def hint(self, chain):
        self.hinted += len(chain)

    def stats(self, ctx):
        return [Stat("hinted_chunks", self.hinted)]

    def health(self):
        if os.environ.get("OUTAGE") == "health":
            return [Health(source="disk", down=True, last_error="it is unplugged", last_error_at=time.time())]
        return [Health(source="disk")]


if __name__ == "__main__":
    sys.exit(Plugin("directory", "Keeps chunks in files", Options, Directory).serve())
