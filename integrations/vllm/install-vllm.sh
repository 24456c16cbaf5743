#!/usr/bin/env bash
# Installs a vLLM release for the tests: unmodified, but beside a CPU PyTorch and
# without the several GB of packages that only a GPU has a use for.
# usage: install-vllm.sh PREFIX VLLM_VERSION TORCH_VERSION
set -euo pipefail
prefix=$1 vllm=$2 torch=$3

command -v micromamba >/dev/null || { echo "install micromamba: it brings the CPU build of PyTorch" >&2; exit 1; }
rm -rf "$prefix"
micromamba create --yes --prefix "$prefix" --channel conda-forge \
	uv "pytorch-cpu=$torch"

install() { "$prefix/bin/uv" pip install --quiet --no-cache --python "$prefix/bin/python" "$@"; }
install --no-deps "vllm==$vllm"
"$prefix/bin/python" - <<'PYTHON' | install --requirements - pytest
import re
from importlib.metadata import requires

GPU_ONLY = "torch|nvidia|pynv|nvtx|flashinfer|tilelang|fastsafetensors|instanttensor|quack|tokenspeed|humming"
for requirement in requires("vllm"):
    if "extra ==" not in requirement and not re.match(GPU_ONLY, requirement, re.IGNORECASE):
        print(requirement)
PYTHON
