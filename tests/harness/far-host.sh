#!/bin/sh
# Usage: far-host.sh [OPTION...] HOST COMMAND...
# Stands in for ssh: runs COMMAND on this machine under the name HOST, with a fresh environment.
set -eu
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec env -i PATH=/usr/bin:/bin HOME="${TMPDIR:-/tmp}" TMPDIR="${TMPDIR:-/tmp}" \
    unshare --uts /bin/sh -c "hostname $host && $*"
