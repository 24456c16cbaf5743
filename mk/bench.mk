# Every published figure. Run it on an idle machine.
TRACE ?= ../shared/traces/mooncake-conversation.jsonl
AGENT_TRACE ?= $(dir $(TRACE))agents.jsonl.gz

.PHONY: bench bench-speed bench-time bench-scaling bench-retention

bench: bench-speed bench-time bench-scaling bench-retention

bench-speed: build $(TRACE) vllm-install
	python3 bench/figures.py bin/kvhost "$(TRACE)" speed env $(vllm-python) bench/vllm_peer.py

# It redraws the manual's plot.
bench-time: llama small-model $(AGENT_TRACE)
	python3 bench/first_token.py bin/kvhost synthetic docs/reference/first-token.svg
	python3 bench/first_token.py bin/kvhost busy "$(AGENT_TRACE)"
	python3 bench/first_token.py bin/kvhost llama "$(SMALL_MODEL)"
	python3 bench/plan.py bin/kvhost live

bench-scaling bench-retention: build $(TRACE)
	python3 bench/figures.py bin/kvhost "$(TRACE)" $(@:bench-%=%)

$(TRACE):
	@echo "$@ is missing. Set TRACE to Mooncake's conversation trace; see docs/reference/performance.md." >&2; exit 1

$(AGENT_TRACE):
	@echo "$@ is missing. Set AGENT_TRACE to a trace of coding agents; see docs/reference/performance.md." >&2; exit 1
