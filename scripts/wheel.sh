#!/bin/sh
# Usage: wheel.sh BUILD_DIR
# Builds the manylinux_2_28 wheel into BUILD_DIR/wheel, with conda-forge's compiler and old glibc.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
mkdir -p "$1"
build=$(cd "$1" && pwd)
tools=$build/wheel-tools
"$root/scripts/deps.sh" wheel
"$root/scripts/venv.sh" "$tools" auditwheel==6.8.2 patchelf==0.19.3.0
sdk=$("$root/scripts/conda-env.sh" manylinux)
compiler=$sdk/bin/$(uname -m)-conda-linux-gnu-gcc

# conda's compiler writes its own folder into every run path, and nothing of it may ship.
"$compiler" -dumpspecs >"$tools/specs"

# The doctor's libraries are the only ones that the repair bundles.
python3 "$root/scripts/bundled_licences.py" "$sdk" "$tools/licences" elfutils jansson minizip zstd

# conda-forge has no headers for PMIx, so those are the system's.
rm -rf "$build/wheel" "$tools/unrepaired"
CC=$compiler LDFLAGS="-specs=$tools/specs -Wl,-rpath-link,$sdk/lib" \
    CMAKE_PREFIX_PATH=$sdk \
    "$tools/bin/pip" wheel --quiet --no-deps --wheel-dir "$tools/unrepaired" "$root" \
    --config-settings cmake.define.FERRULE_PORTABLE=ON \
    --config-settings cmake.define.FERRULE_BUNDLED_LICENCES="$tools/licences"

# Sites have their own libfabric and PMIx, matched to their network and their launcher.
PATH=$tools/bin:$PATH AUDITWHEEL_LD_LIBRARY_PATH=$sdk/lib \
    auditwheel repair --plat "manylinux_2_28_$(uname -m)" --only-plat \
    --exclude libfabric.so.1 --exclude libpmix.so.2 --wheel-dir "$build/wheel" \
    "$tools"/unrepaired/*.whl
ls -l "$build"/wheel/*.whl
