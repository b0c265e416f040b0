#!/usr/bin/env bash
# run-tests.sh [--full]: the device tests, as they are run inside the guest.
set -uo pipefail

[ "$TENSORHEAP_VM" != full ] || export TENSORHEAP_SKIPS_FAIL=1
echo "Linux $(uname -r), the $TENSORHEAP_VM kernel"
status=0
# Run directly: under emulation, starting a process for each test would take longer than the tests.
for program in heaps_test vm_test; do
  "build/release/bin/$program" | tee "$TMPDIR/log" || status=1
  if [ -n "${TENSORHEAP_SKIPS_FAIL:-}" ] && grep -q '^\[  SKIPPED \]' "$TMPDIR/log"; then
    echo "a skip is a failure on this kernel"
    status=1
  fi
done
if [ "${1:-}" = --full ]; then
  pytest=(build/venv/bin/python -m pytest -p no:cacheprovider -m vm)
  export VK_ICD_FILENAMES=$PWD/build/mesa/lavapipe.json
  build/release/bin/vm_vulkan_test || status=1
  "${pytest[@]}" tests/integration/cli/test_{kernel,capture}.py tests/integration/reuse/test_dma_bufs.py \
    tests/integration/demo tests/integration/gstreamer || status=1
  bash tools/vm/with-service.sh "${pytest[@]}" tests/system/systemd || status=1
fi
exit "$status"
