#!/bin/sh
# Two processes exchange verified messages over shared memory and over TCP.
# Usage: demo.sh BUILD_DIR [ITERATIONS]
set -eu

if [ $# -lt 1 ] || [ ! -x "$1/bin/ferrule" ]; then
    echo "usage: $0 BUILD_DIR [ITERATIONS], where BUILD_DIR holds bin/ferrule" >&2
    exit 2
fi
ferrule=$1/bin/ferrule
iterations=${2:-}

# figure UCX_TLS CSV_COLUMN ITERATIONS OPTION...
figure() {
    tls=$1 column=$2 count=${iterations:-$3}
    shift 3
    table=$(UCX_TLS=$tls UCX_NET_DEVICES=lo "$ferrule" perf --pair --verify -v -f -n "$count" "$@") ||
        exit
    echo "$table" | awk -F, -v name="$column" '
        NR == 1 { for (i = 1; i <= NF; i++) if ($i == name) wanted = i }
        NR == 2 { print $wanted }'
}

# row TITLE UCX_TLS ROUND_TRIPS
row() {
    latency=$(figure "$2" 50.0_percentile_lat "$3" -t tag_lat -s 8)
    rate=$(figure "$2" overall_mr $(($3 * 10)) -t tag_bw -s 8 -O 64)
    bandwidth=$(figure "$2" overall_bw 1000 -t tag_bw -s 1M -O 4)
    echo "$latency $rate $bandwidth" | LC_ALL=C awk -v title="$1" '{
        printf "%-14s %11.2f us %12.2f M/s %13.2f GB/s\n", title, $1, $2 / 1e6, $3 * 1048576 / 1e9 }'
}

printf '%-14s %14s %16s %18s\n' "" "8 B latency" "8 B rate" "1 MiB bandwidth"
row "Shared memory" shm 100000
row "TCP loopback" tcp 20000
echo "Every byte was written by one process and checked by the other; the figures include that work."
