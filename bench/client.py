"""Start a server of OpenAI's API, and time its answers as a client sees them."""

import json
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPResponse
from typing import Any

# SmolLM2's "\n\nIn short, the". Random ids alone may be answered with half a character,
# which llama-server cannot send.
CUE = [198, 198, 788, 1890, 28, 260]
web = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Timing:
    first_token: float
    per_token: float
    total: float
    text: str


@contextmanager
def serving(command: list[str]) -> Iterator[str]:
    """Run a command with a free port for PORT, and yield its URL once it is healthy."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = [word.replace("PORT", port) for word in command]
    url = f"http://127.0.0.1:{port}"
    with tempfile.TemporaryFile() as log:
        server = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            while not healthy(url):
                if server.poll() is not None:
                    log.seek(0)
                    sys.exit(log.read().decode())
                time.sleep(0.05)
            complete(url, tokens(-1, 8), 2)  # Touches the weights.
            yield url
        finally:
            server.terminate()
            server.wait()


def healthy(url: str) -> bool:
    try:
        web.open(url + "/health").close()
    except urllib.error.URLError:
        return False
    return True


def status(url: str) -> dict[str, Any]:
    with web.open(url + "/status") as response:
        result: dict[str, Any] = json.load(response)
    return result


def post(url: str, body: Mapping[str, object]) -> HTTPResponse:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    response: HTTPResponse = web.open(request)
    return response


def tokens(seed: int, count: int) -> list[int]:
    return random.Random(seed).choices(range(1000, 30000), k=count - len(CUE)) + CUE


def complete(url: str, prompt: list[int], output: int, temperature: float = 0) -> Timing:
    fields = {"max_tokens": output, "temperature": temperature, "ignore_eos": True}
    start = time.perf_counter()
    with post(url + "/v1/completions", fields | {"prompt": prompt, "stream": True}) as events:
        pieces = [(time.perf_counter() - start, line) for line in events if b"choices" in line]
    first, last = pieces[0][0], pieces[-1][0]
    choices = [choice for _, line in pieces for choice in json.loads(line.removeprefix(b"data:"))["choices"]]
    return Timing(first, (last - first) / (output - 1), last, "".join(choice["text"] for choice in choices))
