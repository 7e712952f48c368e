#!/bin/sh
# Usage: build.sh BUILD_DIR [CMAKE_OPTION...]
set -eu
build=$1
shift
cmake -S "$(dirname "$0")/.." -B "$build" -DCMAKE_RULE_MESSAGES=OFF "$@"
cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
