# Every published figure. Run it on an idle machine.
TRACE ?= ../shared/traces/mooncake-conversation.jsonl

.PHONY: bench bench-speed bench-time bench-scaling bench-retention

bench: bench-speed bench-time bench-scaling bench-retention

bench-speed: build $(TRACE) vllm-install
	python3 bench/figures.py bin/kvhost "$(TRACE)" speed env $(vllm-python) bench/vllm_peer.py

# It redraws the manual's plot.
bench-time: llama small-model $(TRACE)
	python3 bench/first_token.py bin/kvhost synthetic docs/first-token.svg
	python3 bench/first_token.py bin/kvhost saturated "$(TRACE)"
	python3 bench/first_token.py bin/kvhost llama "$(SMALL_MODEL)"
	python3 bench/plan.py bin/kvhost live

bench-scaling bench-retention: build $(TRACE)
	python3 bench/figures.py bin/kvhost "$(TRACE)" $(@:bench-%=%)

$(TRACE):
	@echo "$@ is missing. Set TRACE to Mooncake's conversation trace; see docs/performance.md." >&2; exit 1
