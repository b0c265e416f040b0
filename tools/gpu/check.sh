#!/usr/bin/env bash
# check.sh PYTHON: all that is for a real GPU, from the root of a checkout or of a bundle.
set -uo pipefail
python=$1 failed=()

step() {
  echo "== $1"
  "$python" -m "${@:2}" || failed+=("$1")
}

"$python" -c 'import ctypes, sys; sys.exit(ctypes.CDLL("libcuda.so.1").cuInit(0))' 2> /dev/null || {
  echo "gpu-test: libcuda.so.1 is missing, or finds no GPU" >&2
  exit 1
}
pytest=(pytest -q -p no:cacheprovider)
step "exported memory outlives its exporter" "${pytest[@]}" tests/gpu/test_cuda.py -k killed_exporter
if [ ${#failed[@]} = 0 ]; then
  step "the driver's calls" "${pytest[@]}" tests/gpu/test_cuda.py
  step Vulkan "${pytest[@]}" tests/gpu/test_vulkan.py
  step runtimes "${pytest[@]}" tests/gpu/test_runtimes.py
  step "the benchmark of CUDA" bench.cuda.run
  step "the benchmark of Vulkan" bench.vulkan.run
fi
[ ${#failed[@]} = 0 ] || printf 'gpu-test: failed: %s\n' "${failed[@]}" >&2
exit ${#failed[@]}
