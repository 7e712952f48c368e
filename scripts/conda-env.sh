#!/bin/sh
# Usage: conda-env.sh NAME
# Prints the prefix of a cached conda-forge environment, creating it first if need be.
set -eu

case ${1:-} in
openmpi5) packages='openmpi=5.0.11 ucx=1.22 mpi4py=4.1.2 numpy python=3.12' ;;
openmpi5-without-ucx) packages='openmpi=5.0.3' ;;
libfabric2) packages='libfabric1=2.6' ;;
# The oldest libfabric on offer, so that the module loads with any later one.
manylinux) packages='gcc_impl_linux-64=13 sysroot_linux-64=2.28 libfabric=1.15.2 elfutils jansson minizip=1.2 zlib' ;;
mpich5) packages='mpich=5.0.2 ucx=1.22 mpi4py=4.1.2 numpy python=3.12' ;;
*)
    echo "conda-env.sh: no environment is named '${1:-}'" >&2
    exit 2
    ;;
esac

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/ferrule/conda/$1
# Written last, so that an interrupted or outdated environment is made again.
stamp=$prefix/.packages

if [ "$(cat "$stamp" 2>/dev/null)" != "$packages" ]; then
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "This needs packages from conda-forge, so micromamba, mamba or conda must be on" >&2
        echo "the path. Micromamba is a single file: see 'Micromamba Installation' in the Mamba" >&2
        echo "manual. Or install Miniforge, which has the other two." >&2
        exit 1
    }
    echo "Installing from conda-forge into $prefix: $packages" >&2
    rm -rf "$prefix"
    # shellcheck disable=SC2086 # one word for each package
    "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
        $packages >&2
    echo "$packages" >"$stamp"
fi
echo "$prefix"
