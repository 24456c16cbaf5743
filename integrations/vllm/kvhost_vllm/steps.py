"""How long vLLM's steps take, so that kvhost can tell whether a load is quicker than computing.

vLLM tells a tier nothing of a step but that it has been scheduled. So this follows each request from its
first step until it has decoded a little, and sets what they completed beside the time between two schedules.
"""

import time
from dataclasses import dataclass

from vllm.v1.kv_offload.base import ReqContext

from kvhost_client.child import Message

# These show a step's fixed cost. Following a request for longer would cost time in every step.
_DECODED_TOKENS = 2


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

    def follow(self, context: ReqContext) -> None:
        """Start with a request's first step. What it has by then was a hit, and took no time."""
        self._followed[context.req_id] = _Followed(context, _completed(context))

    def forget(self, req_id: str) -> None:
        self._followed.pop(req_id, None)

    def finish(self, req_id: str) -> None:
        if followed := self._followed.get(req_id):
            followed.finished = True

    def measure(self) -> Message | None:
        """Describe the step that has completed since the last call, if a followed request was in it."""
        now = time.monotonic()
        seconds = now - self._last_schedule
        self._last_schedule = now
        prefills = []
        advanced = False
        for req_id, followed in list(self._followed.items()):
            completed = _completed(followed.context)
            prompt = followed.context.num_prompt_tokens or 0
            advanced = advanced or completed > followed.completed
            if min(completed, prompt) > followed.completed:
                prefills.append((followed.completed, min(completed, prompt)))
            followed.completed = completed
            if followed.finished or completed >= prompt + _DECODED_TOKENS:
                del self._followed[req_id]
        return {"op": "step", "prefills": prefills, "seconds": seconds} if advanced else None
