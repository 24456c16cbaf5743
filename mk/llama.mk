# The llama.cpp engine. LLAMA_PREFIX may name a build of your own, such as one for a GPU.
LLAMA_BUILD := 9222
LLAMA_PREFIX ?= $(CACHE)/llama.cpp-$(LLAMA_BUILD)
GGUF_VERSION := 0.19.0
GGUF_VENV := $(CACHE)/gguf-$(GGUF_VERSION)
MODELS := $(CACHE)/models
SMALL_MODEL := $(MODELS)/SmolLM2-135M-Instruct-Q8_0.gguf

LLAMA_HEADER := $(LLAMA_PREFIX)/include/llama.h
# The older kind of search path also serves the libraries that libllama loads.
llama-cgo = CGO_ENABLED=1 CGO_CFLAGS="-O2 -Wno-deprecated-declarations -I$(LLAMA_PREFIX)/include" \
	CGO_LDFLAGS="-L$(LLAMA_PREFIX)/lib -Wl,-rpath,$(LLAMA_PREFIX)/lib -Wl,--disable-new-dtags,--allow-shlib-undefined"

.PHONY: llama small-model serve-llama test-llama baseline-llama bench-llama

bench: bench-llama
lint-go: $(LLAMA_HEADER)

$(CACHE)/llama.cpp-$(LLAMA_BUILD)/include/llama.h:
	@command -v micromamba >/dev/null || { \
		echo "Install micromamba, or set LLAMA_PREFIX to where llama.cpp $(LLAMA_BUILD) is installed." >&2; exit 1; }
	micromamba create --quiet --yes --prefix "$(LLAMA_PREFIX)" --channel conda-forge "llama.cpp=$(LLAMA_BUILD)=cpu*"

llama: build $(LLAMA_HEADER)
	$(llama-cgo) go build -trimpath -tags llama -o bin/kvhost-llama \
		-ldflags "-X main.builtFor=$$(sha256sum <"$(LLAMA_PREFIX)/lib/libllama.so" | cut -d' ' -f1)" ./host/internal/engine/llama/kvhost-llama

$(GGUF_VENV)/installed:
	python3 -m venv "$(GGUF_VENV)"
	"$(GGUF_VENV)/bin/pip" install --quiet --disable-pip-version-check gguf==$(GGUF_VERSION) huggingface_hub
	touch "$@"

$(SMALL_MODEL): | $(GGUF_VENV)/installed
	mkdir -p "$(MODELS)"
	"$(GGUF_VENV)/bin/python" integrations/llama/convert.py "$@"

small-model: $(SMALL_MODEL)

serve-llama: llama $(SMALL_MODEL)
	exec bin/kvhost serve --model "$(SMALL_MODEL)" --set 'connector.options.disk={path: "$(CACHE)/kv", size: 4GiB}' $(ARGS)

# The released programs, whose caches the tests open.
baseline-llama: $(LLAMA_HEADER) | $(BASELINE_TREE)
	$(MAKE) -C $(BASELINE_TREE) llama LLAMA_PREFIX="$(LLAMA_PREFIX)"

# The tests see no network, since Mooncake listens on every interface.
test-llama: llama baseline-llama $(SMALL_MODEL) $(GGUF_VENV)/installed openai-install mooncake-install
	"$(GGUF_VENV)/bin/python" -B integrations/llama/tiny_models.py "$(MODELS)"
	KVHOST_TEST_MODELS="$(MODELS)" KVHOST_TEST_ENGINE="$(CURDIR)/bin/kvhost-llama" \
		KVHOST_TEST_BASELINE="$(BASELINE_TREE)/bin" KVHOST_TEST_LIBRARIES="$(LLAMA_PREFIX)/lib" \
		MOONCAKE_VENV="$(MOONCAKE_VENV)" OPENAI_PYTHON="$(OPENAI_VENV)/bin/python" \
		go test -tags llama -count=1 -timeout 20m -v -exec "$(CURDIR)/mk/without-network" -run Llama $(GOTEST_FLAGS) ./e2e

# ARGS="--rounds 2 --only short concurrent" makes it shorter.
bench-llama: llama $(SMALL_MODEL)
	python3 bench/llama.py bin/kvhost "$(LLAMA_PREFIX)/bin/llama-server" "$(SMALL_MODEL)" $(ARGS)
