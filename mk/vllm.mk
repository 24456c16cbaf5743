VLLM_VERSION := $(call tested-release,vllm)
VLLM_TORCH_VERSION := 2.14.1
VLLM_ENV := $(CACHE)/vllm-$(VLLM_VERSION)
WHEEL_VENV := $(CACHE)/wheel-tools
VLLM_MODEL := HuggingFaceTB/SmolLM2-135M-Instruct
VLLM_HUB := $(CACHE)/vllm-hub

test-helpers = $(CURDIR)/integrations/client/tests:$(CURDIR)/integrations/vllm/tests:$(CURDIR)/integrations/lmcache/tests:$(CURDIR)/integrations/sglang/tests

# vLLM sees the wheel as a user would have it, and any ENGINE_PACKAGES. It runs on one thread, on loopback, and reports to nobody.
vllm-env = PYTHONDONTWRITEBYTECODE= PYTHONPATH="$(CURDIR)/dist/.installed:$(test-helpers)$(ENGINE_PACKAGES)" \
	HF_HUB_CACHE="$(VLLM_HUB)" HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 VLLM_CACHE_ROOT="$(VLLM_ENV)/cache" \
	VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1 VLLM_CPU_OMP_THREADS_BIND=nobind \
	VLLM_ENABLE_V1_MULTIPROCESSING=0 VLLM_WORKER_MULTIPROC_METHOD=fork
# Tests have a /dev/shm of their own, since each process that is forked or killed leaves a file there.
vllm-python = $(vllm-env) HF_ENDPOINT=http://127.0.0.1:17999 VLLM_LOGGING_LEVEL=WARNING MOONCAKE_VENV="$(MOONCAKE_VENV)" MOONCAKE_CONFIG_PATH= \
	WEED="$(WEED)" ROUTER="$(ROUTER_VENV)/bin/vllm-router" PROMETHEUS="$(PROMETHEUS)" XDG_RUNTIME_DIR="$(CURDIR)/dist/.run" \
	mk/without-network unshare --mount sh -c 'mount -t tmpfs tmpfs /dev/shm && exec "$$@"' - "$(VLLM_ENV)/bin/python"
pytest = $(vllm-python) -m pytest -p no:cacheprovider $(or $(TESTS),$(1)) $(PYTEST_FLAGS)

.PHONY: wheel vllm-environment vllm-install vllm-released serve-vllm test-vllm vllm-serve-tests vllm-other-tests

$(WHEEL_VENV)/installed:
	python3 -m venv "$(WHEEL_VENV)"
	"$(WHEEL_VENV)/bin/pip" install --quiet --disable-pip-version-check hatchling wheel
	touch "$@"

# The binary is static, so the wheel fits any Linux and any Python.
wheel: build $(WHEEL_VENV)/installed
	rm -f dist/kvhost_*.whl
	cd integrations && "$(WHEEL_VENV)/bin/hatchling" build --target wheel --directory "$(CURDIR)/dist"
	"$(WHEEL_VENV)/bin/wheel" tags --remove --platform-tag "manylinux_2_17_$$(uname -m)" dist/kvhost_engines-*.whl

$(VLLM_ENV)/installed:
	integrations/vllm/install-vllm.sh "$(VLLM_ENV)" $(VLLM_VERSION) $(VLLM_TORCH_VERSION)
	touch "$@"

$(VLLM_HUB)/installed: | $(VLLM_ENV)/installed
	"$(VLLM_ENV)/bin/hf" download --quiet --cache-dir "$(VLLM_HUB)" $(VLLM_MODEL) \
		config.json generation_config.json model.safetensors tokenizer.json tokenizer_config.json
	touch "$@"

vllm-environment: $(VLLM_ENV)/installed

vllm-install: wheel vllm-environment $(VLLM_HUB)/installed
	rm -rf dist/.installed
	"$(WHEEL_VENV)/bin/pip" install --quiet --disable-pip-version-check --no-index --no-build-isolation \
		--target dist/.installed dist/kvhost_engines-*.whl integrations/vllm/cpu

# The released package with the released binary in it, as its wheel has them.
vllm-released: $(BASELINE_TREE)
	rm -rf dist/.released
	mkdir -p dist/.released
	cp -r "$(BASELINE_TREE)/integrations/vllm/kvhost_vllm" "$(BASELINE_TREE)/integrations/client/kvhost_client" dist/.released
	CGO_ENABLED=0 go build -C "$(BASELINE_TREE)" -trimpath -buildvcs=false -o "$(CURDIR)/dist/.released/kvhost_client/kvhost" ./cmd/kvhost

# Ctrl-C becomes one SIGTERM. If it reached the engine too, that could die before it has removed its CPU tier.
serve-vllm: vllm-install
	$(vllm-env) setsid "$(VLLM_ENV)/bin/vllm" serve $(VLLM_MODEL) --served-model-name $(VLLM_MODEL) \
		--config integrations/vllm/cpu/serve.yaml $(ARGS) & \
	server=$$!; trap 'kill $$server; wait $$server; exit' HUP INT TERM; wait $$server

# vLLM has one thread, so two halves run at once, each in its own namespaces. TESTS names files to run instead.
test-vllm vllm-serve-tests vllm-other-tests: PYTEST_FLAGS ?= -rsfP --show-capture=stdout
test-vllm: vllm-install vllm-released mooncake-install seaweedfs prometheus $(ROUTER_VENV)/installed
ifdef TESTS
	$(call pytest,$(TESTS))
else
	$(MAKE) --jobs=2 --output-sync vllm-serve-tests vllm-other-tests
endif

vllm-serve-tests:
	$(call pytest,integrations/vllm/tests/test_serve.py)

vllm-other-tests:
	$(call pytest,integrations/vllm/tests --ignore integrations/vllm/tests/test_serve.py)
