#!/bin/sh
# Usage: four-hosts.sh COMMAND...
#        four-hosts.sh --enter [OPTION...] HOST COMMAND...
# Inside isolate.sh, the first form makes the network namespaces far1 to far4, joins them by a
# bridge, and runs COMMAND. The second stands in for ssh to one of them.
set -eu
PATH=$PATH:/usr/sbin:/sbin

if [ "$1" = --enter ]; then
    while [ "${1#-}" != "$1" ]; do shift; done
    exec nsenter --net="/run/netns/$1" "$(dirname "$0")/../harness/far-host.sh" "$@"
fi

mount -t tmpfs tmpfs /run
ip link add switch type bridge
ip link set switch up
ip link set near1 master switch
for number in 1 2 3 4; do
    host=far$number
    ip netns add $host
    ip link add port$number master switch up type veth peer name eth0 netns $host
    ip -n $host address add 192.0.2.1$number/24 dev eth0
    ip -n $host link set eth0 up
    ip -n $host link set lo up
done
exec "$@"
