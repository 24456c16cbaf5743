# The connectors' figures, each beside its peer. Run them on an idle machine.

# DISK is a directory on the device to measure.
DISK ?= /var/tmp

.PHONY: bench-connectors bench-memory bench-disk bench-mooncake bench-multi bench-eviction

bench: bench-connectors

bench-connectors: bench-memory bench-disk bench-mooncake bench-multi bench-eviction

bench-memory: build
	python3 bench/connectors.py bin/kvhost memory

bench-disk: build
	@command -v fio >/dev/null || { echo "This needs fio: apt-get install fio" >&2; exit 1; }
	python3 bench/connectors.py bin/kvhost disk "$(DISK)"

bench-mooncake: build mooncake-install
	mk/without-network python3 bench/connectors.py bin/kvhost mooncake "$(MOONCAKE_VENV)"

bench-multi: build
	python3 bench/connectors.py bin/kvhost multi

bench-eviction:
	go test -p 1 -run '^$$' -bench 'Hits|OpenMillion' -benchtime 1x -timeout 30m ./plugins/offloading/...
