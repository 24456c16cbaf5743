# Real hosts with the programs that fleets put around them. FLEET_FLAGS goes to go test, as in -run Router.
VLLM_ROUTER_VERSION := 0.1.17
ROUTER_VENV := $(CACHE)/vllm-router-$(VLLM_ROUTER_VERSION)
SGLANG_ROUTER_VERSION := 0.3.2
SGLANG_ROUTER_VENV := $(CACHE)/sglang-router-$(SGLANG_ROUTER_VERSION)
DYNAMO_VERSION := 1.6.1
DYNAMO_VENV := $(CACHE)/dynamo-$(DYNAMO_VERSION)
GUIDELLM_VERSION := 0.8.1
GUIDELLM_VENV := $(CACHE)/guidellm-$(GUIDELLM_VERSION)

.PHONY: test-fleet bench-fleet

$(ROUTER_VENV)/installed:
	python3 -m venv "$(ROUTER_VENV)"
	"$(ROUTER_VENV)/bin/pip" install --quiet --disable-pip-version-check vllm-router==$(VLLM_ROUTER_VERSION)
	touch "$@"

$(SGLANG_ROUTER_VENV)/installed:
	python3 -m venv "$(SGLANG_ROUTER_VENV)"
	"$(SGLANG_ROUTER_VENV)/bin/pip" install --quiet --disable-pip-version-check sglang-router==$(SGLANG_ROUTER_VERSION)
	touch "$@"

$(DYNAMO_VENV)/installed:
	python3 -m venv "$(DYNAMO_VENV)"
	"$(DYNAMO_VENV)/bin/pip" install --quiet --disable-pip-version-check ai-dynamo-runtime==$(DYNAMO_VERSION) pydantic uvloop
	touch "$@"

# GuideLLM needs PyTorch and a tokenizer. It borrows vLLM's, since pip's PyTorch would bring CUDA.
$(GUIDELLM_VENV)/installed:
	$(MAKE) "$(VLLM_HUB)/installed"
	"$(VLLM_ENV)/bin/python" -m venv --system-site-packages "$(GUIDELLM_VENV)"
	"$(GUIDELLM_VENV)/bin/pip" install --quiet --disable-pip-version-check --no-warn-conflicts guidellm==$(GUIDELLM_VERSION)
	touch "$@"

test-fleet: $(ROUTER_VENV)/installed $(SGLANG_ROUTER_VENV)/installed $(DYNAMO_VENV)/installed $(GUIDELLM_VENV)/installed
test-fleet: mooncake-install build-nixl nixl-install
	FLEET_ROUTER="$(ROUTER_VENV)/bin/vllm-router" \
		FLEET_SGLANG_ROUTER="$(SGLANG_ROUTER_VENV)/bin/sglang-router" \
		FLEET_DYNAMO="$(DYNAMO_VENV)/bin/python" FLEET_GUIDELLM="$(GUIDELLM_VENV)/bin/guidellm" \
		FLEET_TOKENIZER="$(VLLM_MODEL)" HF_HUB_CACHE="$(VLLM_HUB)" HF_HUB_OFFLINE=1 \
		FLEET_NIXL_CONNECTOR="$(CURDIR)/bin/kvhost-connector-nixl" FLEET_NIXL_LIBRARY="$(NIXL_DIR)" \
		MOONCAKE_VENV="$(MOONCAKE_VENV)" MOONCAKE_CONFIG_PATH= http_proxy= HTTP_PROXY= \
		go test -tags fleet -count=1 -v -exec "$(CURDIR)/mk/without-network" -run Fleet $(FLEET_FLAGS) ./e2e

bench: bench-fleet

bench-fleet: build $(ROUTER_VENV)/installed
	mk/without-network python3 bench/fleet.py bin/kvhost "$(ROUTER_VENV)/bin/vllm-router"
