"""How long vLLM's steps take, so that kvhost can tell whether a load is quicker than computing.

vLLM tells a tier nothing of a step but that it has been scheduled. So this follows each request from its
first step until it has decoded a little, and sets what they completed beside the times of the schedules.

Under async scheduling two steps are in flight, and the time between two schedules may belong to either, by how
long `execute_model` blocks. What is sure is the time of a whole run: from the schedule of a prefill while none
was in flight, until none is again. Its steps share that by their tokens. Without async scheduling a run is one step.
"""

import time
from collections import deque
from dataclasses import dataclass

from vllm.v1.kv_offload.base import ReqContext

from kvhost_client.child import Message

# These show a step's fixed cost. Following a request for longer would cost time in every step.
_DECODED_TOKENS = 2
# A run that goes on is reported in parts of at least so many steps. A part's time can be off by one step's.
_PART_STEPS = 6
# A round of scheduling counts as long only if so many in a row were.
_ROUNDS = 3

_Prefills = list[tuple[int, int]]


@dataclass(slots=True)
class _Followed:
    context: ReqContext
    completed: int
    finished: bool = False


def _completed(context: ReqContext) -> int:
    return int((context.num_computed_tokens or 0) - (context.num_in_flight_tokens or 0))


class StepTimer:
    def __init__(self) -> None:
        self._followed: dict[str, _Followed] = {}
        self._last_schedule = 0.0
        self._rounds = deque([0.0], _ROUNDS)
        # When the run began, if there is one, and its completed steps with the times at which they were seen.
        self._run_start: float | None = None
        self._run: list[tuple[_Prefills, float]] = []

    @property
    def round_seconds(self) -> float:
        """How long a request that is passed over must wait until vLLM looks at it again."""
        return min(self._rounds)

    def follow(self, context: ReqContext) -> None:
        """Start with a request's first step. What it has by then was a hit, and took no time."""
        self._followed[context.req_id] = _Followed(context, _completed(context))

    def forget(self, req_id: str) -> None:
        self._followed.pop(req_id, None)

    def finish(self, req_id: str) -> None:
        if followed := self._followed.get(req_id):
            followed.finished = True

    def measure(self) -> list[Message]:
        """Follow a schedule, and describe the steps whose time is now known."""
        before, now = self._last_schedule, time.monotonic()
        self._last_schedule = now
        self._rounds.append(now - before)
        prefills, decoded, in_flight = self._advance()
        if self._run_start is None and not (prefills or in_flight):
            return [{"op": "step", "prefills": [], "seconds": now - before}] if decoded else []
        if self._run_start is None:
            self._run_start = before
        if prefills:
            self._run.append((prefills, now))
        if in_flight:
            return self._report(_PART_STEPS) if len(self._run) >= 2 * _PART_STEPS else []
        steps = self._report(len(self._run))
        self._run_start = None
        return steps

    def _advance(self) -> tuple[_Prefills, bool, bool]:
        """Return what was prefilled since the last call, whether anything was decoded, and whether a prefill runs."""
        prefills = []
        decoded = in_flight = False
        for req_id, followed in list(self._followed.items()):
            context = followed.context
            completed = _completed(context)
            prompt = context.num_prompt_tokens or 0
            if min(completed, prompt) > followed.completed:
                prefills.append((followed.completed, min(completed, prompt)))
            elif completed > followed.completed:
                decoded = True
            followed.completed = completed
            if followed.finished or completed >= prompt + _DECODED_TOKENS:
                del self._followed[req_id]
            elif completed < prompt and context.num_in_flight_tokens:
                in_flight = True
        return prefills, decoded, in_flight

    def _report(self, count: int) -> list[Message]:
        """Share the time of the run's first steps among them."""
        steps, self._run = self._run[:count], self._run[count:]
        if not steps or self._run_start is None:
            return []
        seconds = steps[-1][1] - self._run_start
        self._run_start += seconds
        tokens = [sum(end - start for start, end in prefills) for prefills, _ in steps]
        return [
            {"op": "step", "prefills": prefills, "seconds": seconds * own / sum(tokens)}
            for (prefills, _), own in zip(steps, tokens, strict=True)
        ]
