#!/bin/sh
# Usage: test-aarch64.sh BUILD_DIR
# Cross-compiles for AArch64, and runs the tests that need only one process under qemu-user.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/deps.sh" aarch64
mkdir -p "$1/aarch64"
build=$(cd "$1/aarch64" && pwd)
sysroot=$build/sysroot

# apt gets package lists of its own here, so that this machine gains no foreign architecture.
fetch_cmocka() {
    mkdir -p "$build/apt/lists/partial"
    set -- -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Debug::NoLocking=1 \
        -o APT::Sandbox::User="$(id -un)" -o Dir::State::Lists="$build/apt/lists" \
        -o Dir::Cache="$build/apt" -o Dir::State::Status=/dev/null
    echo "Fetching cmocka for arm64 into $sysroot"
    apt-get "$@" update
    (cd "$build/apt" && apt-get "$@" download libcmocka0 libcmocka-dev)
    for package in "$build"/apt/*.deb; do dpkg-deb -x "$package" "$sysroot"; done
}

[ -e "$sysroot/usr/include/cmocka.h" ] || fetch_cmocka
cmake -S "$root" -B "$build" -DCMAKE_RULE_MESSAGES=OFF -DFERRULE_WERROR=ON \
    -DCMAKE_TOOLCHAIN_FILE="$root/cmake/aarch64-linux-gnu.cmake" \
    -DCMAKE_FIND_ROOT_PATH="$sysroot/usr" -DCMAKE_LIBRARY_ARCHITECTURE=aarch64-linux-gnu
cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
cd "$build"
ctest --output-on-failure --no-tests=error --timeout 600 -R '\.self$|^settings_values$'
