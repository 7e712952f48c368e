#!/bin/sh
# Usage: test.sh BUILD_DIR
# Runs the tests on the build that users get, and again under the sanitizers.
set -eu
scripts=$(dirname "$0")
"$scripts/deps.sh" test

build_and_test() {
    "$scripts/build.sh" "$@" -DFERRULE_WERROR=ON
    (cd "$1" && ctest --output-on-failure --no-tests=error --timeout 600)
}

build_and_test "$1/release" -DCMAKE_C_COMPILER=gcc -DCMAKE_BUILD_TYPE=Release
build_and_test "$1/sanitized" -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug \
    -DCMAKE_C_FLAGS=-O1 -DFERRULE_SANITIZE=address,undefined
