"""Print kvhost's speed with a real model beside llama-server's, as Markdown tables.

usage: llama.py KVHOST LLAMA_SERVER MODEL [prompts] [chats]

Both get the same token ids and threads, and are timed by the client. Each figure of
one prompt is the median of several rounds, in which the servers take turns.
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import mean, median

ROUNDS = 3
PAST_A_CHUNK, MID_CHUNK, OUTPUT = 2049, 1920, 64
CHATS, TURNS, SYSTEM, QUESTION, REPLY = 12, 3, 300, 120, 16
THREADS = str(len(os.sched_getaffinity(0)))
web = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Timing:
    first_token: float
    total: float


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


def tokens(seed: int, count: int) -> list[int]:
    return random.Random(seed).choices(range(1000, 30000), k=count)


def complete(url: str, prompt: list[int], output: int) -> Timing:
    fields = {"max_tokens": output, "temperature": 0, "ignore_eos": True}
    body = json.dumps(fields | {"prompt": prompt, "stream": True}).encode()
    start = time.perf_counter()
    with web.open(url + "/v1/completions", body) as events:
        times = [time.perf_counter() - start for line in events if b"choices" in line]
    return Timing(times[0], times[-1])


@dataclass
class Servers:
    kvhost: str
    llama_server: str
    model: str

    def ours(self, directory: str) -> list[str]:
        disk = json.dumps({"path": directory, "size": "4GiB"})
        flags = ["--listen=127.0.0.1:PORT", "--set=connector.options.disk=" + disk]
        return [self.kvhost, "serve", *self.shared(), *flags]

    def theirs(self) -> list[str]:
        flags = ["--host", "127.0.0.1", "--port", "PORT", "--flash-attn", "on"]
        return [self.llama_server, *self.shared(), *flags]

    def shared(self) -> list[str]:
        return ["--model", self.model, "--threads", THREADS]


def prompts(servers: Servers) -> None:
    runs: dict[tuple[str, int], list[Timing]] = defaultdict(list)
    for _ in range(ROUNDS):
        for length in PAST_A_CHUNK, MID_CHUNK:
            with tempfile.TemporaryDirectory() as directory:
                ours = servers.ours(directory)
                turns = {"theirs": servers.theirs(), "cold": ours, "restarted": ours}
                for name, command in turns.items():
                    with serving(command) as url:
                        runs[name, length].append(complete(url, tokens(0, length), OUTPUT))

    print("| Prompt | Measure | kvhost | Beside | Ratio |\n|---|---|---|---|---|")
    for length in PAST_A_CHUNK, MID_CHUNK:
        theirs, cold, restarted = (
            median(run.first_token for run in runs[name, length]) for name in ("theirs", "cold", "restarted")
        )
        their_rate, rate = (
            median((OUTPUT - 1) / (run.total - run.first_token) for run in runs[name, length])
            for name in ("theirs", "cold")
        )
        row = f"| {length:,} | "
        print(f"{row}First token after a restart | {restarted:.3f} s | {cold:.2f} s cold | {cold / restarted:.1f} |")
        print(f"{row}Cold prefill, tokens/s | {length / cold:.0f} | {length / theirs:.0f} | {theirs / cold:.2f} |")
        print(f"{row}Decode, tokens/s | {rate:.1f} | {their_rate:.1f} | {rate / their_rate:.2f} |")


def chat_turn(url: str, turn: int) -> list[Timing]:
    """Each chat in turn. Earlier replies are made up, so that both get the same prompts."""
    length = turn * (QUESTION + REPLY) + QUESTION
    return [complete(url, tokens(0, SYSTEM) + tokens(chat + 1, length), REPLY) for chat in range(CHATS)]


def chats(servers: Servers) -> None:
    print("\n| Server | Mean first token | Decode, tokens/s | All turns | Mean first token after a restart |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        commands = {"kvhost": servers.ours(directory), "llama-server": servers.theirs()}
        for name, command in commands.items():
            with serving(command) as url:
                runs = [run for turn in range(TURNS) for run in chat_turn(url, turn)]
            with serving(command) as url:
                restarted = mean(run.first_token for run in chat_turn(url, TURNS))
            rate = (REPLY - 1) / mean(run.total - run.first_token for run in runs)
            first, total = mean(run.first_token for run in runs), sum(run.total for run in runs)
            print(f"| {name} | {first:.2f} s | {rate:.1f} | {total:.1f} s | {restarted:.2f} s |")


if __name__ == "__main__":
    parts = {"prompts": prompts, "chats": chats}
    for part in sys.argv[4:] or parts:
        parts[part](Servers(*sys.argv[1:4]))
