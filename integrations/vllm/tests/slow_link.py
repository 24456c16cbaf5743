# mypy: allow-subclassing-any
"""A link whose delay and speed a benchmark sets while servers run, in front of S3 or of vLLM's fs tier."""

import contextlib
import json
import socket
import socketserver
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from vllm.v1.kv_offload.tiering.fs import manager


@dataclass
class Link:
    """It slows loads only. Its settings are in a file, since the fs tier is in another process."""

    path: Path
    _busy: threading.Lock = field(default_factory=threading.Lock)

    def set(self, delay: float = 0, bytes_per_second: float | None = None) -> None:
        self.path.with_suffix(".new").write_text(json.dumps([delay, bytes_per_second]))
        self.path.with_suffix(".new").replace(self.path)

    def begin(self) -> None:
        time.sleep(json.loads(self.path.read_text())[0])

    def carry(self, size: int) -> None:
        if bytes_per_second := json.loads(self.path.read_text())[1]:
            with self._busy:
                time.sleep(size / bytes_per_second)


class SlowFs(manager.FileSystemTierManager):
    def __init__(self, *args: Any, link: str, **kwargs: Any) -> None:
        slow, load = Link(Path(link)), manager.batch_load_block

        def load_slowly(paths: list[str], view: memoryview, offsets: list[int], size: int, direct: bool) -> None:
            slow.begin()
            slow.carry(len(paths) * size)
            load(paths, view, offsets, size, direct)

        manager.batch_load_block = load_slowly
        super().__init__(*args, **kwargs)


@contextlib.contextmanager
def proxy(link: Link, port: int) -> Iterator[str]:
    """Yield an endpoint that leads to an HTTP server on a port of loopback."""

    class Relay(socketserver.BaseRequestHandler):
        loads = False

        def handle(self) -> None:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
                threading.Thread(target=self.pass_replies, args=[server], daemon=True).start()
                while data := self.request.recv(1 << 20):
                    self.loads = data.startswith(b"GET ")
                    if self.loads:
                        link.begin()
                    server.sendall(data)

        def pass_replies(self, server: socket.socket) -> None:
            with contextlib.suppress(OSError):
                while data := server.recv(1 << 18):
                    if self.loads:
                        link.carry(len(data))
                    self.request.sendall(data)

    socketserver.ThreadingTCPServer.daemon_threads = True
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{relay.server_address[1]}"
        finally:
            relay.shutdown()
