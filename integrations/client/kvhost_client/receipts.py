"""Receipts for an engine that tells nothing of its requests. Each lookup stands for one, with the loads that follow."""

import itertools
import math
import time
from dataclasses import dataclass, field

from kvhost_client.calls import Call, Piece
from kvhost_client.child import Message

# After this long with no load under way, the engine is taken not to want what was found.
_LOAD_SECONDS = 2.0


@dataclass(eq=False)
class _Prompt:
    arrived: float
    tokens: int
    # The first piece of each value.
    heads: list[Piece]
    # How many leading values were found, and the keys of those that no load has asked for yet.
    found: int
    unasked: set[bytes]
    waited: float
    active_at: float
    loaded: set[bytes] = field(default_factory=set)


class Receipts:
    def __init__(self) -> None:
        self._open: list[_Prompt] = []

    def follow(self, calls: list[Call]) -> list[Message]:
        """Take in the calls that have ended, and return the messages for the prompts that will get no more loads."""
        now = time.monotonic()
        for call in calls:
            if call.result.done() and call.op in ("lookup", "load"):
                self._take_in(call, now)
        idle_until = min((call.began for call in calls if call.op == "load" and not call.result.done()), default=now)
        ended = {p: None for p in self._open if not p.unasked or idle_until > p.active_at + _LOAD_SECONDS}
        self._open = [prompt for prompt in self._open if prompt not in ended]
        return [_message(prompt, now) for prompt in ended]

    def _take_in(self, call: Call, now: float) -> None:
        heads = [next(pieces) for _, pieces in itertools.groupby(call.pieces, lambda piece: piece.value)]
        worked = [call.result.result()[head.value] for head in heads]
        if call.op == "load":
            keys = {head.key for head in heads}
            if prompt := next((prompt for prompt in self._open if not prompt.unasked.isdisjoint(keys)), None):
                prompt.unasked -= keys
                prompt.loaded.update(head.key for head in itertools.compress(heads, worked))
                prompt.waited += now - call.began
                prompt.active_at = now
        elif call.tokens and heads:
            found = [*worked, False].index(False)
            unasked = {head.key for head in heads[:found]}
            self._open.append(_Prompt(call.began, call.tokens, heads, found, unasked, now - call.began, now))


def _message(prompt: _Prompt, now: float) -> Message:
    # Several values may share their tokens, as one for each rank or pool.
    chunks = math.gcd(prompt.tokens, len(prompt.heads))
    stride, chunk_tokens = len(prompt.heads) // chunks, prompt.tokens // chunks
    loaded = [*(head.key in prompt.loaded for head in prompt.heads), False].index(False)
    heads = prompt.heads[::stride]
    receipt = {
        "chunk_tokens": chunk_tokens,
        "offered": prompt.found // stride * chunk_tokens,
        "loaded": loaded // stride * chunk_tokens,
        "began": time.time() - (now - prompt.arrived),
        "waited": prompt.waited,
    }
    keys, lengths = [head.key for head in heads], [head.length for head in heads]
    return {"op": "receipt", "keys": keys, "lengths": lengths, "positions": list(range(chunks)), "receipt": receipt}
