"""A Hugging Face Hub on loopback, at HF_ENDPOINT. It names the commit whose files are in the local cache."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

from huggingface_hub import try_to_load_from_cache
from server import MODEL


def snapshot() -> Path:
    return Path(try_to_load_from_cache(MODEL, "config.json")).parent


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        reply: object = None
        if path.startswith(f"/api/models/{MODEL}/tree/"):
            reply = [{"type": "file", "path": file.name, "size": 0, "oid": ""} for file in snapshot().iterdir()]
        elif path.startswith(f"/api/models/{MODEL}"):
            reply = {"id": MODEL, "sha": snapshot().name}
        self.send_response(HTTPStatus.OK if reply else HTTPStatus.NOT_FOUND)
        if not reply:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(json.dumps(reply).encode())

    do_HEAD = do_GET


@contextmanager
def running() -> Iterator[None]:
    address = urlsplit(os.environ["HF_ENDPOINT"])
    assert address.hostname == "127.0.0.1" and address.port, "run `make test-vllm`, which sets HF_ENDPOINT"
    with ThreadingHTTPServer((address.hostname, address.port), _Handler) as hub:
        threading.Thread(target=hub.serve_forever).start()
        try:
            yield
        finally:
            hub.shutdown()
