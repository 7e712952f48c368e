#!/bin/sh
# Usage: isolate.sh COMMAND...
# Runs COMMAND in namespaces of its own: its traffic stays inside them, and killing this process
# ends every process that it started. Its input is empty, and never ends.
set -eu
PATH=$PATH:/usr/sbin:/sbin

if [ $$ -ne 1 ]; then
    set -- --net --pid --mount-proc --fork --kill-child "$0" "$@"
    [ "$(id -u)" -eq 0 ] || set -- --map-root-user "$@"
    exec unshare "$@"
fi

# MPI names its segments after process ids, which other namespaces use too, and may leave them.
mount -t tmpfs tmpfs /dev/shm

# MPICH's launcher dies if it tells a proxy that has exited of the end of its input.
mkfifo /dev/shm/input
exec <>/dev/shm/input
rm /dev/shm/input

ip link set lo up
# MPI launchers will not call another host through the loopback interface.
ip link add near0 type veth peer name near1
ip address add 192.0.2.1/24 dev near0
ip link set near0 up
ip link set near1 up

export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
# Not the last command, so that the shell stays as process 1 and reaps orphans.
"$@"
exit $?
