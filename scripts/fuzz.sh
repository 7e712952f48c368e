#!/bin/sh
# Usage: fuzz.sh BUILD_DIR [SECONDS [TARGET...]]
# Runs each fuzzer of tests/fuzz, by default for ten minutes. The corpus grows from run to run.
# To replay a finding: FUZZ_VERBOSE=1 BUILD_DIR/sanitized/tests/fuzz/fuzz_TARGET FILE
set -eu
scripts=$(dirname "$0")
build=$1/sanitized
results=$1/fuzz
seconds=${2:-600}
shift $(($# < 2 ? $# : 2))
[ $# -gt 0 ] || set -- address board frames greeting key resume ring settings stream doctor

"$scripts/deps.sh" test
cmake -S "$scripts/.." -B "$build" -DCMAKE_RULE_MESSAGES=OFF -DCMAKE_C_COMPILER=clang \
    -DCMAKE_BUILD_TYPE=Debug -DCMAKE_C_FLAGS=-O1 -DFERRULE_SANITIZE=address,undefined >/dev/null
cmake --build "$build" --target fuzzers --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"

failed=
for target in "$@"; do
    folder=$results/$target
    mkdir -p "$folder/corpus"
    [ "$target" != doctor ] || cp "$build"/tests/doctor/seeds/* "$folder/corpus"
    if "$build/tests/fuzz/fuzz_$target" -max_total_time="$seconds" -timeout=30 \
        -artifact_prefix="$folder/" --seeds="$folder/seeds" "$folder/corpus" >"$folder/log" 2>&1
    then
        echo "$target: $(tail -n 1 "$folder/log")"
    else
        tail -n 60 "$folder/log" >&2
        failed="$failed $target"
    fi
done
if [ -n "$failed" ]; then
    echo "Failed:$failed; the inputs and logs are in $results" >&2
    exit 1
fi
