# Connectors as outsiders write them: the examples, and what `kvhost new` writes.
VALKEY_ENV := $(CACHE)/valkey
PYTHON_EXAMPLE := $(CACHE)/example-python

find-valkey = PATH="$(VALKEY_ENV)/bin:$$PATH" sh -c 'command -v valkey-server || command -v redis-server'
test-from-outside = HOST_PROGRAM="$(CURDIR)/bin/kvhost" go test -tags examples -count=1 -v ./examples

.PHONY: tidy test-examples valkey-server python-example

test-examples: build valkey-server python-example
	VALKEY_SERVER="$$($(find-valkey))" PYTHON_EXAMPLE_BIN="$(PYTHON_EXAMPLE)/bin" $(test-from-outside) -skip Baseline

valkey-server:
	$(find-valkey) || micromamba create --quiet --yes --prefix "$(VALKEY_ENV)" --channel conda-forge valkey-server || \
		{ apt-get update && apt-get install --yes --no-install-recommends redis-server; }

python-example:
	examples/python/install.sh "$(PYTHON_EXAMPLE)"

# An example's go.mod must follow every upgrade in ours.
tidy:
	set -e; for module in . $(GO_MODULES); do go mod tidy -C $$module; done
