"""Pages carry their tenant from SGLang's own radix cache to the store."""

import json
import subprocess
from array import array

import rig
import torch
from faults import PATIENCE_SECONDS, chunk_files, on_disk
from rig import PAGE_TOKENS, TOKENS, prompt
from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import MultimodalDataItem, MultimodalInputs
from sglang.srt.mem_cache.allocator.paged import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.kv.plan import TREE_TOKEN, TreeSlot
from sglang.srt.mem_cache.memory_pool import ReqToTokenPool
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache
from sglang.srt.mem_cache.utils import get_storage_hash_str
from sglang.srt.multimodal.modality import Modality
from sglang.srt.sampling.sampling_params import SamplingParams

from kvhost_client.settings import BUNDLED


def radix_cache(args):
    pool = rig.mha()
    allocator = PagedTokenToKVPoolAllocator(rig.DEVICE_TOKENS, PAGE_TOKENS, pool.dtype, "cpu", pool, False)
    requests = ReqToTokenPool(2, TOKENS, "cpu", False)
    slots = (TreeSlot(component="FULL", family=TREE_TOKEN),)
    params = CacheInitParams(False, requests, allocator, PAGE_TOKENS, tree_slots=slots)
    cache = UnifiedRadixCache(params)
    cache.init_hicache(args, params)
    return cache


def back_up(cache, tokens, salt):
    """Put a prompt in the host's part of the tree, and have the cache write it to the store."""
    key = RadixKey(array("q", tokens), cache_salt=salt)
    hashes = get_storage_hash_str(key, None, page_size=PAGE_TOKENS)
    indices = cache.cache_controller.mem_pool_host.alloc(len(tokens))
    inserted = cache.tree_core.insert_host(cache.root_node_handle(), key, indices, hashes)
    cache.write_backup_storage(inserted.inserted_host_node)
    assert cache.cache_controller.ack_backup_queue.get(timeout=PATIENCE_SECONDS).completed_tokens == len(tokens)


def salt_with_an_image(salt):
    image = MultimodalDataItem(modality=Modality.IMAGE, feature=torch.ones(4), offsets=[(0, 3)])
    image.set_pad_value()
    request = Req("id", "", array("q", prompt(1)), SamplingParams(), cache_salt=salt)
    request.extend_image_inputs(MultimodalInputs(mm_items=[image]))
    assert request.cache_salt != salt
    return request.cache_salt


def test_purging_a_salt_takes_its_pages_and_no_others(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))  # A purge reaches every host there.
    settings = on_disk(tmp_path / "kv")
    cache = radix_cache(rig.configure(rig.write_model(tmp_path / "model"), settings))
    for salt, pages in [("alice", 1), (salt_with_an_image("alice"), 2), ("bob", 4), (None, 8)]:
        back_up(cache, prompt(1, pages), salt)
    cache.cache_controller.detach_storage_backend()
    assert len(chunk_files(tmp_path / "kv")) == 15
    config = tmp_path / "kvhost.json"
    config.write_text(json.dumps({"connector": settings["connector"]}))
    subprocess.run([BUNDLED, "purge", "--config", config, "--salt", "alice"], check=True)
    assert len(chunk_files(tmp_path / "kv")) == 12
