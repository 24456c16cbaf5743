# Tools and downloads are kept in CACHE, outside the tree.
CACHE ?= $(HOME)/.cache/kvhost

GOLANGCI_LINT_VERSION := v2.15.0
RUFF_VERSION := 0.17.8
MYPY_VERSION := 2.5.0
BUF_VERSION := v1.75.0
PROTOC_GEN_GO_GRPC_VERSION := v1.6.2

TOOLS := $(CACHE)/bin
LINT_VENV := $(CACHE)/lint-ruff$(RUFF_VERSION)-mypy$(MYPY_VERSION)

# Tests that need outside parts hide behind these, and are linted all the same.
BUILD_TAGS := examples,fleet,llama,mooncake,nixl,s3,serve,valkey
PYTHON_SOURCES := $(shell find . -name '*.py' -not -path '*/.*' -not -name '*_pb2*.py')

# go-tool installs package $(2) at version $(3), unless program $(1) is that already.
go-tool = go version -m $(TOOLS)/$(1) 2>/dev/null | grep -Eq '^\s+mod\s+\S+\s+$(3)\s' || GOBIN=$(TOOLS) go install $(2)@$(3)

.DEFAULT_GOAL := build
.DELETE_ON_ERROR:
.PHONY: build test race lint lint-go lint-python generate generate-go generate-reference

build:
	CGO_ENABLED=0 go build -trimpath -o bin/kvhost ./cmd/kvhost

test:
	go test ./...

# The core starts no goroutine, and the suite's planted bugs race on purpose. They would take half of the time.
race:
	go test -race -timeout 30m -skip 'Each.*Bug' $$(go list ./... | grep -v /host/internal/core)

lint: lint-go lint-python

lint-go:
	@$(call go-tool,golangci-lint,github.com/golangci/golangci-lint/v2/cmd/golangci-lint,$(GOLANGCI_LINT_VERSION))
	go mod tidy -diff
	CPATH="$(LLAMA_PREFIX)/include" go vet -tags $(BUILD_TAGS) ./...
	CPATH="$(LLAMA_PREFIX)/include" $(TOOLS)/golangci-lint run --allow-serial-runners --build-tags $(BUILD_TAGS)

# Each directory is a program of its own, so mypy takes them one at a time.
lint-python: $(LINT_VENV)/installed
	$(LINT_VENV)/bin/ruff check .
	$(LINT_VENV)/bin/ruff format --check .
	set -e; for directory in $(sort $(dir $(PYTHON_SOURCES))); do \
		(cd $$directory && $(LINT_VENV)/bin/mypy --strict .); \
	done

$(LINT_VENV)/installed:
	python3 -m venv $(LINT_VENV)
	$(LINT_VENV)/bin/pip install --quiet ruff==$(RUFF_VERSION) mypy==$(MYPY_VERSION)
	touch $@

generate: generate-go generate-reference

generate-reference:
	go test ./cmd/kvhost -count=1 -run TestReference -rewrite

generate-go:
	@$(call go-tool,buf,github.com/bufbuild/buf/cmd/buf,$(BUF_VERSION))
	@$(call go-tool,protoc-gen-go-grpc,google.golang.org/grpc/cmd/protoc-gen-go-grpc,$(PROTOC_GEN_GO_GRPC_VERSION))
	GOBIN=$(TOOLS) go install google.golang.org/protobuf/cmd/protoc-gen-go
	PATH="$(TOOLS):$$PATH" buf lint
	PATH="$(TOOLS):$$PATH" buf generate

include $(wildcard mk/*.mk)
