"""The `kv_transfer_params` by which a router moves a prompt from a prefiller to a decoder.

The two servers exchange nothing but chunks. The prefiller stores the whole prompt, also what it hit itself, and
its answer carries an object that the router passes on. The decoder then waits for the chunks, within a deadline
(host/internal/tier/handoff.go). The forms are those of vLLM's NixlConnector and its p2p tier, as under `kvhost serve`.
"""

import dataclasses
import math
from typing import Any

from kvhost_client.child import Message


@dataclasses.dataclass(frozen=True, slots=True)
class HandOff:
    prefills: bool = False
    decodes: bool = False
    # How long the prefiller took.
    seconds: float = 0.0
    # Only advice: the connector compares it with the peers that it was configured with.
    peer: str = ""

    def describe(self) -> Message:
        return dataclasses.asdict(self)


def read(params: object) -> HandOff | None:
    """Any client can send these, so a value of the wrong kind counts as absent."""
    if not isinstance(params, dict):
        return None
    if params.get("do_remote_decode") is True or params.get("remote_decoder") is not None:
        return HandOff(prefills=True)
    prefiller = params.get("remote_prefiller")
    if (params.get("do_remote_prefill") is not True and prefiller is None) or params.get("remote_num_tokens") == 0:
        return None
    seconds = params.get("remote_prefill_seconds")
    if not isinstance(seconds, float) or not math.isfinite(seconds):
        seconds = 0.0
    return HandOff(decodes=True, seconds=max(seconds, 0.0), peer=_peer(params) or _peer(prefiller))


def reply(tokens: int, seconds: float, peer_address: str) -> Message:
    """Return a prefiller's answer. With 0 tokens, the decoder takes the request like any other."""
    host, _, port = peer_address.rpartition(":")
    return {
        "do_remote_prefill": True,
        "do_remote_decode": False,
        "remote_host": host.strip("[]") or None,
        "remote_port": int(port) if port else None,
        "remote_num_tokens": tokens,
        "remote_prefill_seconds": seconds,
    }


def _peer(params: Any) -> str:
    longest_host = 253
    host, port = (params.get("remote_host"), str(params.get("remote_port"))) if isinstance(params, dict) else ("", "")
    if not (isinstance(host, str) and 0 < len(host) <= longest_host and host.isascii()):
        return ""
    if not (port.isascii() and port.isdigit() and len(port) <= len("65535")):
        return ""
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
