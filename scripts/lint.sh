#!/bin/sh
# Usage: lint.sh BUILD_DIR
# Runs every checker, even after one has failed, so that a single run shows all there is to mend.
set -eu
cd "$(dirname "$0")/.."
build=$1/lint
venv=$build/venv

scripts/deps.sh lint
scripts/venv.sh "$venv" ruff==0.14.0 mypy==1.18.2
cmake -S . -B "$build" -DCMAKE_C_COMPILER=clang -DCMAKE_BUILD_TYPE=Debug >/dev/null
python3 scripts/unique_commands.py "$build/compile_commands.json"

# The project's files that pass the given tests of find(1), separated by null characters.
sources() {
    find . \( -path './build*' -o -path ./.git -o -samefile "$build/.." \) -prune -o \
        -type f \( "$@" \) -print0
}

check_clang_format() {
    sources -name '*.[ch]' | xargs -0 clang-format --dry-run --Werror
}

# The fuzzers and the instruction counts are not part of this configuration.
check_clang_tidy() {
    shmem=$(oshcc --showme:incdirs | cut -d ' ' -f 1)
    python=$(python3 -c 'import sysconfig; print(sysconfig.get_path("include"))')
    sources -name '*.c' | xargs -0 -n 1 -P "$(nproc)" \
        clang-tidy -p "$build" --quiet --extra-arg=-fno-caret-diagnostics \
        --extra-arg=-idirafter"$PWD/src" --extra-arg=-I"$PWD/tests/harness" \
        --extra-arg=-I"$PWD/include" --extra-arg=-idirafter"$PWD/tools" \
        --extra-arg="-isystem$shmem" --extra-arg="-isystem$python"
}

check_ruff() {
    sources -name '*.py' | xargs -0 "$venv/bin/ruff" check --quiet
}

check_ruff_format() {
    sources -name '*.py' | xargs -0 "$venv/bin/ruff" format --quiet --diff
}

check_mypy() {
    sources -name '*.py' ! -path './tests/*' | xargs -0 -r "$venv/bin/mypy" --no-error-summary
}

check_shellcheck() {
    sources -name '*.sh' -o -name '*.bash' -o -path ./.ci/run | xargs -0 shellcheck
}

failed=
for checker in clang_format clang_tidy ruff ruff_format mypy shellcheck; do
    echo "Checking with $checker"
    "check_$checker" || failed="$failed $checker"
done
if [ -n "$failed" ]; then
    echo "Failed:$failed" >&2
    exit 1
fi
