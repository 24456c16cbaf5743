"""Print the hits of chats on one host, on replicas behind a router, and on a split, as a Markdown table.

usage: fleet.py KVHOST ROUTER
"""

import json
import random
import string
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from client import post, serving, status

CHATS, TURNS, IN_FLIGHT = 24, 6, 4
SYSTEM_TOKENS, QUESTION_TOKENS = 1000, 400
MODEL = ["--set=model.groups=[{kind: full, bytes_per_token: 20KiB}]", "--set=cache.blocks=1024"]


def chat(url: str, seed: int) -> None:
    """The synthetic engine takes a letter as a token."""
    letters = random.Random(seed)
    prompt = "s" * SYSTEM_TOKENS
    for _ in range(TURNS):
        prompt += "".join(letters.choices(string.ascii_lowercase, k=QUESTION_TOKENS))
        body = {"model": "demo", "prompt": prompt, "max_tokens": 50, "temperature": 0}
        with post(url + "/v1/completions", body) as answer:
            prompt += json.load(answer)["choices"][0]["text"]


def hit_share(hosts: list[str]) -> str:
    hit = total = 0
    for url in hosts:
        counts = status(url)
        hit += counts["local_hit_tokens"] + counts["external_hit_tokens"]
        total += counts["prompt_tokens"]
    return f"{100 * hit / total:.1f}%"


def measure(kvhost: str, router: str, directories: list[str], routing: str) -> str:
    """Start a host on each directory, and a router with a policy or "split" in front of them."""
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        hosts = []
        for name in directories:
            options = json.dumps({"memory": "256MiB", "disk": {"path": str(root / name), "size": "4GiB"}})
            command = [kvhost, "serve", "--listen=127.0.0.1:PORT", *MODEL, "--set=connector.options=" + options]
            hosts.append(stack.enter_context(serving(command)))
        url = hosts[0]
        if routing:
            flags = ["--policy", routing, "--worker-urls", *hosts]
            if routing == "split":
                flags = ["--vllm-pd-disaggregation", "--prefill", hosts[0], "--decode", hosts[1]]
            flags += [
                "--host=127.0.0.1",
                "--port=PORT",
                "--prometheus-host=127.0.0.1",
                "--worker-startup-check-interval=1",
            ]
            url = stack.enter_context(serving([router, *flags]))
        with ThreadPoolExecutor(IN_FLIGHT) as clients:
            list(clients.map(chat, [url] * CHATS, range(CHATS)))
        if routing == "split":
            return f"{hit_share(hosts[:1])} on the prefiller, {hit_share(hosts[1:])} on the decoder"
        return hit_share(hosts)


def main(kvhost: str, router: str) -> None:
    print("| Hosts | Routing | Prompt tokens hit |\n|---|---|---|")
    for hosts, directories, routing in [
        ("One", ["a"], ""),
        ("Two, a directory each", ["a", "b"], "round_robin"),
        ("Two, a directory each", ["a", "b"], "cache_aware"),
        ("Two on one directory", ["a", "a"], "round_robin"),
        ("Two on one directory", ["a", "a"], "split"),
    ]:
        print(f"| {hosts} | {routing} | {measure(kvhost, router, directories, routing)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
