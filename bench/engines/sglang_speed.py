"""Prints the back end's bandwidth beside that of SGLang's own file back end, in turns, on one disk.

Both are driven by SGLang's cache controller, a batch of pages at a time. `file` has no direct I/O, so both go through
the page cache. Every loaded byte is compared.
"""

import functools
import os
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import rig
import torch
from sglang.srt.mem_cache.hicache_storage import PoolName

import side_by_side

# Models whose pages of 64 tokens have 2 and 9 MiB, by the layers of rig.mha.
LAYERS = {"2 MiB (Llama-3.2-1B)": 8, "9 MiB (Qwen3-8B)": 36}
BYTES_PER_ROUND = 576 << 20
PAGES_PER_BATCH = 16


def file(directory: Path, **engine: Any) -> rig.Engine:
    os.environ["SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR"] = str(directory / "kv")
    return rig.Engine(rig.write_model(directory / "model"), {}, hicache_storage_backend="file", **engine)


def kvhost(directory: Path, **engine: Any) -> rig.Engine:
    settings = {"connector": {"options": {"disk": {"path": str(directory / "kv"), "direct": False}}}}
    return rig.Engine(rig.write_model(directory / "model"), settings, **engine)


def measure(engine: rig.Engine) -> tuple[float, float]:
    """Return MB/s of stores and of loads. The first batch of each is not timed."""
    host, controller = engine.hosts[PoolName.KV], engine.controller
    indices = host.alloc(PAGES_PER_BATCH * rig.PAGE_TOKENS)
    batch_bytes = PAGES_PER_BATCH * host.get_data_page(0).nbytes
    batches = [
        [f"{batch}-{page}" for page in range(PAGES_PER_BATCH)] for batch in range(BYTES_PER_ROUND // batch_bytes)
    ]
    operation = SimpleNamespace(request_id="", is_terminated=lambda: False)
    starts = indices[:: rig.PAGE_TOKENS].tolist()

    def speed(move: Callable[[list[str]], bool]) -> float:
        assert move(batches[0])
        start = time.perf_counter()
        assert all(move(keys) for keys in batches[1:])
        return float((len(batches) - 1) * batch_bytes / (time.perf_counter() - start) / 1e6)

    host.kv_buffer.view(torch.int16).random_()
    stored = [host.get_data_page(start).view(torch.int16).clone() for start in starts]
    storing = speed(lambda keys: controller.page_set_func(keys, indices))
    host.kv_buffer.zero_()
    loading = speed(lambda keys: controller.page_get_func(operation, keys, indices) == len(keys))
    assert all(
        torch.equal(host.get_data_page(start).view(torch.int16), page)
        for start, page in zip(starts, stored, strict=True)
    )
    return storing, loading


def side(start: Callable[..., rig.Engine], layers: int) -> side_by_side.Side:
    def run(directory: str) -> tuple[float, float]:
        with start(Path(directory), device=functools.partial(rig.mha, layers)) as engine:
            return measure(engine)

    return run


def main() -> None:
    arguments = side_by_side.parser(__doc__).parse_args()
    side_by_side.print_head(arguments, ["Page"], "file")
    for page, layers in LAYERS.items():
        side_by_side.print_row(arguments, [page], side(file, layers), side(kvhost, layers))


if __name__ == "__main__":
    main()
