#!/bin/sh
# The wheel's `ferrule` command. Unlike a script that pip writes, it survives a move of its
# environment, and spares each rank of a job the start of an interpreter.
here=$(readlink -f "$0")
here=${here%/*}
found=
for command in "$here"/../lib*/python3*/*-packages/ferrule/bin/ferrule "$here/../ferrule/bin/ferrule"; do
    [ -x "$command" ] || continue
    # With a copy for each of several Pythons, the interpreter decides.
    # shellcheck disable=SC3013 # every shell on Linux has -ef
    if [ -n "$found" ] && ! [ "$command" -ef "$found" ]; then
        found=
        break
    fi
    found=$command
done
[ -z "$found" ] || exec "$found" "$@"
[ -x "$here/python3" ] && exec "$here/python3" -m ferrule "$@"
exec python3 -m ferrule "$@"
