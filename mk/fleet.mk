# Real hosts with the programs that fleets put around them. FLEET_FLAGS goes to go test, as in -run Router.
VLLM_ROUTER_VERSION := 0.1.17
ROUTER_VENV := $(CACHE)/vllm-router-$(VLLM_ROUTER_VERSION)

.PHONY: test-fleet

$(ROUTER_VENV)/installed:
	python3 -m venv "$(ROUTER_VENV)"
	"$(ROUTER_VENV)/bin/pip" install --quiet --disable-pip-version-check vllm-router==$(VLLM_ROUTER_VERSION)
	touch "$@"

test-fleet: build $(ROUTER_VENV)/installed mooncake-install build-nixl nixl-install
	FLEET_KVHOST="$(CURDIR)/bin/kvhost" FLEET_ROUTER="$(ROUTER_VENV)/bin/vllm-router" \
		FLEET_NIXL_CONNECTOR="$(CURDIR)/bin/kvhost-connector-nixl" FLEET_NIXL_LIBRARY="$(NIXL_DIR)" \
		MOONCAKE_VENV="$(MOONCAKE_VENV)" MOONCAKE_CONFIG_PATH= http_proxy= HTTP_PROXY= \
		go test -tags fleet -count=1 -v -exec "$(CURDIR)/mk/without-network" $(FLEET_FLAGS) ./cmd/kvhost/fleettest
