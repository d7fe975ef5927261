#!/usr/bin/env bash
# Runs a bundle from `cargo xtask bundle`. It needs no Rust.
#
#   run.sh                  the tests, then the benchmarks
#   run.sh test [FILTER]    the tests, which fail without a GPU unless CROSSLANE_REQUIRE is empty
#   run.sh bench [ARGS]     the benchmarks; on a GPU, --peers needs nvcc
#   run.sh EXAMPLE [ARGS]   solve, heat, bfs, split_k or service
#
# CROSSLANE_MATRICES names the folder of the real matrices.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export CROSSLANE_REQUIRE=${CROSSLANE_REQUIRE-cuda}

case ${1-all} in
  all) "$0" test && "$0" bench ;;
  test)
    status=0
    for suite in conformance programs; do
      timeout 900 "$here/bin/$suite" "${@:2}" || status=1
    done
    exit $status
    ;;
  bench)
    arguments=("${@:2}")
    exec timeout 1800 "$here/bin/crosslane-bench" "${arguments[@]/#--peers/--peers=$here/peers}"
    ;;
  solve | heat | bfs | split_k | service) exec "$here/examples/$1" "${@:2}" ;;
  *) echo "usage: run.sh [test|bench|solve|heat|bfs|split_k|service] [ARGS]" >&2; exit 2 ;;
esac
