#!/bin/sh
# Usage: venv.sh FOLDER [PIP_OPTION...] REQUIREMENT...
# Makes FOLDER a Python environment that holds these packages from PyPI, unless it is one already.
set -eu
folder=$1
shift
# Written last, so that an interrupted or outdated environment is made again.
stamp=$folder/.packages
if [ "$(cat "$stamp" 2>/dev/null)" = "$*" ] && [ -x "$folder/bin/python" ]; then
    exit 0
fi

python=python3
"$python" -c 'import ensurepip' 2>/dev/null || python=/usr/bin/python3

echo "Installing from PyPI into $folder: $*" >&2
"$python" -m venv --clear "$folder"
"$folder/bin/python" -m pip install --quiet --only-binary :all: "$@" >&2
echo "$*" >"$stamp"
