#!/usr/bin/env bash
# ./dev test [--full]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$root"

labels=quick markers="not full and not vm" groups=(build test demo vulkan)
case ${1:-} in
  "") ;;
  --full)
    labels="quick|full" markers="not vm"
    groups+=(sanitize test-full gstreamer openvino)
    export TENSORHEAP_SKIPS_FAIL=1
    ;;
  *) die "usage: ./dev test [--full]" ;;
esac

need "${groups[@]}"
build release

failed=()
ctest --test-dir build/release --label-regex "$labels" --parallel "${JOBS:-$(nproc)}" \
  --output-on-failure --no-tests=error | tee build/ctest.log || failed+=(ctest)
if [ -n "${TENSORHEAP_SKIPS_FAIL:-}" ] && grep -q '(Skipped)' build/ctest.log; then
  failed+=("ctest (a skip is a failure in this run)")
fi
"$venv/bin/python" -m pytest -m "$markers" --durations=10 || failed+=(pytest)
if [ "$labels" != quick ]; then
  ./dev sanitize || failed+=(sanitizers)
  ./dev fuzz 3 || failed+=(fuzzers)
  ./dev vm-test --full || failed+=(vm-test)
fi
[ ${#failed[@]} = 0 ] || die "tests failed: ${failed[*]}"
say "all tests passed"
