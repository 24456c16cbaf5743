# The connector names the same version in its error for a missing wheel.
MOONCAKE_VERSION := 0.3.13.post1
MOONCAKE_VENV := $(CACHE)/mooncake-$(MOONCAKE_VERSION)
MOONCAKE_PORT ?= 50051
MOONCAKE_SEGMENT ?= 1GB

.PHONY: mooncake-install mooncake-up test-mooncake

$(MOONCAKE_VENV)/installed:
	python3 -m venv "$(MOONCAKE_VENV)"
	"$(MOONCAKE_VENV)/bin/pip" install --quiet --disable-pip-version-check \
		mooncake-transfer-engine-non-cuda==$(MOONCAKE_VERSION)
	touch "$@"

# The wheel links these libraries even where it only uses TCP.
mooncake-install: $(MOONCAKE_VENV)/installed
	@"$(MOONCAKE_VENV)/bin/python" -c 'import mooncake.store' 2>/dev/null || { \
		set -ex; [ "$$(id -u)" = 0 ] || sudo=sudo; \
		$$sudo apt-get update -qq; \
		$$sudo apt-get install -y -qq libibverbs1 libnuma1 libcurl4; \
		"$(MOONCAKE_VENV)/bin/python" -c 'import mooncake.store'; }

mooncake-up: mooncake-install
	@exec plugins/mooncake/local-store.sh "$(MOONCAKE_VENV)" "$(MOONCAKE_PORT)" "$(MOONCAKE_SEGMENT)"

test-mooncake: build mooncake-install
	MOONCAKE_VENV="$(MOONCAKE_VENV)" MOONCAKE_TEST_KVHOST="$(CURDIR)/bin/kvhost" MOONCAKE_CONFIG_PATH= http_proxy= HTTP_PROXY= \
		go test -tags mooncake -count=1 -parallel=4 -v -exec "$(CURDIR)/mk/without-network" ./plugins/mooncake/clustertest
