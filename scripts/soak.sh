#!/bin/sh
# Usage: soak.sh BUILD_DIR [KILLS [SEED]]
# Runs tests/soak, by default for 1,000 kills: on one host, and then on two whose connections are
# reset and whose links fail. It prints the seed, which fixes the order of events.
set -eu
scripts=$(dirname "$0")
build=$1/release

"$scripts/deps.sh" test
cmake -S "$scripts/.." -B "$build" -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_C_COMPILER=gcc \
    -DCMAKE_BUILD_TYPE=Release >/dev/null
cmake --build "$build" --target soak --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
"$build/tests/soak/soak" "${2:-1000}" "${3:-$$}"
exec "$build/tests/soak/soak" "${2:-1000}" "${3:-$$}" hosts
