# The Python SDK.

# An old generator, since its code runs with every later protobuf and a new one's does not with earlier ones.
GRPCIO_TOOLS_VERSION := 1.62.3
GRPC_TYPES_VERSION := 1.85.0.20261028
PROTOBUF_TYPES_VERSION := 7.37.0.20261218
PROTOC_VENV := $(CACHE)/grpcio-tools-$(GRPCIO_TOOLS_VERSION)
SDK_TOOLS_VENV := $(CACHE)/sdk-tools-mypy$(MYPY_VERSION)
PYTHON_SDK := sdk/python/kvhost_sdk

.PHONY: generate-python test-python

$(PROTOC_VENV)/installed:
	python3 -m venv "$(PROTOC_VENV)"
	"$(PROTOC_VENV)/bin/pip" install --quiet --disable-pip-version-check grpcio-tools==$(GRPCIO_TOOLS_VERSION)
	touch "$@"

$(SDK_TOOLS_VENV)/installed:
	python3 -m venv "$(SDK_TOOLS_VENV)"
	"$(SDK_TOOLS_VENV)/bin/pip" install --quiet --disable-pip-version-check grpcio protobuf pytest \
		mypy==$(MYPY_VERSION) types-grpcio==$(GRPC_TYPES_VERSION) types-protobuf==$(PROTOBUF_TYPES_VERSION)
	touch "$@"

# generate-python-into writes the SDK's generated module to the directory $(1).
generate-python-into = out=$$(mktemp -d); \
	"$(PROTOC_VENV)/bin/python" -m grpc_tools.protoc -I sdk/proto --python_out=$$out --pyi_out=$$out kvhost/connector/v1/connector.proto; \
	for suffix in py pyi; do cp $$out/kvhost/connector/v1/connector_pb2.$$suffix $(1)/_connector_pb2.$$suffix; done; rm -r $$out

generate: generate-python

generate-python: $(PROTOC_VENV)/installed
	set -e; $(call generate-python-into,$(PYTHON_SDK))

test-python: build $(PROTOC_VENV)/installed $(SDK_TOOLS_VENV)/installed
	set -e; fresh=$$(mktemp -d); trap 'rm -r $$fresh' EXIT; $(call generate-python-into,$$fresh); \
	for file in $$fresh/*; do cmp $$file $(PYTHON_SDK)/$${file##*/} || { echo "Run make generate." >&2; exit 1; }; done
	cd sdk/python && "$(SDK_TOOLS_VENV)/bin/mypy" --strict --cache-dir "$(SDK_TOOLS_VENV)/mypy-cache" kvhost_sdk
	PATH="$(CURDIR)/bin:$$PATH" PYTHONPATH="$(CURDIR)/sdk/python" "$(SDK_TOOLS_VENV)/bin/pytest" -p no:cacheprovider sdk/python/tests $(PYTEST_FLAGS)
