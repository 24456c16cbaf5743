"""The tier's KV events, which vLLM publishes with its own."""

import base64
import itertools
from collections.abc import Iterable

from vllm.v1.kv_offload.base import Locality, Medium, OffloadingEvent
from vllm.v1.kv_offload.tiering.base import TransferJob

from kvhost_client.child import Message
from kvhost_vllm.names import Names


class Events:
    def __init__(self, locality: Locality | None, names: Names) -> None:
        self._names = names
        self._locality = locality
        self._unread: list[OffloadingEvent] = []
        # The keys whose eviction kvhost will report, by its names for them.
        self._followed: dict[bytes, bytes] = {}

    def stored(self, job: TransferJob, answer: Message) -> None:
        followed = answer.get("followed", False)
        if keys := list(itertools.compress(job.keys, answer.get("kept", ()))):
            self._add(keys, removed=False, removal_expected=followed, req_context=job.req_context)
        if followed:
            self._followed.update(zip(self._names.of(keys, job.req_context), keys, strict=True))

    def evicted(self, names: Iterable[str]) -> None:
        if keys := [self._followed.pop(name) for name in map(base64.b64decode, names) if name in self._followed]:
            self._add(keys, removed=True)

    def restarted(self) -> None:
        """A new kvhost knows none of the keys, and would never report them."""
        if self._followed:
            self._add(list(self._followed.values()), removed=True)
            self._followed.clear()

    def take(self) -> list[OffloadingEvent]:
        events, self._unread = self._unread, []
        return events

    def _add(self, keys: list[bytes], **fields: object) -> None:
        self._unread.append(OffloadingEvent(keys=keys, medium=Medium.STORAGE, locality=self._locality, **fields))
