# Every published figure. Run it on an idle machine.
TRACE ?= ../shared/traces/mooncake-conversation.jsonl
# PEER is a command that replays a trace through another scheduler; see bench/figures.py.
PEER ?=

.PHONY: bench bench-speed bench-retention

bench: bench-speed bench-retention

bench-speed: build
	python3 bench/figures.py bin/kvhost "$(TRACE)" speed $(PEER)

bench-retention: build
	python3 bench/figures.py bin/kvhost "$(TRACE)" retention
