"""Under LMCache, a chunk is shared only between requests that the same weights, adapter and embeddings computed."""

from collections import OrderedDict
from types import SimpleNamespace

import models
import torch
from faults import on_disk
from lmcache_server import LMCache, adapter
from server import prompt
from vllm import SamplingParams
from vllm.config.kv_transfer import KVCacheAccess, KVTransferConfig
from vllm.distributed.kv_transfer.kv_connector.factory import KVConnectorFactory
from vllm.v1.request import Request

from kvhost_lmcache import connector
from kvhost_vllm.scopes import ALL_TOKENS, Scope


def test_adapters_and_weights_never_share(tmp_path):
    model = models.write(tmp_path / "model", seed=1)
    for seed in (1, 2):
        models.write_adapter(tmp_path / f"adapter-{seed}", seed=seed)
    lora = ["--enable-lora", "--lora-modules", f"one={tmp_path}/adapter-1", f"two={tmp_path}/adapter-2"]

    def serve(*arguments):
        return lmcache.vllm(*models.ARGUMENTS, *arguments, model=model, environ={"XDG_CACHE_HOME": str(tmp_path)})

    def store(server, **more):
        """Return vLLM's own hit on a prompt that missed."""
        assert server.complete(prompt(0), **more).cached_tokens == 0
        own_hit = server.complete(prompt(0), **more)
        server.post("/reset_prefix_cache")
        lmcache.wait_for_stores()
        return own_hit

    with LMCache(tmp_path, adapter(on_disk(tmp_path / "kv"), vouched=False)) as lmcache:
        with serve(*lora) as server:
            server.wait_until_on()
            asked = [{}, {"model": "one"}, {"model": "two"}]
            own_hits = [store(server, **more) for more in asked]
            server.reset()
            assert [server.complete(prompt(0), **more) for more in asked] == own_hits

            models.write(tmp_path / "model", seed=2)
            server.post("/collective_rpc", {"method": "reload_weights"})
            server.reset()
            new_hit = store(server)
            server.reset()
            assert server.complete(prompt(0)) == new_hit != own_hits[0]

        models.write(tmp_path / "model", seed=3)
        with serve(*lora) as server:
            server.wait_until_on()
            assert server.complete(prompt(0)).cached_tokens == 0


def tracked(request, scopes=None):
    scopes = scopes or SimpleNamespace(of=lambda _: Scope(b"", ALL_TOKENS))
    heads = OrderedDict()
    return connector._Tracker(request, connector._Origin(request, "engine", scopes), heads), heads


def request(tokens=None, **more):
    return Request("id", tokens, SamplingParams(max_tokens=1), None, **more)


def test_prompt_embeddings_never_share():
    first, again, second = (
        tracked(request(prompt_embeds=torch.full((300, 8), value, dtype=torch.bfloat16)))[0].packed_token_ids()
        for value in (1, 1, 2)
    )
    assert first == again != second


def test_a_request_whose_weights_changed_under_it_stores_no_more():
    scopes = SimpleNamespace(of=lambda _: Scope(b"old", ALL_TOKENS))
    tracker, _ = tracked(request(prompt(0)), scopes)
    assert tracker.max_offload_tokens is None
    for prefix in (b"new", b"old"):
        scopes.of = lambda _, prefix=prefix: Scope(prefix, ALL_TOKENS)
        assert tracker.max_offload_tokens == 0


def test_events_have_the_real_tokens():
    tracker, heads = tracked(request(prompt(0)))
    stamped = connector.unpack_token_ids(tracker.packed_token_ids())
    assert stamped != prompt(0)
    scheduler = object.__new__(connector.KVHostLMCacheConnector)
    scheduler._heads, scheduler._kv_cache_events = heads, [SimpleNamespace(token_ids=stamped)]
    assert [event.token_ids for event in scheduler.take_events()] == [prompt(0)]


def test_vllm_allocates_a_cache_that_lmcache_can_share():
    """Otherwise a GPU's default is memory that CUDA's IPC cannot export."""
    transfer = KVTransferConfig(
        kv_connector="KVHostLMCacheConnector", kv_connector_module_path=connector.__name__, kv_role="kv_both"
    )
    assert KVConnectorFactory.kv_cache_access(transfer) == KVCacheAccess.LEGACY_IPC
