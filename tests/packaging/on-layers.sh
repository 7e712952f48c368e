#!/bin/sh
# Usage: on-layers.sh COMMAND...
# Runs a command, in a mount namespace of its own, where changes to the system go to memory.
set -eu
if [ "${1:-}" != --inside ]; then
    exec unshare --mount "$0" --inside "$@"
fi
shift
layers=$(mktemp -d -p "$PWD")
mount -t tmpfs tmpfs "$layers"
for folder in usr etc var; do
    mkdir "$layers/$folder" "$layers/$folder.work"
    mount -t overlay overlay "/$folder" \
        -o "lowerdir=/$folder,upperdir=$layers/$folder,workdir=$layers/$folder.work"
done
exec "$@"
