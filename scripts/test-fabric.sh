#!/bin/sh
# Usage: test-fabric.sh BUILD_DIR
# Runs the tests of the ofi transport on conda-forge's libfabric 2.
set -eu
scripts=$(dirname "$0")
"$scripts/deps.sh" test
"$scripts/build.sh" "$1/release" -DCMAKE_C_COMPILER=gcc -DCMAKE_BUILD_TYPE=Release
libraries=$("$scripts/conda-env.sh" libfabric2)/lib

cd "$1/release"
LD_LIBRARY_PATH=$libraries ldd lib/ferrule/modules/ferrule_ofi.so | grep -F "$libraries/libfabric"
LD_LIBRARY_PATH=$libraries ctest --output-on-failure --no-tests=error --timeout 600 \
    --parallel $((2 * $(nproc))) -R '\.ofi|modules\.(fabric|efa|rails)'
