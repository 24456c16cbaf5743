"""The tier that vLLM calls. It keeps track of what was asked; kvhost does the work."""

import itertools
import os
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from vllm.v1.kv_offload.base import Locality, LookupResult, Medium, ReqContext
from vllm.v1.kv_offload.tiering.base import JobResult, SecondaryTierManager, TransferJob

from kvhost_client.child import Message
from kvhost_client.keeper import Keeper
from kvhost_client.settings import Settings
from kvhost_vllm import engine, metrics, rows
from kvhost_vllm.events import Events
from kvhost_vllm.release import RELEASE
from kvhost_vllm.steps import StepTimer

_HIT, _MISS, _RETRY = LookupResult.HIT, LookupResult.MISS, LookupResult.RETRY


@dataclass(slots=True)
class _Request:
    context: ReqContext
    chain: int
    # Each request has its own, so a newer one never gets a stale miss. kvhost merges the questions.
    answers: dict[bytes, LookupResult] = field(default_factory=dict)
    hinted: bool = False


class KVHostTier(SecondaryTierManager):
    medium = Medium.STORAGE

    def __init__(
        self,
        offloading_spec: Any,
        primary_kv_view: memoryview,
        tier_type: str,
        *,
        locality: str | None = None,
        enable_kv_events: bool = False,
        **entry: Any,
    ) -> None:
        settings = Settings(**{name: entry.pop(name) for name in Settings.names() if name in entry})
        super().__init__(offloading_spec, primary_kv_view, tier_type, **entry)
        self.locality = Locality(locality) if locality is not None else None
        self._chunk_tokens: int = max(offloading_spec.tokens_per_block) * offloading_spec.blocks_per_chunk
        hello = engine.describe(offloading_spec, self.block_size_bytes) | {"chunk_tokens": self._chunk_tokens}
        hello["events"] = bool(enable_kv_events and offloading_spec.kv_events_config.enable_kv_cache_events)
        if enable_kv_events and not hello["events"]:
            RELEASE.logger.warning("enable_kv_events has no effect until --kv-events-config turns vLLM's events on")
        hello["segments"] = segments = rows.open_segments(primary_kv_view)
        self._fds = [segment["fd"] for segment in segments]
        self._metrics = metrics.Collected()
        try:
            self._keeper = Keeper(settings, hello, self._metrics, RELEASE.logger)
        except BaseException:
            self._close_rows()
            raise
        self._ids = itertools.count(1)
        self._requests: dict[str, _Request] = {}
        self._unasked: dict[str, list[bytes]] = {}
        self._lookups: dict[int, tuple[_Request, list[bytes]]] = {}
        self._jobs: dict[int, TransferJob] = {}
        self._results: list[JobResult] = []
        self._steps = StepTimer()
        self._events = Events(self.locality)

    def lookup(self, key: bytes, req_context: ReqContext) -> LookupResult:
        request = self._request(req_context)
        answer = request.answers.get(key)
        if answer is None:
            answer = request.answers[key] = _RETRY
            self._unasked.setdefault(req_context.req_id, []).append(key)
        return answer

    def on_schedule_end(self, context: Any) -> None:
        self._time_step(context)
        for req_id, keys in self._unasked.items():
            self._ask(self._requests[req_id], keys)
        self._unasked.clear()
        if self._keeper.child is not None:
            self._keeper.child.flush()

    def on_request_finished(self, req_context: ReqContext) -> None:
        request = self._requests.pop(req_context.req_id, None)
        self._unasked.pop(req_context.req_id, None)
        self._steps.finish(req_context.req_id)
        for lookup_id in [lookup_id for lookup_id, (asker, _) in self._lookups.items() if asker is request]:
            del self._lookups[lookup_id]
            self._keeper.send({"op": "withdraw", "id": lookup_id})

    def submit_store(self, job_metadata: TransferJob) -> None:
        self._submit("store", job_metadata)

    def submit_load(self, job_metadata: TransferJob) -> None:
        self._submit("load", job_metadata)

    def get_finished_jobs(self) -> list[JobResult]:
        self._poll()
        results, self._results = self._results, []
        return results

    def take_events(self) -> list[Any]:
        return self._events.take()

    def drain_jobs(self) -> None:
        while self._jobs and self._keeper.child is not None:
            self._keeper.child.wait()
            self._poll()

    def shutdown(self) -> None:
        self.drain_jobs()
        self._keeper.close()
        self._close_rows()

    @classmethod
    def build_metric_definitions(cls, extra_config: Message) -> Message:
        return metrics.definitions()

    def get_stats(self) -> Any:
        return self._metrics.take()

    def _time_step(self, context: Any) -> None:
        for req_id in context.preempted_req_ids:
            self._steps.forget(req_id)
        if step := self._steps.measure():
            self._keeper.send(step)
        for req_id in context.new_req_ids:
            if request := self._requests.get(req_id):
                self._steps.follow(request.context)

    def _request(self, context: ReqContext) -> _Request:
        request = self._requests.get(context.req_id)
        if request is None:
            request = self._requests[context.req_id] = _Request(context, next(self._ids))
        return request

    def _ask(self, request: _Request, keys: list[bytes]) -> None:
        # A request's first lookup is its eviction hint too, and a hint runs from head to tail.
        keys.sort(key=lambda key: request.context.get_offload_key_position(key) or 0)
        lookup_id, chain, request.hinted = next(self._ids), 0 if request.hinted else request.chain, True
        self._lookups[lookup_id] = request, keys
        if not self._keeper.send({"op": "lookup", "id": lookup_id, "chain": chain} | self._name(keys, request.context)):
            self._answer(lookup_id, [])

    def _submit(self, op: str, job: TransferJob) -> None:
        self._jobs[job.job_id] = job
        chain = self._request(job.req_context).chain
        message = {"op": op, "id": job.job_id, "chain": chain, "rows": job.chunk_ids.tolist()}
        if not self._keeper.send(message | self._name(job.keys, job.req_context)):
            self._finish(job.job_id, [])

    def _name(self, keys: Collection[bytes], context: ReqContext) -> Message:
        ends = [context.get_offload_key_position(key) or 1 for key in keys]
        return {"keys": list(keys), "positions": [(end - 1) // self._chunk_tokens for end in ends]}

    def _poll(self) -> None:
        for report in self._keeper.receive():
            for lookup in report.get("lookups", ()):
                self._answer(lookup["id"], lookup["ok"])
            self._events.evicted(report.get("evicted", ()))
            for job in report.get("jobs", ()):
                self._events.stored(self._jobs[job["id"]], job)
                self._finish(job["id"], job["ok"], job.get("seconds"))
        if self._keeper.ready:
            return
        for lookup_id in list(self._lookups):
            self._answer(lookup_id, [])
        # vLLM reuses a job's rows once it has the result, so that waits until no process can write there.
        if self._keeper.replace_if_gone():
            self._events.restarted()
            for job_id in list(self._jobs):
                self._finish(job_id, [])

    def _answer(self, lookup_id: int, hits: list[bool]) -> None:
        if lookup_id in self._lookups:
            request, keys = self._lookups.pop(lookup_id)
            for key, hit in itertools.zip_longest(keys, hits):
                if request.answers.get(key) is _RETRY:
                    request.answers[key] = _HIT if hit else _MISS

    def _finish(self, job_id: int, outcomes: list[bool], seconds: float | None = None) -> None:
        job = self._jobs.pop(job_id)
        done = list(itertools.compress(job.keys, outcomes))
        result = JobResult(
            job_id, len(done) == len(job.keys), transfer_time=seconds, transfer_bytes=len(done) * self.block_size_bytes
        )
        if job.is_promotion and not result.success:
            result.successful_keys = done
            # A request that still saw a hit would ask for the same load for ever.
            failed = set(job.keys).difference(done)
            for request in self._requests.values():
                request.answers.update(dict.fromkeys(request.answers.keys() & failed, _MISS))
        elif not job.is_promotion and (owner := self._requests.get(job.req_context.req_id)):
            # If it is preempted, it will want what it missed and then stored itself.
            for key in done:
                if owner.answers.get(key) is _MISS:
                    del owner.answers[key]
        self._results.append(result)

    def _close_rows(self) -> None:
        while self._fds:
            os.close(self._fds.pop())
