#!/bin/sh
# Usage: manual.sh FOLDER FERRULE...
# Writes a manual page for the command and for each of its subcommands.
set -eu
converter=$(dirname "$0")/manual.awk
folder=$1
shift
unset LD_PRELOAD
mkdir -p "$folder"
version=$("$@" --version)
overview=$("$@" --help)
commands=$(echo "$overview" | sed -n 's/^  \([a-z]\)/\1/p')

echo "$commands" | while read -r name summary; do
    help=$("$@" "$name" --help 2>/dev/null) || continue # the build has left it out
    echo "$help" | awk -f "$converter" -v name="ferrule-$name" -v summary="$summary" \
        -v version="$version" -v others='ferrule(1)' >"$folder/ferrule-$name.1"
done
others=$(echo "$commands" | awk '{ printf "%sferrule-%s(1)", (NR > 1 ? ", " : ""), $1 }')
echo "$overview" | awk -f "$converter" -v name=ferrule -v version="$version" -v others="$others" \
    -v summary='run and measure UCX programs on Ferrule' >"$folder/ferrule.1"
