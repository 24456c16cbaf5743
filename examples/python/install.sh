#!/bin/sh
# Installs the connector in a virtual environment, as DIR/bin/kvhost-connector-sqlite.
set -eu
venv=${1:?usage: install.sh DIR}
here=$(cd "$(dirname "$0")" && pwd)

python3 -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check "$here"
