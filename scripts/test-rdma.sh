#!/bin/sh
# Usage: test-rdma.sh BUILD_DIR [PROGRAM[:GLOB]...]
# Runs the tests on libfabric's verbs provider: Debian's kernel boots under QEMU, with Soft-RoCE for
# a card and this machine's files, read-only, for a disk. The emulated machine has no network.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
"$root/scripts/deps.sh" test rdma
"$root/scripts/build.sh" "$1/release" -DCMAKE_C_COMPILER=gcc -DCMAKE_BUILD_TYPE=Release
build=$(cd "$1/release" && pwd)
work=$build/../rdma
shift
PATH=$PATH:/usr/sbin:/sbin

# The package is only unpacked: nothing is installed on this machine.
fetch_kernel() {
    package=$(apt-cache depends linux-image-amd64 | awk '/Depends:/ { print $2; exit }')
    echo "Fetching $package into $work"
    rm -rf "$work" && mkdir -p "$work"
    (cd "$work" && apt-get download -qq "$package" && dpkg-deb -x ./*.deb unpacked && rm ./*.deb)
    [ -e "$work/unpacked/lib" ] || ln -s usr/lib "$work/unpacked/lib"
    depmod -b "$work/unpacked" "${package#linux-image-}"
    mv "$work/unpacked" "$work/kernel"
}

make_initramfs() {
    image=$work/initramfs
    rm -rf "$image" && mkdir -p "$image/bin" "$image/modules" "$image/host"
    cp "$(command -v busybox)" "$image/bin/"
    cp "$root/tests/rdma/init.sh" "$image/init"
    modprobe -d "$work/kernel" -S "$(ls "$work/kernel/lib/modules")" --show-depends -a \
        virtio_pci 9pnet_virtio 9p dummy crc32_generic rdma_rxe rdma_ucm |
        awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
        cp "$module" "$image/modules/"
        basename "$module" >>"$image/modules/order"
    done
    printf '%s\n' "$root/tests/rdma/guest.sh" "$build" "$@" >"$image/command"
    (cd "$image" && find . | cpio --quiet -o -H newc) >"$work/initramfs.cpio"
}

[ -d "$work/kernel" ] || fetch_kernel
make_initramfs "$@"
# Always emulated: inside a virtual machine, KVM may open and then never run its guest.
timeout 4h qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 8G -nic none \
    -display none -monitor none -serial stdio -no-reboot \
    -kernel "$work"/kernel/boot/vmlinuz-* -initrd "$work/initramfs.cpio" \
    -append 'console=ttyS0 loglevel=1 panic=-1 mitigations=off' \
    -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    </dev/null | tee "$work/log"
grep -q '^Every program passed' "$work/log"
