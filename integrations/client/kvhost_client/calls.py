"""One lookup, load or store of an engine's: its pieces, how far it has come, and when its time is up."""

import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from kvhost_client.child import Message
from kvhost_client.pools import Span

# A longer value is kept as several pieces, each a chunk of its own. So a connector can be opened before any length
# is known, and the copies of one value overlap with its I/O. Stored chunks depend on this size.
PIECE_BYTES = 4 << 20
# Whatever job_timeout says: SGLang fails a rank whose flush waits 60 s, and LMCache's locks on its memory expire.
_MOST_SECONDS = 50.0
# The setting for the speed that loads are weighed against, since neither engine tells its own. The default is what
# SGLang's deadline for a prefetch assumes. It is low for a GPU, so that no load that pays is given up.
PREFILL_RATE = "prefill_tokens_per_second"
_DEFAULT_PREFILL_RATE = 4096


def assumed_speed(given: Message) -> Message:
    """Return the part of kvhost's hello that a user's settings give."""
    rate = given.get(PREFILL_RATE, _DEFAULT_PREFILL_RATE)
    if isinstance(rate, bool) or not isinstance(rate, int | float) or not rate >= 1:
        raise ValueError(f"{PREFILL_RATE}: {rate!r} is not a number of tokens, such as 20000")
    return {"assumed_prefill_rate": rate}


class Value(NamedTuple):
    # With the engine's identity, it says everything that decides the bytes.
    name: str
    # Its bytes, in order. They must stay valid until the call has ended. A lookup reads only their lengths.
    spans: Sequence[Span]
    # The cache salt, if the engine tells it. It labels the value with its tenant.
    salt: str = ""


class Piece(NamedTuple):
    # Its place among its call's pieces, and that of its value among the values.
    number: int
    value: int
    key: bytes
    length: int
    spans: list[Span]
    salt: str


class Call:
    def __init__(self, op: str, values: Sequence[Value], tokens: int, status: Message) -> None:
        """The values spare the engine `tokens` of prefill. `status` is kvhost's, and has the rule for waiting."""
        self.op = op
        self.tokens = tokens
        self.result: Future[list[bool]] = Future()
        self.pieces: list[Piece] = []
        # For each value, how many of its pieces have not been found, loaded or stored.
        self._lacking: list[int] = []
        for value in values:
            self._add(value)
        self.unsent = deque(self.pieces)
        # When it was given up. It then waits only for kvhost to let go of the engine's memory.
        self.stopped_at: float | None = None
        self._came = [False] * len(self.pieces)
        self._leading = 0

        rule = status["credit"]
        longest = min(status["lookup_timeout" if op == "lookup" else "job_timeout"], _MOST_SECONDS)
        # No request waits for a store.
        credit = longest if op == "store" else rule["seconds"] + tokens * rule["per_token"]
        self.began = now = time.monotonic()
        self._latest = now + longest
        self.deadline: float = min(now + credit, self._latest)
        self._earned_per_byte = tokens * rule["earned_per_token"] / max(sum(piece.length for piece in self.pieces), 1)

    def note(self, piece: Piece) -> None:
        """Count a piece that has worked. A leading one earns the time that it would have taken to compute."""
        self._lacking[piece.value] -= 1
        self._came[piece.number] = True
        while self._leading < len(self.pieces) and self._came[self._leading]:
            earned = self.pieces[self._leading].length * self._earned_per_byte
            self.deadline = min(self.deadline + earned, self._latest)
            self._leading += 1

    def expire(self) -> None:
        self._latest = self.deadline = 0.0

    def end(self) -> None:
        if not self.result.done():
            self.result.set_result([lacking == 0 for lacking in self._lacking])

    def _add(self, value: Value) -> None:
        pieces = _cut(value.spans)
        length = sum(span.length for span in value.spans)
        for number, spans in enumerate(pieces):
            key = f"{number} of {length} {value.name}".encode(errors="surrogatepass")
            piece_bytes = sum(span.length for span in spans)
            self.pieces.append(Piece(len(self.pieces), len(self._lacking), key, piece_bytes, spans, value.salt))
        # Nothing is kept of an empty value, so it never hits.
        self._lacking.append(len(pieces) or 1)


def _cut(spans: Sequence[Span]) -> list[list[Span]]:
    """Return the spans of each piece of a value."""
    pieces: list[list[Span]] = []
    room = 0
    for address, length in spans:
        while length:
            if not room:
                pieces.append([])
                room = PIECE_BYTES
            taken = min(length, room)
            pieces[-1].append(Span(address, taken))
            address += taken
            length -= taken
            room -= taken
    return pieces
