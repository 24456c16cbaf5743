# The connectors' figures, each beside its peer. Run them on an idle machine.

# DISK is a directory on the device to measure.
DISK ?= /var/tmp

.PHONY: build-bareclient bench-connectors bench-memory bench-disk bench-mooncake bench-s3 bench-valkey bench-nixl bench-sdks bench-multi bench-eviction

bench: bench-connectors

bench-connectors: bench-memory bench-disk bench-mooncake bench-s3 bench-valkey bench-nixl bench-sdks bench-multi bench-eviction

bench-memory: build
	python3 bench/connectors.py bin/kvhost memory

bench-disk: build
	@command -v fio >/dev/null || { echo "This needs fio: apt-get install fio" >&2; exit 1; }
	python3 bench/connectors.py bin/kvhost disk "$(DISK)"

bench-mooncake: build mooncake-install
	mk/without-network python3 bench/connectors.py bin/kvhost mooncake "$(MOONCAKE_VENV)"

build-bareclient:
	CGO_ENABLED=0 go build -trimpath -o bin/bareclient ./bench/bareclient

bench-valkey: build build-bareclient valkey-install
	mk/without-network python3 bench/connectors.py bin/kvhost valkey "$(VALKEY_SERVER)" bin/bareclient

bench-s3: build build-bareclient seaweedfs
	mk/without-network python3 bench/connectors.py bin/kvhost s3 "$(WEED)" bin/bareclient

# NIXL's Python client needs numpy.
NUMPY_VERSION := 2.3.5
NUMPY_VENV := $(CACHE)/numpy-$(NUMPY_VERSION)

$(NUMPY_VENV)/installed:
	python3 -m venv "$(NUMPY_VENV)"
	"$(NUMPY_VENV)/bin/pip" install --quiet --disable-pip-version-check numpy==$(NUMPY_VERSION)
	touch "$@"

bench-nixl: build-nixl nixl-install $(NUMPY_VENV)/installed
	CGO_ENABLED=0 go build -trimpath -o bin/nixlload ./bench/nixlload
	mk/without-network python3 bench/connectors.py bin/kvhost nixl "$(NIXL_DIR)" bin/kvhost-connector-nixl bin/nixlload "$(NUMPY_VENV)/bin/python"

bench-sdks: build
	set -e; work=$$(mktemp -d); trap 'rm -r "$$work"' EXIT; \
	bin/kvhost new "$$work/go" >/dev/null; \
	CGO_ENABLED=0 go build -C "$$work/go" -trimpath; \
	bin/kvhost new "$$work/python" --lang python >/dev/null; \
	python3 -m venv "$$work/venv"; \
	"$$work/venv/bin/pip" install --quiet --disable-pip-version-check "$$work/python"; \
	python3 bench/connectors.py bin/kvhost sdks "$$work/go/kvhost-connector-go" "$$work/venv/bin/kvhost-connector-python"

bench-multi: build
	python3 bench/connectors.py bin/kvhost multi

bench-eviction: build
	python3 bench/plan.py bin/kvhost eviction $(wildcard $(dir $(TRACE))*.jsonl $(dir $(TRACE))*.jsonl.gz)
	go test -p 1 -run '^$$' -bench 'Hits|OpenMillion' -benchtime 1x -timeout 30m ./plugins/internal/evict ./plugins/offloading/...
