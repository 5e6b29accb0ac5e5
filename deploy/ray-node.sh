#!/bin/sh
# Makes this machine a node of the pool, and stays in the foreground.
#
#   ray-node.sh head                the head; runs no tests
#   ray-node.sh worker HEAD:6379    offers this machine's GPUs
#   ray-node.sh driver HEAD:6379    a CI machine: starts runs, but runs no tests
#
# Further arguments go to `ray start`. Every node needs the same token in RAY_AUTH_TOKEN_PATH.
set -eu

usage() {
    echo "usage: $0 head | worker HEAD:PORT | driver HEAD:PORT  [arguments of ray start]" >&2
    exit 2
}

role=${1:-}
case $role in
head) shift && set -- --head --port 6379 --include-dashboard false "$@" ;;
worker | driver) [ $# -ge 2 ] || usage; shift && set -- --address "$@" ;;
*) usage ;;
esac
# gpumatrix leaves alone a node without CPUs and GPUs.
[ "$role" = worker ] || set -- --num-cpus 0 --num-gpus 0 "$@"

export RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
# Ray's memory monitor would kill gpumatrix's agent for a test's appetite. Without it, the kernel
# kills the test's process, and gpumatrix reruns that test alone.
export RAY_memory_monitor_refresh_ms="${RAY_memory_monitor_refresh_ms:-0}"
export RAY_AUTH_TOKEN_PATH="${RAY_AUTH_TOKEN_PATH:-/etc/gpumatrix/ray-token}"
if ! [ -r "$RAY_AUTH_TOKEN_PATH" ] || ! [ -s "$RAY_AUTH_TOKEN_PATH" ]; then
    echo "$RAY_AUTH_TOKEN_PATH: no token that this user can read" >&2
    echo "hint: make one with 'openssl rand -hex 32', and copy it to every node" >&2
    exit 2
fi
case ${ALLOW_RAY_WITHOUT_TOKEN:+allowed}$(ray --version) in
"ray, version 2."[0-4][0-9].* | "ray, version 2.5"[01].*)
    echo "this Ray would ignore the token, and run the code of whoever reaches its ports" >&2
    echo "hint: use Ray 2.52 or newer, or set ALLOW_RAY_WITHOUT_TOKEN=1 on a closed network" >&2
    exit 2
    ;;
esac
exec ray start --block "$@"
