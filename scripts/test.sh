#!/bin/sh
# Usage: test.sh BUILD_DIR
# Runs the tests on the build that users get, again under ASan and UBSan, and those with threads
# under TSan.
set -eu
scripts=$(dirname "$0")
"$scripts/deps.sh" test

# Most tests take two slots, and wait for more of their time than they compute.
slots=$((3 * $(nproc)))

# Usage: run_tests FOLDER [CTEST_OPTION...]
run_tests() (
    cd "$1" && shift
    ctest --output-on-failure --no-tests=error --timeout 600 --parallel "$slots" "$@"
)

"$scripts/build.sh" "$1/release" -DFERRULE_WERROR=ON -DCMAKE_C_COMPILER=gcc \
    -DCMAKE_BUILD_TYPE=Release
run_tests "$1/release"

# Left out: what compiles headers or surveys the system, and what differs only inside libfabric.
"$scripts/build.sh" "$1/sanitized" -DFERRULE_WERROR=ON -DCMAKE_C_COMPILER=clang \
    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1 -DFERRULE_SANITIZE=address,undefined
run_tests "$1/sanitized" \
    -E '^(abi_checks|doctor\.resolution)$|^(behaviour|cuda|resilience\.peer_death).*\.ofi-strict$'

cmake -S "$scripts/.." -B "$1/threads" -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_C_COMPILER=clang \
    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1 -DFERRULE_SANITIZE=thread >/dev/null
cmake --build "$1/threads" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target behaviour_threads behaviour_wakeup behaviour_clients cuda_messages module_ofi
run_tests "$1/threads" -R '^(behaviour\.(threads|wakeup|clients)\.|cuda\.messages\.self$)' \
    -E ofi-strict
