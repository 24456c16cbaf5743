#!/bin/sh
# Installs the connector in a virtual environment, as DIR/bin/kvhost-connector-sqlite.
set -eu
venv=${1:?usage: install.sh DIR}
here=$(dirname "$0")

python3 -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check -r "$here/requirements.txt"
packages=$("$venv/bin/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
"$venv/bin/python" -m grpc_tools.protoc -I "$here/../../sdk/proto/kvhost/connector/v1" \
	--python_out="$packages" --pyi_out="$packages" --grpc_python_out="$packages" connector.proto
cp "$here/kvhost_sqlite.py" "$packages"

cat >"$venv/bin/kvhost-connector-sqlite" <<'END'
#!/bin/sh
exec "$(dirname "$(readlink -f "$0")")/python" -I -m kvhost_sqlite "$@"
END
chmod +x "$venv/bin/kvhost-connector-sqlite"
