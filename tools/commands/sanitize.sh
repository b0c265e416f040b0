#!/usr/bin/env bash
# ./dev sanitize [PRESET [TEST...]]: the C++ tests of the core under asan (with ubsan), tsan or both.
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$root"

presets=(tsan asan)
[ $# = 0 ] || presets=("$1")
need build
for preset in "${presets[@]}"; do
  case $preset in
    tsan) tests=(ring_test client_test) ;;
    asan) tests=(ring_test client_test ledger_test) ;;
    *) die "usage: ./dev sanitize [asan|tsan [TEST...]]" ;;
  esac
  [ $# -le 1 ] || tests=("${@:2}")
  # Debian's gRPC is not instrumented, so the client is checked against the ordinary daemon.
  [ "$preset" != tsan ] || build release tensorheapd
  build "$preset" "${tests[@]}"
  # GCC 12's sanitizers fail at random where the kernel spreads addresses over more than 28 bits.
  launcher=(setarch --addr-no-randomize)
  "${launcher[@]}" true 2> /dev/null || launcher=()
  for test in "${tests[@]}"; do
    "${launcher[@]}" "build/$preset/bin/$test" --gtest_brief=1
  done
done
