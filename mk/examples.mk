# Connectors as outsiders write them: the examples, and what `kvhost new` writes.
PYTHON_EXAMPLE := $(CACHE)/example-python

test-from-outside = HOST_PROGRAM="$(CURDIR)/bin/kvhost" go test -tags examples -count=1 -v ./examples

.PHONY: test-examples python-example

test-examples: build python-example
	PYTHON_EXAMPLE_BIN="$(PYTHON_EXAMPLE)/bin" $(test-from-outside) -skip Baseline

python-example:
	examples/python/install.sh "$(PYTHON_EXAMPLE)"
