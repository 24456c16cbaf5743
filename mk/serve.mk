# kvhost serve against outside clients, and a soak: make test-serve SOAK=10m.
OPENAI_VERSION := 3.76.1
OPENAI_VENV := $(CACHE)/openai-$(OPENAI_VERSION)
PROMTOOL ?= $(or $(shell command -v promtool),$(TOOLS)/promtool)
SOAK ?= 10s

.PHONY: test-serve openai-install

test-serve: openai-install $(PROMTOOL)
	OPENAI_PYTHON="$(OPENAI_VENV)/bin/python" PROMTOOL="$(PROMTOOL)" \
		go test -tags serve -count=1 -timeout 0 -v -run 'OpenAI|Promtool|Soak' ./e2e -soak $(SOAK)

openai-install: $(OPENAI_VENV)/installed

$(OPENAI_VENV)/installed:
	python3 -m venv "$(OPENAI_VENV)"
	"$(OPENAI_VENV)/bin/pip" install --quiet --disable-pip-version-check openai==$(OPENAI_VERSION)
	touch "$@"

# Unpacked, since installing it would start a server. Older releases of Debian have
# it in the package prometheus.
$(TOOLS)/promtool:
	set -e; mkdir -p "$(TOOLS)"; unpacked=$$(mktemp -d); trap 'rm -rf "$$unpacked"' EXIT; cd "$$unpacked"; \
	download() { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; }; \
	[ "$$(id -u)" = 0 ] || sudo=sudo; \
	download || { $$sudo apt-get update -qq; download; }; \
	dpkg-deb --extract ./*.deb .; install usr/bin/promtool "$(abspath $@)"
