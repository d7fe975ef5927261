#!/usr/bin/env bash
# Runs a bundle from `cargo xtask bundle`. It needs no Rust.
#
#   run.sh                  the tests, then the benchmarks
#   run.sh test [FILTER]    the tests, which fail without a GPU unless CROSSLANE_REQUIRE is empty
#   run.sh bench [ARGS]     the benchmarks; on a GPU, --peers needs nvcc
#   run.sh EXAMPLE [ARGS]   one of the programs in examples/
#   run.sh report           the tests and the benchmarks on opencl:0, into crosslane-report.txt
#   run.sh python           the tests of the Python extension, which need NumPy and PyTorch
#
# CROSSLANE_MATRICES names the folder of the real matrices. CROSSLANE_STRESS=full lengthens the stress
# cases, and CROSSLANE_SHARDS (2) is the number of conformance processes that share the GPU.
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export CROSSLANE_REQUIRE=${CROSSLANE_REQUIRE-cuda}

# Starts SUITE in the background, with the given variables: start NAME SUITE [VARIABLE=VALUE...]
# Its output is printed in one piece when it ends.
start() {
  (
    SECONDS=0
    env "${@:3}" timeout 900 "$here/bin/$2" "${filter[@]}" >"$logs/$1.log" 2>&1
    status=$?
    ((status == 0)) && verdict=ok || verdict=FAILED
    printf '%-6s %4d s  %s\n' $verdict $SECONDS "$1" >"$logs/$1.verdict"
    flock "$logs" cat "$logs/$1.log" "$logs/$1.verdict"
    exit $status
  ) &
  started+=($!)
}

# Starts one part of the conformance suite as COUNT processes: start_part PART COUNT
start_part() {
  for ((shard = 1; shard <= $2; shard++)); do
    start "conformance $1 $shard of $2" conformance CROSSLANE_PART="$1" CROSSLANE_SHARD="$shard/$2"
  done
}

run_tests() {
  local filter=("$@") started=() shards=${CROSSLANE_SHARDS-2} status=0 process
  if [[ ! $shards =~ ^[1-9][0-9]*$ ]]; then
    echo "CROSSLANE_SHARDS is '$shards'; use a number from 1 up" >&2
    return 2
  fi
  export CROSSLANE_STRESS=${CROSSLANE_STRESS-light}
  logs=$(mktemp -d) || return
  trap 'rm -r "$logs"' EXIT
  # `timeout` puts each suite in a process group of its own, which Ctrl-C does not reach.
  trap 'for process in "${started[@]}"; do kill $(pgrep -P "$process"); done 2>/dev/null; wait; exit 130' INT TERM

  # The driver compiles the suite's kernels once, here, and the other processes find them in its cache.
  timeout 300 "$here/bin/conformance" --exact 'elements::tasks [cuda:0]' >/dev/null 2>&1
  start_part shared "$shards"
  for suite in model corpus algorithms; do start $suite $suite; done
  local on_gpu=("${started[@]}")
  # The suite's recursive kernels make each process that opens a GPU reserve gigabytes of stacks.
  CUDA_VISIBLE_DEVICES='' CROSSLANE_REQUIRE='' start_part cpu 2
  # Processes take turns on a GPU. The cases that talk to a running kernel, or loop in a graph, get it
  # to themselves.
  for process in "${on_gpu[@]}"; do wait "$process" || status=1; done
  start_part exclusive 1
  wait "${started[-1]}" || status=1
  unset 'started[-1]'
  start programs programs
  start chat replies CROSSLANE_CHAT="$here/bin/chat"
  for process in "${started[@]:${#on_gpu[@]}}"; do wait "$process" || status=1; done

  echo
  cat "$logs"/*.verdict
  echo "took $SECONDS s"
  return $status
}

case ${1-all} in
  all) "$0" test && "$0" bench ;;
  test) run_tests "${@:2}" ;;
  bench)
    arguments=("${@:2}")
    exec timeout 1800 "$here/bin/crosslane-bench" "${arguments[@]/#--peers/--peers=$here/peers}"
    ;;
  report)
    export CROSSLANE_REQUIRE=opencl
    {
      status=0
      "$here/bin/crosslane" doctor
      "$here/bin/crosslane" devices --json
      "$0" test || status=1
      "$0" bench --device opencl:0 || status=1
      exit $status
    } 2>&1 | tee crosslane-report.txt
    status=$?
    echo "the report is in $PWD/crosslane-report.txt"
    exit $status
    ;;
  python) exec timeout 300 python3 "$here/python/test_lanes.py" ;;
  *)
    [[ -f $here/examples/$1 ]] && exec "$here/examples/$1" "${@:2}"
    echo "usage: run.sh [test|bench|report|python|EXAMPLE] [ARGS]" >&2
    exit 2
    ;;
esac
