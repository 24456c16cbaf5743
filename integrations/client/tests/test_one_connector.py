"""What `kvhost new` writes, built once by `make test-engines`, serves a hit under kvhost and under each engine.

SGLang has a file of its own, since vLLM cannot be imported beside its packages.
"""

import json
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path
from typing import Any

import lmcache_server
import server as vllm
from faults import PATIENCE_SECONDS, Json, scaffolded, wait_until

from kvhost_client.settings import BUNDLED

SETTINGS = scaffolded()


def test_under_kvhost_serve(tmp_path: Path) -> None:
    def call(path: str, body: Json | None = None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(f"http://127.0.0.1:8000{path}", data, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request, timeout=PATIENCE_SECONDS) as reply:
            return json.loads(reply.read() or "{}")

    def is_up() -> bool:
        assert host.poll() is None
        with suppress(OSError):
            return bool(call("/status"))
        return False

    def hits() -> bool:
        call("/reset_prefix_cache", {})
        warm = call("/v1/completions", completion)
        assert warm["choices"] == cold["choices"]
        return bool(warm["usage"]["prompt_tokens_details"]["cached_tokens"] == 512)

    config = tmp_path / "kvhost.json"
    config.write_text(json.dumps({"connector": SETTINGS["connector"]}))
    completion = {"prompt": vllm.prompt(1, chunks=2), "max_tokens": 8, "temperature": 0}
    with subprocess.Popen([BUNDLED, "serve", "--config", config]) as host:
        try:
            wait_until(is_up, "kvhost to start")
            cold = call("/v1/completions", completion)
            wait_until(hits, "a hit")
        finally:
            host.terminate()


def test_under_vllm(tmp_path: Path) -> None:
    with vllm.Server(tmp_path, {"type": "KVHostTier", "module_path": "kvhost_vllm"} | SETTINGS) as server:
        own_hit = server.store(vllm.prompt(1))
        assert server.complete(vllm.prompt(1)) == own_hit


def test_under_lmcache(tmp_path: Path) -> None:
    with lmcache_server.LMCache(tmp_path, lmcache_server.adapter(SETTINGS)) as server, server.worker() as worker:
        worker.store(lmcache_server.prompt(1))
        server.wait_for_stores()
        assert worker.load(lmcache_server.prompt(1)) == 2
