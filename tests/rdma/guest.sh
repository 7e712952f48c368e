#!/bin/sh
# Usage: guest.sh BUILD_DIR [PROGRAM[:GLOB]...]
# Runs inside the machine that scripts/test-rdma.sh boots. Programs are named as in behaviour_tags.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin TMPDIR=/run HARNESS_EMULATED=1 FI_PROVIDER='verbs;ofi_rxm'
# rxm sizes its completion queue for 1,024 peers, which is more than Soft-RoCE allows. It connects at
# most twice as many as it is told of here, and the crowds need 130.
export FI_UNIVERSE_SIZE=96
build=$1
shift

ip link set lo up
ip link add wire type dummy
ip address add 10.9.0.1/24 dev wire
ip link set wire mtu 4200 up
rdma link add rxe0 type rxe netdev wire
prlimit --pid $$ --memlock=unlimited

# With nothing set, the library must find the card by itself.
env -u FI_PROVIDER "$build/bin/ferrule" info | grep '^ofi .* usable: verbs'

if [ $# -eq 0 ]; then
    for program in "$build"/tests/behaviour/behaviour_*; do
        case ${program##*_} in
        large | races) ;; # one is too big to emulate, and the other has only shared memory
        *) set -- "$@" "${program##*/}" ;;
        esac
    done
    set -- "$@" resilience_peer_death resilience_protection resilience_unmap
fi

failed=
for wanted in "$@"; do
    program=${wanted%%:*}
    case $wanted in *:*) glob=${wanted#*:} ;; *) glob='*' ;; esac
    echo "== $program"
    unset FI_OFI_RXM_MSG_RX_SIZE
    # So many workers could not each pin the usual 4,096 receive buffers in this machine's memory.
    # And registering them takes seconds here, which this libfabric repeats after each stale key.
    case $program in *_crowds | *_unmap | *_protection) export FI_OFI_RXM_MSG_RX_SIZE=512 ;; esac
    "$build/tests/${program%%_*}/$program" ofi "$glob" 2>&1 || failed="$failed $program"
done
if [ -n "$failed" ]; then
    echo "Failed:$failed"
else
    echo "Every program passed"
fi
