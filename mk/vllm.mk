VLLM_VERSION := $(shell sed -n 's/^TESTED = "\(.*\)"/\1/p' integrations/vllm/kvhost_vllm/release.py)
VLLM_TORCH_VERSION := 2.14.1
VLLM_ENV := $(CACHE)/vllm-$(VLLM_VERSION)
WHEEL_VENV := $(CACHE)/wheel-tools

# It sees the wheel as a user would have it.
vllm-python = PYTHONDONTWRITEBYTECODE= PYTHONPATH="$(CURDIR)/dist/.installed:$(CURDIR)/integrations/vllm/tests" HF_HUB_OFFLINE=1 VLLM_NO_USAGE_STATS=1 VLLM_LOGGING_LEVEL=WARNING \
	VLLM_CACHE_ROOT="$(VLLM_ENV)/cache" MOONCAKE_VENV="$(MOONCAKE_VENV)" MOONCAKE_CONFIG_PATH= \
	mk/without-network "$(VLLM_ENV)/bin/python"

.PHONY: wheel vllm-install test-vllm bench-vllm

$(WHEEL_VENV)/installed:
	python3 -m venv "$(WHEEL_VENV)"
	"$(WHEEL_VENV)/bin/pip" install --quiet --disable-pip-version-check hatchling wheel
	touch "$@"

# The binary is static, so the wheel fits any Linux and any Python.
wheel: build $(WHEEL_VENV)/installed
	rm -f dist/kvhost_vllm-*.whl
	cd integrations/vllm && "$(WHEEL_VENV)/bin/hatchling" build --target wheel --directory "$(CURDIR)/dist"
	"$(WHEEL_VENV)/bin/wheel" tags --remove --platform-tag "manylinux_2_17_$$(uname -m)" dist/kvhost_vllm-*.whl

$(VLLM_ENV)/installed:
	integrations/vllm/install-vllm.sh "$(VLLM_ENV)" $(VLLM_VERSION) $(VLLM_TORCH_VERSION)
	touch "$@"

vllm-install: wheel $(VLLM_ENV)/installed
	rm -rf dist/.installed
	"$(WHEEL_VENV)/bin/pip" install --quiet --disable-pip-version-check --no-index --target dist/.installed dist/kvhost_vllm-*.whl

test-vllm: vllm-install mooncake-install
	$(vllm-python) -m pytest -rsP --show-capture=stdout integrations/vllm/tests $(PYTEST_FLAGS)

bench: bench-vllm

bench-vllm: vllm-install
	$(vllm-python) integrations/vllm/tests/bench.py "$(DISK)"
