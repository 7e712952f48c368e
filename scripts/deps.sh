#!/bin/sh
# Usage: deps.sh JOB...
# Makes sure of what the jobs need: installs it on Debian and Ubuntu, and names it elsewhere.
set -eu

# The jobs, the Debian package, and a command that succeeds if the need is met by any means.
needs() {
    cat <<'TABLE'
build,test,lint,clients                gcc                    has_command cc
test                                   gcc                    has_command gcc
build,test,lint                        libc6-dev              has_header stdio.h
build,test,lint,wheel,aarch64          make                   has_command make
build,test,lint,wheel,aarch64          cmake                  has_command cmake
test,clients                           g++                    has_command g++
test,lint                              clang                  has_command clang
test                                   libclang-rt-dev        has_sanitizers
test,lint                              libcmocka-dev          has_header cmocka.h
test,lint                              libucx-dev             has_header ucp/api/ucp_version.h
test,lint                              libfabric-dev          has_header rdma/fabric.h
test,lint                              libelf-dev             has_header gelf.h
test,lint                              libminizip-dev         has_header minizip/unzip.h
test,lint                              libjansson-dev         has_header jansson.h
test,lint,wheel                        libpmix-dev            has_package pmix
test                                   ucx-utils              has_command ucx_info
test,lint,wheel                        pkg-config             has_command pkg-config
test,bench                             nftables               has_command nft
test,lint,clients,bench,wheel,aarch64  python3                has_command python3
lint,clients,wheel                     python3-venv           has_module ensurepip
lint,wheel                             python3-dev            has_python_header
clients                                binutils               has_command nm
test,clients,bench                     iproute2               has_command ip
test,clients,bench                     util-linux             has_command unshare
test,lint,clients                      openmpi-bin            has_command mpiexec.openmpi
test,lint,clients                      libopenmpi-dev         has_shmem_header
test,clients                           mpich                  has_command mpiexec.mpich
test                                   python3-prometheus-client has_module prometheus_client
test,bench                             gnuplot-nox            has_command gnuplot
bench                                  libfabric-dev          has_header rdma/fabric.h
bench                                  libfabric-bin          has_command fi_pingpong
clients,bench                          lammps                 has_command lmp
bench                                  hpcc                   has_command hpcc
aarch64                                gcc-aarch64-linux-gnu  has_command aarch64-linux-gnu-gcc
aarch64                                libc6-dev-arm64-cross  has_file /usr/aarch64-linux-gnu/include/stdio.h
aarch64                                qemu-user              has_command qemu-aarch64
rdma                                   qemu-system-x86        has_command qemu-system-x86_64
rdma                                   busybox-static         has_static_busybox
rdma                                   cpio                   has_command cpio
rdma                                   kmod                   has_command depmod
lint                                   clang-format           has_command clang-format
lint                                   clang-tidy             has_command clang-tidy
lint                                   shellcheck             has_command shellcheck
TABLE
}

has_command() {
    PATH=$PATH:/usr/sbin:/sbin command -v "$1"
}

has_header() {
    echo "#include <$1>" | cc -M -x c -
}

has_file() {
    [ -e "$1" ]
}

has_python_header() {
    [ -e "$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ]
}

has_package() {
    pkg-config --exists "$1"
}

has_static_busybox() {
    has_command busybox && ! ldd "$(command -v busybox)"
}

has_shmem_header() {
    echo '#include <shmem.h>' | oshcc -M -x c -
}

has_module() {
    python3 -c "import $1" || /usr/bin/python3 -c "import $1"
}

has_sanitizers() {
    echo 'int main(void) { return 0; }' | clang -fsanitize=address,undefined -x c -o /dev/null -
}

missing_packages() {
    needs | while read -r jobs package probe argument; do
        for job in "$@"; do
            case ",$jobs," in *",$job,"*)
                "$probe" "$argument" </dev/null >/dev/null 2>&1 || echo "$package"
                break
                ;;
            esac
        done
    done | sort -u | xargs
}

as_root() {
    if [ "$(id -u)" -eq 0 ]; then "$@"; else sudo "$@"; fi
}

can_install() {
    has_command apt-get && { [ "$(id -u)" -eq 0 ] || has_command sudo; }
} >/dev/null

install_packages() {
    echo "Installing with apt-get: $1"
    as_root apt-get update -qq || echo "Carrying on with the package lists already here." >&2
    # Older releases have no libclang-rt-dev: clang brings the same files there.
    known=
    for package in $1; do
        if apt-cache show "$package" 2>/dev/null | grep -q .; then known="$known $package"; fi
    done
    # shellcheck disable=SC2086 # one word for each package
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $known
}

missing=$(missing_packages "$@")
if [ -n "$missing" ] && can_install; then
    install_packages "$missing"
    missing=$(missing_packages "$@")
fi
if [ -n "$missing" ]; then
    echo "Please install these packages (named as on Debian), then try again: $missing" >&2
    exit 1
fi
