# The figures inside vLLM, LMCache and SGLang, each beside the engine's own cache. Run them on an idle machine.

.PHONY: bench-vllm bench-vllm-time bench-vllm-faults bench-vllm-speed bench-lmcache bench-sglang

bench: bench-vllm

bench-vllm: bench-vllm-time bench-vllm-faults bench-vllm-speed

bench-vllm-time: vllm-install seaweedfs
	$(vllm-python) bench/engines/vllm_time.py $(ARGS)

bench-vllm-faults: ENGINE_PACKAGES = :$(LMCACHE_PACKAGES)
bench-vllm-faults: vllm-install lmcache-install
	@command -v bindfs >/dev/null || { echo "This needs bindfs: apt-get install bindfs" >&2; exit 1; }
	$(lmcache-env) $(vllm-python) bench/engines/vllm_faults.py $(ARGS)

bench-vllm-speed: vllm-install
	$(vllm-python) bench/engines/vllm_speed.py "$(DISK)"

bench: bench-lmcache bench-sglang

bench-lmcache: ENGINE_PACKAGES = :$(LMCACHE_PACKAGES)
bench-lmcache: vllm-install lmcache-install
	LMCACHE_LOG_LEVEL=WARNING $(lmcache-env) $(vllm-python) bench/engines/lmcache_speed.py "$(DISK)" $(ARGS)

bench-sglang: ENGINE_PACKAGES = :$(SGLANG_PACKAGES)
bench-sglang: vllm-install sglang-install
	$(sglang-env) $(vllm-python) bench/engines/sglang_speed.py "$(DISK)" $(ARGS)
