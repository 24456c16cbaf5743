#!/usr/bin/env bash
# Installs kvhost in each way that docs/install.md gives, and runs it where nothing
# else is. `make test-dist` runs this after `make dist`.
set -euo pipefail
version=$1
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

fail() { echo "FAIL: $*" >&2; exit 1; }

# alone PROGRAM ARG... runs it without a network or an environment, in a root that
# holds only itself, /proc, /dev/null and an empty /tmp.
alone() {
	local root
	root=$(mktemp -d -p "$work")
	mkdir "$root"/{proc,dev,tmp}
	touch "$root/dev/null"
	cp "$1" "$root/kvhost"
	shift
	unshare --map-root-user --mount --net sh -ec '
		mount --rbind /proc "$0/proc"
		mount --bind /dev/null "$0/dev/null"
		exec env -i "$(command -v unshare)" --root "$0" /kvhost "$@"' "$root" "$@"
}

# works PROGRAM replays through a built-in connector, and plans.
works() {
	alone "$1" replay --json --set connector.lookup_timeout=30s >report.json
	grep -q '"external_hit_tokens": [1-9]' report.json || fail "$1 hit nothing in its connector"
	echo '{"timestamp": 0, "input_length": 600, "output_length": 1, "hash_ids": [1, 2]}' |
		alone "$1" plan - --html /tmp/plan.html >/dev/null
}

(cd "$checkout/dist" && sha256sum --check --strict SHA256SUMS)
for architecture in amd64 arm64; do
	name=kvhost-$version-linux-$architecture
	grep -q "$name" "$checkout/dist/SHA256SUMS" || fail "$name has no checksum"
	tar -xzf "$checkout/dist/$name.tar.gz"
	build=$(go version -m "$name/kvhost")
	[[ $build == *GOARCH=$architecture* && $build == *CGO_ENABLED=0* ]] || fail "$name is not a static build for $architecture"
done

unpacked=kvhost-$version-linux-$(go env GOHOSTARCH)
[[ $(alone "$unpacked/kvhost" version) == "kvhost version $version, connector contract "[1-9]* ]] || fail "the version is not $version"
works "$unpacked/kvhost"
[[ $(PATH=$work/$unpacked kvhost connectors) == *"through NIXL"* ]] || fail "the nixl connector does not describe itself"
bash -n "$unpacked/completions/kvhost.bash"
if command -v systemd-analyze >/dev/null; then
	# It checks that the program exists, and only warns of a key that it does not know.
	sed "s|/usr/local/bin|$work/$unpacked|" "$unpacked/packaging/kvhost.service" >kvhost.service
	complaints=$(systemd-analyze verify ./kvhost.service 2>&1) && [[ $complaints != *kvhost.service* ]] || fail "$complaints"
else
	echo "The unit is not checked, since systemd-analyze is not installed."
fi
echo "ok: unpacked from dist/"

# author DIR SDK follows the guide in Go with the kvhost in DIR, which must find its SDK under SDK.
author() (
	export PATH=$1:$PATH XDG_DATA_HOME=$work/data CGO_ENABLED=0 GOFLAGS=-trimpath
	kvhost new mystore --module example.com/team/mystore >/dev/null
	cd mystore
	grep -qF "=> $2" go.mod || fail "the new module does not take its SDK from $2"
	go mod tidy -diff
	go test -run TestConformance/roundtrip
	go build -o kvhost-connector-mystore
	kvhost replay --config kvhost.yaml --json --set connector.lookup_timeout=30s >report.json
	grep -q '"external_hit_tokens": [1-9]' report.json || fail "the new connector hit nothing"
)

for file in proto/kvhost/connector/v1/connector.proto python/pyproject.toml; do
	cmp "$unpacked/sdk/$file" "$checkout/sdk/$file"
done
diff -r -x __pycache__ -x '.*' "$unpacked/sdk/python/kvhost_sdk" "$checkout/sdk/python/kvhost_sdk"
author "$work/$unpacked" "$work/$unpacked"
rm -r mystore
install -D "$unpacked/kvhost" copied/kvhost
author "$work/copied" "$work/data/kvhost/"
echo "ok: wrote a connector from the archive, and from the program alone"

(
	cd mystore
	git init --quiet
	git -c protocol.file.allow=always -c advice.detachedHead=false submodule --quiet add "file://$checkout" kvhost
	go mod edit -replace github.com/kvhost/kvhost=./kvhost
	go mod tidy
	CGO_ENABLED=0 go build -trimpath -o kvhost-connector-mystore
	../copied/kvhost check --config kvhost.yaml >/dev/null
)
echo "ok: pinned the SDK by its git URL"

git -c advice.detachedHead=false clone --quiet "file://$checkout" clone
CGO_ENABLED=0 GOBIN=$work/installed go install -C clone -trimpath ./cmd/kvhost
rm -rf clone
works installed/kvhost
echo "ok: installed from a git URL"
