#!/usr/bin/env bash
# ./dev vm-test [--kernel NAME] [--full] [-- COMMAND...]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$root"

usage() {
  cat << 'USAGE'
usage: ./dev vm-test [--kernel NAME] [--full] [-- COMMAND...]

Runs the device tests on real kernel drivers, in QEMU.

  --kernel stock  Debian's kernel: the system heap, udmabuf, vgem and vivid (the default)
  --kernel full   built once from Debian's source: adds CMA, vkms, vim2m and sw_sync.
                  On this kernel a test that skips is a failure
  --kernel arm64  Debian 13's, or with arm64-16k that of 16 KiB pages. They have no dma-heap.
                  It cross-builds, and runs the tests of heaps and capture
  --full          also run the slow tests: systemd, the CLI's totals, the demo, GStreamer, Vulkan
  -- COMMAND...   run this in the guest instead of the tests
USAGE
}

kernel=stock job=(bash tools/vm/run-tests.sh) groups=(build test vm-test)
while [ $# -gt 0 ]; do
  case $1 in
    --kernel) kernel=${2:-} && shift ;;
    --kernel=*) kernel=${1#*=} ;;
    --full) job+=(--full) groups+=(demo test-full gstreamer vulkan openvino) ;;
    --) job=("${@:2}") && break ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift || true
done
[[ $kernel =~ ^(stock|full|arm64|arm64-16k)$ && ${#job[@]} -gt 0 ]] || { usage >&2 && exit 2; }

if [[ $kernel == arm64* ]]; then
  [ "${job[-1]}" != --full ] || die "the slow tests need Python, which the arm64 guest lacks"
  [ "${job[*]}" != "bash tools/vm/run-tests.sh" ] || job=(sh tools/vm/run-tests-arm64.sh)
  install_debian_packages vm-arm64
  ./dev build-for arm64 vm_tests consumer_pipeline
  exec bash tools/vm/boot-arm64.sh "$kernel" "${job[@]}"
fi

need "${groups[@]}"
if [ "${job[*]}" = "bash tools/vm/run-tests.sh" ]; then
  build release vm_tests
else
  build release
  bash tools/vm/mesa.sh
  # The guest cannot keep bytecode, and would take minutes to compile it.
  env -u PYTHONDONTWRITEBYTECODE "$venv/bin/python" -m pytest -m vm --collect-only -q > /dev/null
fi
[ "${job[-1]}" != --full ] || export TENSORHEAP_VM_TIMEOUT=${TENSORHEAP_VM_TIMEOUT:-2400}
exec bash tools/vm/boot.sh "$kernel" "${job[@]}"
