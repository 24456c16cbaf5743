"""Print kvhost's speed with a real model beside llama-server's, as a Markdown table.

Both get the same token ids and threads, and are timed by the client. A shared machine's
speed drifts by more than the servers differ, so they take turns, and turns at going first.
A ratio is the median of those within each pair of turns, and is above 1 where kvhost is faster.
"""

import argparse
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import mean, median
from typing import TypeVar

from client import Timing, complete, serving, tokens

LONG, LONG_REPLY = 1792, 12
# Each round adds a few tokens to these, so that prompts end all over a block.
SHORT = [20, 45, 100, 250]
TURNS, SYSTEM, QUESTION, REPLY = 3, 300, 120, 16
AT_ONCE = 4
# Only a greedy request has to repeat exactly, which costs kvhost a step.
SAMPLING = {"sampled": 0.7, "greedy": 0.0}
THREADS = str(len(os.sched_getaffinity(0)))

T = TypeVar("T")


@dataclass
class Servers:
    kvhost: str
    llama_server: str
    model: str
    settings: list[str]

    def ours(self, directory: str) -> list[str]:
        disk = json.dumps({"path": directory, "size": "4GiB"})
        flags = ["--set=" + setting for setting in ("connector.options.disk=" + disk, *self.settings)]
        return [self.kvhost, "serve", *self.shared(), "--listen=127.0.0.1:PORT", *flags]

    def theirs(self) -> list[str]:
        flags = ["--host", "127.0.0.1", "--port", "PORT", "--flash-attn", "on"]
        return [self.llama_server, *self.shared(), *flags]

    def shared(self) -> list[str]:
        return ["--model", self.model, "--threads", THREADS]

    @contextmanager
    def both(self, directory: str) -> Iterator[tuple[str, str]]:
        with serving(self.ours(directory)) as ours, serving(self.theirs()) as theirs:
            yield ours, theirs


def in_turn(number: int, ask: Callable[[str], T], urls: tuple[str, str]) -> tuple[T, T]:
    if number % 2:
        return ask(urls[0]), ask(urls[1])
    theirs = ask(urls[1])
    return ask(urls[0]), theirs


def row(measure: str, pairs: list[tuple[float, float]], peer: str = "") -> None:
    ours, beside = (median(times) for times in zip(*pairs, strict=True))
    ratios = [other / our for our, other in pairs]
    ratio = f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
    print(f"| {measure} | {ours:.3f} s | {beside:.3f} s{peer} | {ratio} |", flush=True)


def first_tokens(pairs: list[tuple[Timing, Timing]]) -> list[tuple[float, float]]:
    return [(ours.first_token, theirs.first_token) for ours, theirs in pairs]


def long(servers: Servers, rounds: int) -> None:
    ask = partial(complete, prompt=tokens(0, LONG), output=LONG_REPLY)
    cold, restarted = [], []
    for number in range(rounds):
        with tempfile.TemporaryDirectory() as directory:
            with servers.both(directory) as urls:
                cold.append(in_turn(number, ask, urls))
            with serving(servers.ours(directory)) as url:
                restarted.append((ask(url, output=2), cold[-1][0]))
    row(f"{LONG:,} tokens, greedy: first token after a restart", first_tokens(restarted), ", kvhost cold")
    row(f"{LONG:,} tokens, greedy: first token, cold", first_tokens(cold))
    row(f"{LONG:,} tokens, greedy: each later token", [(ours.per_token, theirs.per_token) for ours, theirs in cold])


def short(servers: Servers, rounds: int) -> None:
    for name, temperature in SAMPLING.items():
        pairs: dict[int, list[tuple[Timing, Timing]]] = {length: [] for length in SHORT}
        with tempfile.TemporaryDirectory() as directory, servers.both(directory) as urls:
            # These are quick, and so noisier.
            for number, (round_, length) in enumerate(product(range(2 * rounds), SHORT)):
                prompt = tokens(number, length + 5 * round_ % 16)
                ask = partial(complete, prompt=prompt, output=2, temperature=temperature)
                pairs[length].append(in_turn(number + round_, ask, urls))
        for length in SHORT:
            row(f"{length} to {length + 15} tokens, {name}: first token, cold", first_tokens(pairs[length]))


def chat_prompt(chat: int, turn: int) -> list[int]:
    """Earlier replies are made up, so that both servers get the same prompts."""
    prompt = tokens(0, SYSTEM) + tokens(1 + chat, QUESTION + 5 * chat % 16)
    for later in range(1, turn + 1):
        prompt += tokens(1 + chat + 1000 * later, REPLY + QUESTION)
    return prompt


def chats(servers: Servers, rounds: int) -> None:
    """A chat for each round, one request at a time."""

    def take(turns: range, directory: str, temperature: float) -> list[tuple[Timing, Timing]]:
        ask = partial(complete, output=REPLY, temperature=temperature)
        with servers.both(directory) as urls:
            return [
                in_turn(turn + chat, partial(ask, prompt=chat_prompt(chat, turn)), urls)
                for turn, chat in product(turns, range(rounds))
            ]

    for name, temperature in SAMPLING.items():
        with tempfile.TemporaryDirectory() as directory:
            running = take(range(TURNS), directory, temperature)
            restarted = take(range(TURNS, TURNS + 1), directory, temperature)
        row(f"Chats, {name}: first token of the first turn", first_tokens(running[:rounds]))
        row(f"Chats, {name}: first token of later turns", first_tokens(running[rounds:]))
        row(f"Chats, {name}: first token after a restart", first_tokens(restarted))


def concurrent(servers: Servers, rounds: int) -> None:
    """In each round, new chats take their turns at once. The ratio of the times is that of throughput."""

    def converse(url: str, chat: int) -> float:
        return mean(complete(url, chat_prompt(chat, turn), REPLY).first_token for turn in range(TURNS))

    def together(url: str, first: int) -> tuple[float, float]:
        start = time.perf_counter()
        with ThreadPoolExecutor(AT_ONCE) as clients:
            first_token = mean(clients.map(partial(converse, url), range(first, first + AT_ONCE)))
        return time.perf_counter() - start, first_token

    with tempfile.TemporaryDirectory() as directory, servers.both(directory) as urls:
        pairs = [in_turn(number, partial(together, first=number * AT_ONCE), urls) for number in range(rounds)]
    for i, measure in enumerate(["all their turns (throughput)", "mean first token"]):
        row(f"{AT_ONCE} chats at once, greedy: {measure}", [(ours[i], theirs[i]) for ours, theirs in pairs])


def main() -> None:
    parts = {part.__name__: part for part in (long, short, chats, concurrent)}
    parser = argparse.ArgumentParser(description=__doc__)
    for program in "kvhost", "llama_server", "model":
        parser.add_argument(program)
    parser.add_argument("--rounds", type=int, default=5, help="how often each measurement is made")
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for kvhost")
    args = parser.parse_args()
    if args.rounds < 1:
        parser.error("--rounds must be 1 or more")
    print("| Median time | kvhost | llama-server | Ratio (range) |\n|---|---|---|---|")
    for name in args.only:
        parts[name](Servers(args.kvhost, args.llama_server, args.model, args.set), args.rounds)


if __name__ == "__main__":
    main()
