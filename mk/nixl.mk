# The nixl connector names the same version in its error for a missing library.
NIXL_VERSION := 1.5.2
NIXL_DIR := $(CACHE)/nixl-$(NIXL_VERSION)

.PHONY: build-nixl nixl-install test-nixl

build-nixl:
	CGO_ENABLED=0 go build -trimpath -o bin/kvhost-connector-nixl ./cmd/kvhost-connector-nixl

# Its dependencies are PyTorch and CUDA, which the library itself does not need.
$(NIXL_DIR)/installed:
	python3 -m pip install --quiet --disable-pip-version-check --root-user-action ignore \
		--no-deps --upgrade --target "$(NIXL_DIR)" nixl-cu12==$(NIXL_VERSION)
	touch "$@"

nixl-install: $(NIXL_DIR)/installed

# Between processes of one machine UCX would copy memory directly, which no failure of a peer can interrupt.
test-nixl: build build-nixl nixl-install
	@command -v ip >/dev/null || { set -ex; [ "$$(id -u)" = 0 ] || sudo=sudo; $$sudo apt-get update -qq; $$sudo apt-get install -y -qq iproute2; }
	NIXL_TEST_LIBRARY="$(NIXL_DIR)" NIXL_TEST_BIN="$(CURDIR)/bin" UCX_TLS=tcp \
		go test -tags nixl -count=1 -v -exec "$(CURDIR)/mk/without-network" $(NIXL_FLAGS) ./plugins/nixl/peertest
