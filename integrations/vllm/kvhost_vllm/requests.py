"""What the tier knows of each of vLLM's requests, and how long each may wait for kvhost.

kvhost decides the credits (host/internal/tier/visit.go). They are enforced here, where a frozen kvhost cannot
prevent it.
"""

import threading
from dataclasses import dataclass, field

from vllm.v1.kv_offload.base import LookupResult, ReqContext
from vllm.v1.kv_offload.tiering.base import TransferJob

from kvhost_client.child import Message
from kvhost_vllm.handoff import HandOff

# A request that is this share of another's length, and needs all of its load, may wait as long as that one.
_SIMILAR_LENGTH = 3 / 4


@dataclass(slots=True, eq=False)
class Request:
    context: ReqContext
    # Its name for kvhost.
    chain: int
    # Each request has its own, so a newer one never gets a stale miss. kvhost merges the questions.
    answers: dict[bytes, LookupResult] = field(default_factory=dict)
    # vLLM asks for one of these only if its row has been evicted. To load it again could go on for ever.
    promoted: set[bytes] = field(default_factory=set)
    # It may wait for `credit` seconds after `since`, when one of its calls last began or ended.
    # The credit is None until kvhost has told it.
    since: float = 0.0
    credit: float | None = None
    # When it began to wait for another request's load, if it has.
    following_since: float | None = None
    hand_off: HandOff | None = None
    # Set while another connector brings its KV from a prefiller.
    is_served: bool = False
    # When its first step was scheduled.
    started: float = 0.0
    # Whether the running kvhost has been told of it.
    announced: bool = False

    def is_overdue(self, now: float, rule: Message) -> bool:
        return now > self.since + (self.first_credit(rule) if self.credit is None else self.credit)

    def first_credit(self, rule: Message) -> float:
        return float(rule["seconds"] + rule["per_token"] * self.tokens_to_compute())

    def tokens_to_compute(self) -> int:
        return (self.context.num_prompt_tokens or 0) - self.local_tokens()

    def local_tokens(self) -> int:
        """Return how much of the prompt vLLM has found on the GPU. It tells a tier in no public way."""
        scheduler = getattr(self.context, "_scheduler", None)
        status = scheduler and scheduler._req_status.get(self.context.req_id)
        return int(status.num_locally_computed_tokens) if status else 0

    def end_of(self, key: bytes) -> int:
        """Return the position at which a key's chunk ends; 0 if the prompt does not have it."""
        return self.context.get_offload_key_position(key) or 0

    def restart(self) -> None:
        """Forget what was found before a preemption."""
        self.answers.clear()
        self.promoted.clear()
        self.credit = self.following_since = None
        self.is_served = False

    @property
    def prefills(self) -> bool:
        return self.hand_off is not None and self.hand_off.prefills


@dataclass(slots=True)
class Lookup:
    request: Request
    keys: list[bytes]


@dataclass(slots=True)
class Job:
    request: Request
    job: TransferJob
    # In the order in which kvhost has them.
    keys: list[bytes]
    # A load's keys that have come so far.
    verified: list[bytes] = field(default_factory=list)
    # Set once vLLM has a load's result, although kvhost may still write to the rows of its other keys.
    release: threading.Event | None = None

    def serves_as_well(self, other: Request) -> bool:
        """Return whether another request has as good a reason to wait for this load as its owner."""
        similar = other.tokens_to_compute() >= _SIMILAR_LENGTH * self.request.tokens_to_compute()
        return similar and other.end_of(self.keys[-1]) > 0
