"""The tier that vLLM calls. It keeps track of what was asked; kvhost does the work."""

import functools
import itertools
import os
import threading
import time
from typing import Any

from vllm.v1.kv_offload.base import Locality, LookupResult, Medium, OffloadPolicy, ReqContext, get_offload_group_idx
from vllm.v1.kv_offload.tiering.base import JobResult, SecondaryTierManager, SecondaryTierRequestContext, TransferJob

from kvhost_client.child import Message
from kvhost_client.keeper import Keeper
from kvhost_client.settings import Settings
from kvhost_vllm import engine, handoff, metrics
from kvhost_vllm.events import Events
from kvhost_vllm.leftovers import Leftovers
from kvhost_vllm.names import Names
from kvhost_vllm.receipts import Receipts
from kvhost_vllm.release import RELEASE
from kvhost_vllm.requests import Job, Lookup, Request
from kvhost_vllm.steps import StepTimer

_HIT, _MISS, _RETRY = LookupResult.HIT, LookupResult.MISS, LookupResult.RETRY
# kvhost answers the end of a credit at once. If it has not after so long, no new request waits for it.
_FROZEN_SECONDS = 0.05
# A server does not pause, sleep or shut down while a job is open. A healthy store needs less than this for the last.
_STOP_SECONDS = 2.0


@functools.cache
def _warn_unshared() -> None:
    RELEASE.logger.warning(
        "Requests ask for a hand-off, but kvhost stores nothing that another server can load, so decoders compute "
        "each prompt again. Give both a shared connector or nixl, and this one a role that stores."
    )


class KVHostTier(SecondaryTierManager):
    medium = Medium.STORAGE
    # Only KVHostConnector can answer a router, so it sets this. Beside another connector, hand-offs are that one's.
    hands_off = False
    # It sets this too, since it sees when vLLM has room for a request. Until then a wait costs nothing.
    is_told_of_turns = False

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
        segments = engine.take_rows(offloading_spec, primary_kv_view)
        self._fds = [segment["fd"] for segment in segments]
        settings = Settings(**{name: entry.pop(name) for name in Settings.names() if name in entry})
        super().__init__(offloading_spec, primary_kv_view, tier_type, **entry)
        self.locality = Locality(locality) if locality is not None else None
        self._chunk_tokens: int = max(offloading_spec.tokens_per_block) * offloading_spec.blocks_per_chunk
        hello = engine.describe(offloading_spec, self.block_size_bytes) | {"chunk_tokens": self._chunk_tokens}
        groups = offloading_spec.config.groups
        self._group_indices = {group.group_id: index for index, group in enumerate(groups)}
        hello["groups"] = [
            {"tokens": g.tokens_per_block * offloading_spec.blocks_per_chunk, "window": g.sliding_window_size_in_chunks}
            for g in groups
        ]
        hello["events"] = bool(enable_kv_events and offloading_spec.kv_events_config.enable_kv_cache_events)
        if enable_kv_events and not hello["events"]:
            RELEASE.logger.warning("enable_kv_events has no effect until --kv-events-config turns vLLM's events on")
        hello["segments"] = segments
        self._names = Names(engine.calling_config(), offloading_spec.tokens_per_hash)
        self._told_off = ""
        self._leftovers = Leftovers(offloading_spec, primary_kv_view)
        self.has_siblings = engine.is_under_multi_connector()
        self._receipts = Receipts(offloading_spec, self._names, self._chunk_tokens)
        try:
            self._keeper = Keeper(settings, hello | metrics.about(engine.calling_config()), None, RELEASE.logger)
        except BaseException:
            self._close_rows()
            raise
        self.connector = self._keeper.connector
        self._ids = itertools.count(1)
        self._requests: dict[str, Request] = {}
        self._chains: dict[int, Request] = {}
        # Those that have been preempted, until they run again.
        self._preempted: set[Request] = set()
        self._unasked: dict[Request, list[bytes]] = {}
        self._lookups: dict[int, Lookup] = {}
        self._jobs: dict[int, Job] = {}
        self._results: list[JobResult] = []
        # When a credit ended, if kvhost has not been heard since.
        self._unheard_since: float | None = None
        self._polled_at = 0.0
        self._core = engine.calling_core()
        self._stopping_since: float | None = None
        self._steps = StepTimer()
        self._events = Events(self.locality, self._names)

    def on_new_request(self, req_context: ReqContext) -> SecondaryTierRequestContext:
        self._names.admit(req_context)
        self._leftovers.note(self._names.salt(req_context))
        request, hand_off = self._request(req_context), handoff.read(req_context.kv_transfer_params)
        if self.hands_off:
            request.hand_off = hand_off
        else:
            request.is_served = self.has_siblings and hand_off is not None and hand_off.decodes
        self._announce(request)
        return SecondaryTierRequestContext(
            OffloadPolicy.REQUEST_LEVEL if request.prefills else OffloadPolicy.CHUNK_LEVEL
        )

    def lookup(self, key: bytes, req_context: ReqContext) -> LookupResult:
        request = self._request(req_context)
        if key in request.promoted or request.is_served:
            return _MISS
        answer = request.answers.get(key)
        if answer is None:
            if not self._names.shares(key, req_context):
                return _MISS
            answer = request.answers[key] = _RETRY
            self._unasked.setdefault(request, []).append(key)
        return answer

    def on_schedule_end(self, context: Any) -> None:
        self._follow_step(context)
        if (off := self._names.off) != self._told_off and self._keeper.send({"op": "off", "reason": off}):
            self._told_off = off
        for request, keys in self._unasked.items():
            self._ask(request, keys)
        self._unasked.clear()
        self._cancel_jobs_if_stopping()
        self._keeper.flush()

    def on_request_finished(self, req_context: ReqContext) -> None:
        self._steps.finish(req_context.req_id)
        if request := self._requests.pop(req_context.req_id, None):
            del self._chains[request.chain]
            self._preempted.discard(request)
            self._unasked.pop(request, None)
            self._stop_waiting(request)
            may_load = req_context.load_tier_filter.allows(self.medium, self.locality)
            self._keeper.send({"op": "finish", "chain": request.chain} | self._receipts.of(req_context, may_load))
            if not self._requests:
                self._keeper.flush()  # No step may follow.

    def submit_store(self, job_metadata: TransferJob) -> None:
        self._leftovers.clear(job_metadata)
        self._submit("store", self._names.shareable(job_metadata))

    def submit_load(self, job_metadata: TransferJob) -> None:
        request = self._request(job_metadata.req_context)
        request.promoted.update(job_metadata.keys)
        request.since = time.monotonic()
        self._submit("load", job_metadata)

    def get_finished_jobs(self) -> list[JobResult]:
        self._poll()
        results, self._results = self._results, []
        return results

    def take_events(self) -> list[Any]:
        return self._events.take()

    def drain_jobs(self) -> None:
        """Wait only for the copies that are under way. A store whose rows have been copied goes on by itself."""
        self._keeper.send({"op": "drain"})
        while self._jobs:
            self._keeper.wait()
            self._poll()

    def shutdown(self) -> None:
        self.drain_jobs()
        self._keeper.close()
        self._close_rows()

    @classmethod
    def build_metric_definitions(cls, extra_config: Message) -> Message:
        metrics.publish(engine.calling_config())
        return {}

    def take_turn(self, req_id: str) -> bool:
        """End the wait of a request that vLLM could run now, if its credit is spent. Return whether it was."""
        request = self._requests[req_id]
        spent = request.is_overdue(self._polled_at, self._keeper.status["credit"])
        return spent and request in self._waiting() and self._end_wait_if_overdue(request)

    def has_followed_long_enough(self, req_id: str) -> bool:
        """Return whether a request has spent its credit on another's load, for which vLLM makes it wait."""
        request = self._requests[req_id]
        loads = [job for job in self._open_loads() if job.request is not request and request.end_of(job.keys[0])]
        if all(load.serves_as_well(request) for load in loads):
            return False
        now = time.monotonic()
        request.following_since = request.following_since or now
        return now > request.following_since + request.first_credit(self._keeper.status["credit"])

    def hand_off_reply(self, req_id: str) -> Message | None:
        """Return the kv_transfer_params of a request that has run to its end, if it is a prefiller's."""
        request = self._requests.get(req_id)
        if request is None or not request.prefills:
            return None
        status = self._keeper.status
        if status["up"] and not status["shares"]:
            _warn_unshared()
        works = self._keeper.ready and status["healthy"] and status["shares"] and self.access_mode.can_write
        tokens = request.context.num_prompt_tokens if works and not self._names.off else 0
        return handoff.reply(tokens, time.monotonic() - request.started, status.get("peer_address", ""))

    def _cancel_jobs_if_stopping(self) -> None:
        if not (self._jobs and self._core and engine.is_stopping(self._core)):
            self._stopping_since = None
        elif self._stopping_since is None:
            self._stopping_since = time.monotonic()
        elif time.monotonic() > self._stopping_since + _STOP_SECONDS:
            self._keeper.send({"op": "drain"})

    def _follow_step(self, context: Any) -> None:
        for request in filter(None, map(self._requests.get, context.preempted_req_ids)):
            self._steps.forget(request.context.req_id)
            self._preempted.add(request)
            request.restart()
        for step in self._steps.measure():
            self._keeper.send(step)
        started = [request for request in self._preempted if request.context.num_computed_tokens]
        started += filter(None, map(self._requests.get, context.new_req_ids))
        for request in dict.fromkeys(started):
            self._preempted.discard(request)
            self._unasked.pop(request, None)
            self._stop_waiting(request)
            request.started = time.monotonic()
            self._keeper.send({"op": "start", "chain": request.chain, "tokens": request.context.num_computed_tokens})
            # One that resumes may have run a step by now, whose time is not known.
            if request.context.req_id in context.new_req_ids:
                self._steps.follow(request.context)

    def _request(self, context: ReqContext) -> Request:
        request = self._requests.get(context.req_id)
        if request is None:
            request = Request(context, next(self._ids))
            self._requests[context.req_id] = self._chains[request.chain] = request
        return request

    def _announce(self, request: Request) -> None:
        if not request.announced:
            message = {"op": "arrive", "chain": request.chain, "tokens": request.context.num_prompt_tokens}
            if request.hand_off:
                message["hand_off"] = request.hand_off.describe()
            request.announced = self._keeper.send(message)

    def _ask(self, request: Request, keys: list[bytes]) -> None:
        self._announce(request)
        keys.sort(key=request.end_of)
        lookup_id = next(self._ids)
        self._lookups[lookup_id] = Lookup(request, keys)
        request.since = time.monotonic()
        message = {"op": "lookup", "id": lookup_id, "local": request.local_tokens(), "round": self._steps.round_seconds}
        frozen = self._unheard_since is not None and request.since > self._unheard_since + _FROZEN_SECONDS
        if frozen or not self._keeper.send(message | self._name(keys, request)):
            self._answer({"id": lookup_id})

    def _submit(self, op: str, job: TransferJob) -> None:
        request = self._request(job.req_context)
        rows = dict(zip(job.keys, job.chunk_ids.tolist(), strict=True))
        # A load that ends early is of use as far as its leading chunks go.
        keys = sorted(rows, key=request.end_of) if job.is_promotion else list(rows)
        self._jobs[job.job_id] = Job(request, job, keys)
        message = {"op": op, "id": job.job_id, "rows": [rows[key] for key in keys]}
        if request.prefills and any(request.answers.get(key) is not _MISS for key in keys):
            message["if_absent"] = True
        if not self._keeper.send(message | self._name(keys, request)):
            self._finish({"id": job.job_id})

    def _name(self, keys: list[bytes], request: Request) -> Message:
        ends = [request.end_of(key) or self._chunk_tokens for key in keys]
        message = {"chain": request.chain, "keys": self._names.of(keys, request.context), "ends": ends}
        if salt := self._names.salt(request.context):
            message["salts"] = [salt] * len(keys)
        if len(self._group_indices) > 1:
            message["groups"] = [self._group_indices[get_offload_group_idx(key)] for key in keys]
        return message

    def _poll(self) -> None:
        # The time is read first, so that an answer that waited for us is never taken for a late one.
        now = time.monotonic()
        for report in self._keeper.receive():
            self._unheard_since = None
            self._take_in(report, now)
        if self._keeper.ready:
            self._polled_at = now
            for request in () if self.is_told_of_turns else self._waiting():
                self._end_wait_if_overdue(request)
            return
        for request in self._waiting():
            self._stop_waiting(request)
        # vLLM reuses a job's rows once it has the result, so that waits until no process can write there.
        if self._keeper.replace_if_gone():
            self._events.restarted()
            self._told_off = ""
            for request in self._requests.values():
                request.announced = False
            for job_id in list(self._jobs):
                self._finish({"id": job_id})

    def _take_in(self, report: Message, now: float) -> None:
        for credit in report.get("credits", ()):
            if request := self._chains.get(credit["chain"]):
                request.credit = credit["seconds"]
        for progress in report.get("loading", ()):
            job = self._jobs[progress["id"]]
            job.verified += [job.keys[index] for index in progress["verified"]]
        self._events.evicted(report.get("evicted", ()))
        for answer in report.get("jobs", ()):
            job = self._jobs[answer["id"]]
            if job.job.is_promotion:
                job.request.since = now
            self._events.stored(job.job, answer)
            self._finish(answer)
        for answer in report.get("lookups", ()):
            if lookup := self._lookups.get(answer["id"]):
                lookup.request.since = now
                self._answer(answer)

    def _open_loads(self) -> list[Job]:
        return [job for job in self._jobs.values() if job.job.is_promotion and job.release is None]

    def _waiting(self) -> set[Request]:
        return {lookup.request for lookup in self._lookups.values()} | {job.request for job in self._open_loads()}

    def _end_wait_if_overdue(self, request: Request) -> bool:
        overdue = request.is_overdue(self._polled_at, self._keeper.status["credit"])
        if overdue:
            self._keeper.send({"op": "overdue", "chain": request.chain})
            self._unheard_since = self._unheard_since or self._polled_at
            self._stop_waiting(request)
        return overdue

    def _stop_waiting(self, request: Request) -> None:
        """Answer a request's lookups with misses, and end its loads with the chunks that have come."""
        self._withdraw_lookups(request)
        for job in self._open_loads():
            if job.request is request:
                self._keeper.send({"op": "cancel", "id": job.job.job_id})
                job.release = threading.Event()
                self._give_result(job, job.verified)

    def _withdraw_lookups(self, request: Request) -> None:
        for lookup_id in [lookup_id for lookup_id, lookup in self._lookups.items() if lookup.request is request]:
            self._keeper.send({"op": "withdraw", "id": lookup_id})
            self._answer({"id": lookup_id})

    def _answer(self, answer: Message) -> None:
        """An answer with `upto` is for the chunks that end by then. Another will follow their load."""
        upto = answer.get("upto")
        lookup = self._lookups[answer["id"]] if upto else self._lookups.pop(answer["id"])
        request = lookup.request
        for key, hit in itertools.zip_longest(lookup.keys, answer.get("ok", ())):
            if request.answers.get(key) is _RETRY and not (upto and request.end_of(key) > upto):
                request.answers[key] = _HIT if hit else _MISS

    def _finish(self, answer: Message) -> None:
        """Follow the end of a job in kvhost, after which nothing touches its rows."""
        job = self._jobs.pop(answer["id"])
        if job.release is not None:
            job.release.set()
        else:
            self._give_result(job, list(itertools.compress(job.keys, answer.get("ok", ()))), answer.get("seconds"))

    def _give_result(self, job: Job, done: list[bytes], seconds: float | None = None) -> None:
        whole, owner = len(done) == len(job.keys), job.request
        result = JobResult(job.job.job_id, whole, transfer_time=seconds)
        result.transfer_bytes = len(done) * self.block_size_bytes
        self._results.append(result)
        if not job.job.is_promotion:
            # If it is preempted, it will want what it missed and then stored itself.
            for key in done:
                if owner.answers.get(key) is _MISS:
                    del owner.answers[key]
        elif not whole:
            result.successful_keys, result.deferred_release = done, job.release
            self._withdraw_lookups(owner)
            if owner.chain in self._chains:
                # Those who waited for the same chunks must not each wait for them again, in turn.
                failed = set(job.keys).difference(done)
                for request in self._requests.values():
                    request.answers.update(dict.fromkeys(request.answers.keys() & failed, _MISS))

    def _close_rows(self) -> None:
        while self._fds:
            os.close(self._fds.pop())
