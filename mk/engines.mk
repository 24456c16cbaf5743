# LMCache and SGLang. Their own requirements would bring CUDA, so they run in vLLM's environment, with the few
# packages that it lacks.

tested-release = $(shell sed -n 's/^TESTED = "\(.*\)"/\1/p' integrations/$(1)/kvhost_$(1)/release.py)
LMCACHE_VERSION := $(call tested-release,lmcache)
LMCACHE_PACKAGES := $(CACHE)/lmcache-$(LMCACHE_VERSION)
SGLANG_VERSION := $(call tested-release,sglang)
SGLANG_PACKAGES := $(CACHE)/sglang-$(SGLANG_VERSION)

install-beside-vllm = "$(VLLM_ENV)/bin/uv" pip install --quiet --python "$(VLLM_ENV)/bin/python" --target "$(@D)" --no-deps
lmcache-env = LMCACHE_TRACK_USAGE=false DO_NOT_TRACK=1
# SGLang compiles its hash of pages on first use, and keeps it there.
sglang-env = TORCH_EXTENSIONS_DIR="$(SGLANG_PACKAGES)/extensions"

.PHONY: lmcache-install sglang-install test-lmcache test-sglang scaffold test-engines test-scaffold-under-sglang

$(LMCACHE_PACKAGES)/installed: | vllm-environment
	$(install-beside-vllm) lmcache==$(LMCACHE_VERSION) aiofile aiofiles caio nvtx redis sortedcontainers \
		opentelemetry-exporter-prometheus==0.61b0
	touch "$@"

$(SGLANG_PACKAGES)/installed: | vllm-environment
	command -v c++ >/dev/null && command -v ninja >/dev/null && test -e /usr/include/openssl/sha.h || \
		{ apt-get update && apt-get install --yes --no-install-recommends g++ libssl-dev ninja-build; }
	$(install-beside-vllm) sglang==$(SGLANG_VERSION) meteorjson==3.13.0 torchvision==0.29.2 gguf==0.19.0
	touch "$@"

lmcache-install: $(LMCACHE_PACKAGES)/installed
sglang-install: $(SGLANG_PACKAGES)/installed

test-lmcache: ENGINE_PACKAGES = :$(LMCACHE_PACKAGES)
test-lmcache: vllm-install lmcache-install
	$(lmcache-env) $(call pytest,integrations/lmcache/tests)

test-sglang: ENGINE_PACKAGES = :$(SGLANG_PACKAGES)
test-sglang: vllm-install sglang-install
	$(sglang-env) $(call pytest,integrations/sglang/tests)

scaffold: build
	set -e; project=$$(mktemp -d); trap 'rm -r $$project' EXIT; \
	bin/kvhost new $$project/mystore --module example.com/mystore >/dev/null; \
	go build -C $$project/mystore -trimpath -o "$(CURDIR)/dist/.scaffold/kvhost-connector-mystore"

# The client that the adapters share, and one new connector under all of them.
test-engines: ENGINE_PACKAGES = :$(LMCACHE_PACKAGES)
test-engines: vllm-install lmcache-install scaffold test-scaffold-under-sglang
	$(lmcache-env) $(call pytest,integrations/client/tests --ignore-glob '*_sglang.py')

test-scaffold-under-sglang: ENGINE_PACKAGES = :$(SGLANG_PACKAGES)
test-scaffold-under-sglang: vllm-install sglang-install scaffold
	$(sglang-env) $(vllm-python) -m pytest -p no:cacheprovider integrations/client/tests/*_sglang.py
