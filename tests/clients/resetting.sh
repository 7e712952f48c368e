#!/bin/sh
# Usage: resetting.sh FIRST_PORT LAST_PORT COMMAND...
# Inside isolate.sh, runs COMMAND and resets the connections to those ports ten times a second. It
# aborts the caller's end and the other in turn. The file `resets` gets a line for each socket.
set -eu
PATH=$PATH:/usr/sbin:/sbin
first=$1
last=$2
shift 2

# Anywhere else, the connections would be other people's.
ip link show near0 >/dev/null

while :; do
    for port in sport dport; do
        sleep 0.1
        # It complains of each socket that has closed since it was listed.
        ss --kill --tcp --numeric --no-header state established \
            "$port >= :$first and $port <= :$last" 2>/dev/null
    done
done >resets &
trap 'kill $!' EXIT
"$@"
