#!/bin/sh
# Usage: test.sh BUILD_DIR
# Runs the tests on the build that users get, again under ASan and UBSan, and those with threads
# under TSan.
set -eu
scripts=$(dirname "$0")
"$scripts/deps.sh" test

# Most tests take two slots, and wait for more of their time than they compute.
slots=$((2 * $(nproc)))

build_and_test() {
    "$scripts/build.sh" "$@" -DFERRULE_WERROR=ON
    (cd "$1" && ctest --output-on-failure --no-tests=error --timeout 600 --parallel "$slots")
}

build_and_test "$1/release" -DCMAKE_C_COMPILER=gcc -DCMAKE_BUILD_TYPE=Release
build_and_test "$1/sanitized" -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_FLAGS=-O1 -DFERRULE_SANITIZE=address,undefined

cmake -S "$scripts/.." -B "$1/threads" -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_C_COMPILER=clang \
    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1 -DFERRULE_SANITIZE=thread >/dev/null
cmake --build "$1/threads" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" \
    --target behaviour_threads behaviour_wakeup behaviour_clients
(cd "$1/threads" && ctest --output-on-failure --no-tests=error --timeout 600 --parallel "$slots" \
    -R '^behaviour\.(threads|wakeup|clients)\.')
