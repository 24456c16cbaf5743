# Every published figure. Run it on an idle machine.
TRACE ?= ../shared/traces/mooncake-conversation.jsonl

.PHONY: bench bench-speed bench-scaling bench-retention

bench: bench-speed bench-scaling bench-retention

bench-speed: build $(TRACE) vllm-install
	python3 bench/figures.py bin/kvhost "$(TRACE)" speed env $(vllm-python) bench/vllm_peer.py

bench-scaling bench-retention: build $(TRACE)
	python3 bench/figures.py bin/kvhost "$(TRACE)" $(@:bench-%=%)

$(TRACE):
	@echo "$@ is missing. Set TRACE to Mooncake's conversation trace; see docs/performance.md." >&2; exit 1
