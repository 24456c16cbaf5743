# A real Prometheus, for the tests that scrape vLLM.
PROMETHEUS := $(TOOLS)/prometheus

.PHONY: prometheus

prometheus: $(PROMETHEUS)

# Debian's, unpacked, since installing it would start a server.
$(PROMETHEUS):
	set -e; mkdir -p "$(TOOLS)"; unpacked=$$(mktemp -d); trap 'rm -rf "$$unpacked"' EXIT; cd "$$unpacked"; \
	[ "$$(id -u)" = 0 ] || sudo=sudo; \
	apt-get download -qq prometheus || { $$sudo apt-get update -qq; apt-get download -qq prometheus; }; \
	dpkg-deb --extract ./*.deb .; install usr/bin/prometheus "$(abspath $@)"
