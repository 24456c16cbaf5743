"""A real `vllm serve` with real weights, on the CPU platform of ../cpu.

Importing vLLM takes most of a start, so servers are forked from a process that has done it once.

    with Server(tmp_path, kvhost(disk(tmp_path / "kv"))) as server:
        server.complete(prompt)          # computes and stores
        own = server.complete(prompt)    # vLLM's own prefix hit
        server.forget()
        assert server.complete(prompt) == own    # the tier's hit
"""

import contextlib
import gc
import itertools
import json
import multiprocessing
import os
import random
import re
import sys
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import huggingface_hub.constants
import psutil
from faults import PATIENCE_SECONDS, wait_until
from prometheus_client.parser import text_string_to_metric_families

Json = dict[str, Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ARGUMENTS = Path(__file__).parents[1] / "cpu/serve.yaml"
CHUNK_TOKENS = 256

# Nothing else listens in the tests' network namespace.
_PORTS = itertools.count(18000)
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "vllm.entrypoints.cli.main",
        "vllm.entrypoints.cli.serve",
        "vllm.entrypoints.cli.benchmark.main",
        "vllm.entrypoints.cli.run_batch",
        "vllm.model_executor.models.transformers",
        "vllm.model_executor.layers.quantization.online.base",
        "transformers.models.llama.modeling_llama",
        "vllm.v1.worker.cpu.standalone_model_runner",
        "kvhost_vllm_cpu.worker",
        # Where it is installed, its server is forked from here too.
        "lmcache.v1.multiprocess.http_server",
    ]
)


@dataclass(frozen=True)
class Answer:
    cached_tokens: int
    text: str
    # Text alone is too weak a check: it survives a good deal of wrong KV.
    logprobs: list[float]


def prompt(seed: int, chunks: int = 1) -> list[int]:
    """Return tokens that share no prefix with another seed's. One past the last chunk lets every chunk hit."""
    return random.Random(seed).choices(range(1000, 20000), k=chunks * CHUNK_TOKENS + 1)


@dataclass
class Server:
    # Where its log goes.
    directory: Path
    # kvhost's settings, as in the entry of a tier. Without them the server has serve.yaml's one line.
    tier: Json | None = None
    arguments: Sequence[str] = ()
    model: str = MODEL
    environ: dict[str, str] = field(default_factory=dict)
    # Lifts HF_HUB_OFFLINE. The Hub is then the one of `hub.py`.
    online: bool = False
    # A directory of packages that come before the installed ones.
    package: Path | None = None
    # Names kvhost as a secondary tier of OffloadingConnector, and not as KVHostConnector.
    as_tier: bool = False

    def __enter__(self) -> Self:
        self.port = next(_PORTS)
        self.log = self.directory / f"vllm-{self.port}.log"
        self.log.touch()
        process = PROCESSES.Process(target=_serve, args=(self,))
        process.start()  # This pickles self, which must not hold the process yet.
        self._process = process
        try:
            wait_until(self._is_ready, "vLLM to start")
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, failure: object, *details: object) -> None:
        """Stop it as an operator would. What will not stop is killed."""
        below = self.processes() if self._process.is_alive() else []
        self._process.terminate()
        self._process.join(PATIENCE_SECONDS)
        self._process.kill()
        self.survivors = [process for process in below if runs(process)]
        kill(self.survivors)
        if failure:
            print(self.log.read_text()[-8000:])

    def complete(self, tokens: list[int], timeout: float = PATIENCE_SECONDS, **more: Any) -> Answer:
        request = {"prompt": tokens, "max_tokens": 4, "temperature": 0, "logprobs": 0} | more
        reply = json.loads(self._call("/v1/completions", request, timeout))
        (choice,) = reply["choices"]
        details = reply["usage"]["prompt_tokens_details"] or {}
        logprobs = choice["logprobs"]["token_logprobs"] if choice["logprobs"] else []
        return Answer(details.get("cached_tokens", 0), choice["text"], logprobs)

    def store(self, tokens: list[int], **more: Any) -> Answer:
        """Compute a prompt, wait until the tier has it, and return vLLM's own prefix hit on it.

        That is what a hit from the tier must equal, to the last bit. A cold run need not, since its sums
        are in another order.
        """
        assert self.complete(tokens, **more).cached_tokens == 0
        own_hit = self.complete(tokens, **more)
        assert own_hit.cached_tokens == len(tokens) - 1
        self.forget()
        return own_hit

    def post(self, path: str, body: Json | None = None) -> str:
        return self._call(path, body or {})

    @contextlib.contextmanager
    def running_request(self) -> Iterator[None]:
        """Keep a request decoding, for some thousand steps at most."""
        body = {"prompt": [1], "max_tokens": 4000, "ignore_eos": True, "stream": True}
        with self._open("/v1/completions", body) as stream:
            stream.readline()
            yield

    def wait_until_on(self) -> None:
        """Wait for the digest of a model that is no commit on the Hub."""

        def is_on() -> bool:
            self.complete([1], max_tokens=1)
            log = self.log.read_text()
            return log.rfind("neither loads nor stores") <= log.rfind("knows the weights now")

        wait_until(is_on, "the weights' digest")

    def forget(self) -> None:
        """Make sure that a hit, and its bytes, can come only from the tier."""
        self.reset()
        for rows in self.cpu_tier():
            size = rows.stat().st_size
            os.truncate(rows, 0)
            os.truncate(rows, size)

    def reset(self) -> None:
        """Empty vLLM's own caches, once their stores have ended."""
        wait_until(lambda: json.loads(self._call("/reset_prefix_cache?reset_external=true", {}))["success"], "a reset")

    def metric(self, name: str) -> float:
        """Return the sum of a series, after a step that lets the tier take in what has happened."""
        self.complete([1], max_tokens=1)
        families = text_string_to_metric_families(self._call("/metrics"))
        return float(sum(sample.value for family in families for sample in family.samples if sample.name == name))

    def processes(self) -> list[psutil.Process]:
        return list(psutil.Process(self._process.pid).children(recursive=True))

    def kvhost(self) -> psutil.Process:
        """Return the engine's kvhost. The connector is its child."""
        (bridge,) = [process for process in self.processes() if runs(process) and "bridge" in process.cmdline()]
        return bridge

    def cpu_tier(self) -> set[Path]:
        """Return paths to the files of vLLM's rows, which have no names of their own."""
        (engine,) = [process for process in self.processes() if "EngineCore" in process.name()]
        files = {os.path.realpath(path): path for path in Path(f"/proc/{engine.pid}/fd").iterdir()}
        return {path for name, path in files.items() if re.search(r"vllm_offload_.*\.mmap(\.\d+)?( |$)", name)}

    def _is_ready(self) -> bool:
        if not self._process.is_alive():
            raise RuntimeError(f"vLLM did not start:\n{self.log.read_text()[-20000:]}")
        try:
            self._call("/health")
        except OSError:
            return False
        return True

    def _call(self, path: str, body: Json | None = None, timeout: float = PATIENCE_SECONDS) -> str:
        with self._open(path, body, timeout) as reply:
            return str(reply.read().decode())

    def _open(self, path: str, body: Json | None, timeout: float = PATIENCE_SECONDS) -> Any:
        data = None if body is None else json.dumps(body).encode()
        url = f"http://127.0.0.1:{self.port}{path}"
        request = urllib.request.Request(url, data, {"Content-Type": "application/json"})
        return urllib.request.urlopen(request, timeout=timeout)


def transfer_config(tier: Json, as_tier: bool = False) -> Json:
    """Return a --kv-transfer-config with a small CPU tier."""
    extra: Json = {"cpu_bytes_to_use": 200_000_000}
    as_tier = as_tier or tier.get("type", "KVHostTier") != "KVHostTier"
    if as_tier:
        extra |= {"spec_name": "TieringOffloadingSpec", "block_size": CHUNK_TOKENS, "secondary_tiers": [tier]}
    else:
        extra |= {key: value for key, value in tier.items() if key not in ("type", "module_path")}
    name = "OffloadingConnector" if as_tier else "KVHostConnector"
    return {"kv_connector": name, "kv_role": "kv_both", "kv_connector_extra_config": extra}


def left_in_shm() -> list[Path]:
    return list(Path("/dev/shm").glob("vllm_offload_*"))


def runs(process: psutil.Process) -> bool:
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def kill(processes: Sequence[psutil.Process]) -> None:
    """The end of one may take the next with it."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def _serve(server: Server) -> None:
    """Be the `vllm` command, in the forked process."""
    from vllm.entrypoints.cli.main import main

    gc.freeze()  # vLLM collects several times as it starts, and would walk all that was imported.
    with server.log.open("a") as log:
        os.dup2(log.fileno(), sys.stdout.fileno())
        os.dup2(log.fileno(), sys.stderr.fileno())
    # The mode has /reset_prefix_cache.
    os.environ.update(server.environ, VLLM_SERVER_DEV_MODE="1")
    if server.online:
        # It was read from the environment at import.
        huggingface_hub.constants.HF_HUB_OFFLINE = False
        os.environ["HF_HUB_OFFLINE"] = "0"
    if server.package:
        sys.path.insert(0, str(server.package))
    sys.argv = ["vllm", "serve", server.model, "--config", str(ARGUMENTS), "--port", str(server.port)]
    if server.tier:
        transfer = transfer_config(server.tier, server.as_tier)
        # The timeout lets a test's last stores end.
        sys.argv += ["--kv-transfer-config", json.dumps(transfer), "--shutdown-timeout", "20"]
    sys.argv += server.arguments
    main()
