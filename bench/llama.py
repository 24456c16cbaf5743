"""Print kvhost's speed with a real model beside llama-server's, as Markdown tables.

usage: llama.py KVHOST LLAMA_SERVER MODEL [prompts] [chats]

Both get the same token ids and threads, and are timed by the client. A shared machine's
speed drifts by more than the servers differ, so they take turns, and turns at going first.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import mean, median

from client import Timing, complete, serving, tokens

ROUNDS = 8
PAST_A_CHUNK, MID_CHUNK, OUTPUT = 2049, 1792, 24
CHATS, TURNS, SYSTEM, QUESTION, REPLY = 12, 3, 300, 120, 16
THREADS = str(len(os.sched_getaffinity(0)))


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


def in_turn(number: int, ours: Callable[[], Timing], theirs: Callable[[], Timing]) -> tuple[Timing, Timing]:
    if number % 2:
        return ours(), theirs()
    their_timing = theirs()
    return ours(), their_timing


def alone(command: list[str], length: int) -> Timing:
    with serving(command) as url:
        return complete(url, tokens(0, length), OUTPUT)


def prompt_row(length: int, measure: str, peer: str, pairs: list[tuple[float, float]]) -> None:
    ours, beside = (median(times) for times in zip(*pairs, strict=True))
    ratios = [other / our for our, other in pairs]
    ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| {length:,} | {measure} | {ours:.3f} s | {beside:.3f} s, {peer} | {ratio} |")


def prompts(servers: Servers) -> None:
    print("| Prompt | Time to | kvhost | Beside | Ratio |\n|---|---|---|---|---|")
    for length in PAST_A_CHUNK, MID_CHUNK:
        restart, prefill, decode = [], [], []
        for number in range(ROUNDS):
            with tempfile.TemporaryDirectory() as directory:
                ours = partial(alone, servers.ours(directory), length)
                cold, theirs = in_turn(number, ours, partial(alone, servers.theirs(), length))
                restart.append((ours().first_token, cold.first_token))
                prefill.append((cold.first_token, theirs.first_token))
                decode.append((cold.per_token, theirs.per_token))
        prompt_row(length, "First token, after a restart", "cold", restart)
        prompt_row(length, "First token, cold", "llama-server", prefill)
        prompt_row(length, "Each later token", "llama-server", decode)


def chat_turns(ours: list[str], theirs: list[str], turns: range) -> list[tuple[Timing, Timing]]:
    """Each chat in turn. Earlier replies are made up, so that both get the same prompts."""
    pairs: list[tuple[Timing, Timing]] = []
    with serving(ours) as our_url, serving(theirs) as their_url:
        for turn, chat in product(turns, range(CHATS)):
            prompt = tokens(0, SYSTEM) + tokens(1 + chat, QUESTION)
            for later in range(1, turn + 1):
                prompt += tokens(1 + chat + later * CHATS, REPLY + QUESTION)
            ask = partial(complete, prompt=prompt, output=REPLY)
            pairs.append(in_turn(len(pairs), partial(ask, our_url), partial(ask, their_url)))
    return pairs


def chats(servers: Servers) -> None:
    with tempfile.TemporaryDirectory() as directory:
        commands = servers.ours(directory), servers.theirs()
        running = chat_turns(*commands, range(TURNS))
        restarted = chat_turns(*commands, range(TURNS, TURNS + 1))
    print("\n| Mean time to | kvhost | llama-server | Ratio |\n|---|---|---|---|")
    for measure, pairs, field in [
        ("First token, in the first turn", running[:CHATS], "first_token"),
        ("First token, in later turns", running[CHATS:], "first_token"),
        ("Each later token", running, "per_token"),
        ("The whole answer", running, "total"),
        ("First token, after a restart", restarted, "first_token"),
    ]:
        ours, theirs = (mean(getattr(timing, field) for timing in side) for side in zip(*pairs, strict=True))
        print(f"| {measure} | {ours:.3f} s | {theirs:.3f} s | {theirs / ours:.2f} |")


if __name__ == "__main__":
    parts = {"prompts": prompts, "chats": chats}
    for part in sys.argv[4:] or parts:
        parts[part](Servers(*sys.argv[1:4]))
