# Every published figure. Run it on an idle machine.
TRACE ?= ../shared/traces/mooncake-conversation.jsonl
# PEER is a command that replays a trace through another scheduler; see bench/figures.py.
PEER ?=

.PHONY: bench bench-speed bench-retention bench-connectors

bench: bench-speed bench-retention bench-connectors

bench-speed: build
	python3 bench/figures.py bin/kvhost "$(TRACE)" speed $(PEER)

bench-retention: build
	python3 bench/figures.py bin/kvhost "$(TRACE)" retention

bench-connectors:
	go test -p 1 -run '^$$' -bench 'Hits|OpenMillion' -benchtime 1x -timeout 30m ./plugins/offloading/...
	go test -run '^$$' -bench Overhead -benchtime 2s -count 2 ./plugins/multi
