#!/bin/sh
# Usage: test-clients.sh BUILD_DIR [ARGUMENT_OF_RUN.PY...]
# Compares the headers with UCX 1.22's, then runs real clients.
set -eu
root=$(dirname "$0")/..
build=$1
shift
"$root/scripts/deps.sh" clients

ucx=$("$root/scripts/conda-env.sh" openmpi5)
python3 "$root/tests/abi/compare.py" --exact "$ucx/include"
python3 "$root/tests/companions/compare_layouts.py" "$ucx/include"
python3 "$root/tests/clients/run.py" --build "$build" "$@"
