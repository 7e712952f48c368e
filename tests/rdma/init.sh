#!/bin/busybox sh
# shellcheck shell=sh
# The emulated machine's first process: it makes the host's files its root, and runs /command there.
/bin/busybox --install -s /bin
while read -r module; do insmod "/modules/$module"; done </modules/order
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs tmpfs /host/run
while read -r word; do set -- "$@" "$word"; done </command
chroot /host "$@"
poweroff -f
