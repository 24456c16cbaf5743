"""`--kv-transfer-config` must know every key that vLLM's own source reads."""

import ast
import dataclasses
import inspect
import json
import subprocess
from collections.abc import Iterable
from pathlib import Path

import pytest
import vllm
from harness import Json
from vllm.config import KVTransferConfig
from vllm.distributed.mooncake_store import MooncakeStoreConfig
from vllm.v1.kv_offload.factory import OffloadingSpecFactory
from vllm.v1.kv_offload.tiering.factory import SecondaryTierFactory
from vllm.v1.kv_offload.tiering.obj.config import ObjStoreConfig

from kvhost_client.settings import BUNDLED

SOURCE = Path(vllm.__file__).parent
CONNECTORS = "distributed/kv_transfer/kv_connector/v1"
# Each test adds it, to see that an unknown key would be noticed.
MADE_UP = "made_up"


def extra_keys(*patterns: str) -> set[str]:
    """Return the keys that some files take from anything called extra_config."""
    keys = set()
    for path in (path for pattern in patterns for path in SOURCE.glob(pattern)):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case (
                    ast.Call(func=ast.Attribute(value=holder, attr="get" | "pop"), args=[ast.Constant(str(key)), *_])
                    | ast.Subscript(value=holder, slice=ast.Constant(str(key)))
                    | ast.Compare(left=ast.Constant(str(key)), comparators=[holder])
                ) if ast.unparse(holder).endswith("extra_config"):
                    keys.add(key)
    assert len(keys) > 10, "vLLM's source has moved"
    return keys


def fields(cls: type) -> set[str]:
    return {field.name for field in dataclasses.fields(cls)}


def nulls(keys: Iterable[str]) -> Json:
    return dict.fromkeys([*keys, MADE_UP])


def check(transfer_config: Json, *flags: str) -> str:
    command = [str(BUNDLED), "check", "--kv-transfer-config", json.dumps(transfer_config), *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False).stderr


def require_known(transfer_config: Json) -> None:
    unknown = [line for line in check(transfer_config).splitlines() if "unknown" in line]
    assert [MADE_UP in line for line in unknown] == [True], unknown


def offloading(extra: Json) -> Json:
    return {"kv_connector": "OffloadingConnector", "kv_connector_extra_config": extra}


def test_the_outer_keys() -> None:
    require_known(nulls(fields(KVTransferConfig)))


def test_the_keys_of_offloading() -> None:
    # Further down are the tiers, which have entries of their own.
    keys = extra_keys(
        "v1/kv_offload/*.py", "v1/kv_offload/*/*.py", "v1/kv_offload/fs/*/*.py", f"{CONNECTORS}/offloading/*.py"
    )
    require_known(offloading(nulls(keys)))


def test_the_keys_of_mooncake() -> None:
    keys = extra_keys(f"{CONNECTORS}/mooncake_store/*.py")
    require_known({"kv_connector": "MooncakeStoreConnector", "kv_connector_extra_config": nulls(keys)})


@pytest.mark.parametrize("kind", ["fs", "obj"])
def test_the_keys_of_a_tier(kind: str) -> None:
    keywords = inspect.signature(SecondaryTierFactory.get_tier_class({"type": kind})).parameters.keys()
    keys = keywords - {"offloading_spec", "primary_kv_view", "tier_type", "backpressure_detector"} | {"backpressure"}
    tier = nulls(keys) | {"type": kind}
    if kind == "obj":
        tier["store_config"] = dict.fromkeys(fields(ObjStoreConfig))
    require_known(offloading({"spec_name": "TieringOffloadingSpec", "secondary_tiers": [tier]}))


def test_every_spec() -> None:
    refused = [
        name
        for name in [*OffloadingSpecFactory._registry, MADE_UP]
        if f"kvhost has no {name}" in check(offloading({"spec_name": name}))
    ]
    assert refused == [MADE_UP]


def test_the_keys_of_mooncakes_file(tmp_path: Path) -> None:
    file = tmp_path / "mooncake.json"
    file.write_text(json.dumps(nulls(fields(MooncakeStoreConfig)) | {"global_segment_size": 0}))
    said = check({"kv_connector": "MooncakeStoreConnector"}, f"--set=connector.options.config_file={file}")
    (ignored,) = [line for line in said.splitlines() if "is ignored" in line]
    assert MADE_UP in ignored
