#!/usr/bin/env bash
# ./dev vm-test [--kernel stock|full] [--full] [-- COMMAND...]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$root"

usage() {
  cat << 'USAGE'
usage: ./dev vm-test [--kernel stock|full] [--full] [-- COMMAND...]

Runs the device tests on real kernel drivers, in QEMU.

  --kernel stock  Debian's kernel: the system heap, udmabuf, vgem and vivid (the default)
  --kernel full   built once from Debian's source: adds CMA, vkms, vim2m and sw_sync.
                  On this kernel a test that skips is a failure
  --full          also run the slow tests: systemd, the CLI's totals, the demo and GStreamer
  -- COMMAND...   run this in the guest instead of the tests
USAGE
}

kernel=stock job=(bash tools/vm/run-tests.sh) groups=(build test vm-test)
while [ $# -gt 0 ]; do
  case $1 in
    --kernel) kernel=${2:-} && shift ;;
    --kernel=*) kernel=${1#*=} ;;
    --full) job+=(--full) groups+=(demo test-full) ;;
    --) job=("${@:2}") && break ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift || true
done
[[ $kernel =~ ^(stock|full)$ && ${#job[@]} -gt 0 ]] || { usage >&2 && exit 2; }

need "${groups[@]}"
if [ "${job[*]}" = "bash tools/vm/run-tests.sh" ]; then
  build release vm_tests
else
  build release
  # The guest cannot keep bytecode, and would take minutes to compile it.
  env -u PYTHONDONTWRITEBYTECODE "$venv/bin/python" -m pytest -m vm --collect-only -q > /dev/null
fi
exec bash tools/vm/boot.sh "$kernel" "${job[@]}"
