#!/usr/bin/env bash
# Runs a bundle from `cargo xtask bundle`. It needs no Rust.
#
#   run.sh                  the tests, then the benchmarks
#   run.sh test [FILTER]    the tests, which fail without a GPU unless CROSSLANE_REQUIRE is empty
#   run.sh bench [ARGS]     the benchmarks; on a GPU, --peers needs nvcc
#   run.sh EXAMPLE [ARGS]   one of the programs in examples/
#   run.sh python           the tests of the Python extension, which need NumPy and PyTorch
#
# CROSSLANE_MATRICES names the folder of the real matrices.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export CROSSLANE_REQUIRE=${CROSSLANE_REQUIRE-cuda}

case ${1-all} in
  all) "$0" test && "$0" bench ;;
  test)
    status=0
    for suite in conformance model programs corpus; do
      timeout 900 "$here/bin/$suite" "${@:2}" || status=1
    done
    exit $status
    ;;
  bench)
    arguments=("${@:2}")
    exec timeout 1800 "$here/bin/crosslane-bench" "${arguments[@]/#--peers/--peers=$here/peers}"
    ;;
  python) exec timeout 300 python3 "$here/python/test_lanes.py" ;;
  *)
    [[ -f $here/examples/$1 ]] && exec "$here/examples/$1" "${@:2}"
    echo "usage: run.sh [test|bench|python|EXAMPLE] [ARGS]" >&2
    exit 2
    ;;
esac
