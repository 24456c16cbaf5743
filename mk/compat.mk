# The compatibility promise, checked against the commit in .ci/baseline.
APIDIFF_VERSION := v0.0.0-20261211212107-2c960c75c82f
BASELINE := $(shell cat .ci/baseline)
BASELINE_TREE := $(CACHE)/baseline-$(BASELINE)

.PHONY: test-compat compat-proto compat-generated compat-api compat-programs

test-compat: compat-generated compat-proto compat-api compat-programs

$(BASELINE_TREE):
	rm -rf $@.part && mkdir -p $@.part
	git archive --output $@.part/tree.tar $(BASELINE)
	tar -xf $@.part/tree.tar -C $@.part && rm $@.part/tree.tar
	mv $@.part $@

compat-generated:
	set -e; before=$$(mktemp -d); trap 'rm -r $$before' EXIT; cp -r sdk/internal/pb $$before; \
	$(MAKE) generate-go; \
	diff -r $$before/pb sdk/internal/pb || { echo "The generated code was stale; commit it as it is now." >&2; exit 1; }

compat-proto: $(BASELINE_TREE)
	@$(call go-tool,buf,github.com/bufbuild/buf/cmd/buf,$(BUF_VERSION))
	$(TOOLS)/buf breaking --against $(BASELINE_TREE)

# apidiff reports a break on its output, not in its status.
compat-api: $(BASELINE_TREE)
	@$(call go-tool,apidiff,golang.org/x/exp/cmd/apidiff,$(APIDIFF_VERSION))
	set -e; api=$$(mktemp); trap 'rm $$api' EXIT; \
	packages=$$(go list -C $(BASELINE_TREE) -f '{{if ne .Name "main"}}{{.ImportPath}}{{end}}' ./sdk/... | grep -v /internal); \
	for package in $$packages; do \
		(cd $(BASELINE_TREE) && $(TOOLS)/apidiff -w $$api $$package); \
		breaks=$$($(TOOLS)/apidiff -incompatible $$api $$package); \
		[ -z "$$breaks" ] || { printf '%s breaks its API:\n%s\n' $$package "$$breaks" >&2; exit 1; }; \
	done

compat-programs: build $(BASELINE_TREE)
	BASELINE_TREE="$(BASELINE_TREE)" $(test-from-outside) -run Baseline
