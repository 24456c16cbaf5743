# Release archives, in dist/. One commit and one Go always give the same bytes.
VERSION ?= $(shell sed -n 's/^var release = "\(.*\)"/\1/p' cmd/kvhost/version.go)
ARCHITECTURES := amd64 arm64
SOURCE_DATE_EPOCH ?= $(or $(shell git log -1 --format=%ct 2>/dev/null),0)

# With go.mod and go.sum, an unpacked archive serves `kvhost new` as a clone does.
# Of the SDK's tests it has the one that the guide names.
DIST_SOURCES = go.mod go.sum sdk/keystore_example_test.go $(shell find sdk examples/python -name '.*' -prune -o -name __pycache__ -prune -o \
	-name tests -prune -o -name testdata -prune -o -type f ! -name 'kvhost-connector-*' ! -path 'sdk/*_test.go' -print)

.PHONY: dist test-dist

dist: build
	mkdir -p dist && rm -f dist/kvhost-*.tar.gz dist/SHA256SUMS
	set -e; stage=$$(mktemp -d); trap 'rm -r "$$stage"' EXIT; \
	for architecture in $(ARCHITECTURES); do \
		name="kvhost-$(VERSION)-linux-$$architecture"; tree="$$stage/$$name"; \
		mkdir -p "$$tree/completions"; \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$architecture \
			go build -trimpath -ldflags "-s -w -X main.release=$(VERSION)" -o "$$tree/kvhost" ./cmd/kvhost; \
		CGO_ENABLED=0 GOOS=linux GOARCH=$$architecture go build -trimpath -ldflags "-s -w" -o "$$tree" ./cmd/kvhost-connector-nixl; \
		cp --parents README.md CHANGELOG.md CONTRIBUTING.md docs/*.md docs/reference/* config/examples/*.yaml packaging/kvhost.service packaging/kubernetes.yaml packaging/monitoring/* $(DIST_SOURCES) "$$tree"; \
		for shell in bash zsh fish; do bin/kvhost completion $$shell >"$$tree/completions/kvhost.$$shell"; done; \
		tar --create --use-compress-program 'gzip --no-name' --file "dist/$$name.tar.gz" --directory "$$stage" \
			--sort name --owner 0 --group 0 --numeric-owner --mode u=rwX,go=rX --mtime @$(SOURCE_DATE_EPOCH) "$$name"; \
	done
	cd dist && sha256sum kvhost-*.tar.gz | tee SHA256SUMS

test-dist: dist
	packaging/test.sh "$(VERSION)"
