#!/usr/bin/env bash
# ./dev gpu-test [--bundle DIR]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

usage() {
  cat << 'USAGE'
usage: ./dev gpu-test [--bundle DIR]

Runs the tests and benchmarks that need a real NVIDIA GPU.

  --bundle DIR  make the new folder DIR instead. Its `run` does the same on an x86-64 machine
                with only the NVIDIA driver, Python 3.12 and PyTorch
USAGE
}

bundle() {
  local folder=$1 program library
  [ ! -e "$folder" ] || die "$folder is there already"
  need build vulkan
  build release example_vulkan_stage bench_vulkan
  "$root/dev" wheel 3.12
  mkdir -p "$folder"/{wheels,build/release/{bin,carried}}
  cp "$root"/build/dist/tensorheap-*-cp312-*.whl "$folder/wheels"
  "$venv/bin/pip" download --quiet --dest "$folder/wheels" --only-binary :all: \
    --python-version 3.12 --platform manylinux_2_28_x86_64 numpy pytest pytest-timeout
  for program in example_vulkan_stage bench_vulkan; do
    install --strip "$root/build/release/bin/$program" "$folder/build/release/bin"
    # A bare machine has glibc and libstdc++, and the GPU's driver must load with those.
    ldd "$root/build/release/bin/$program" | grep -oE '/\S+/lib(nghttp2|protobuf-c|vulkan)\S+' |
      while read -r library; do cp "$library" "$folder/build/release/carried"; done
  done
  tar --create --directory "$root" --exclude __pycache__ pytest.ini tools/gpu/check.sh \
    tests/{conftest.py,gpu} tests/support/{__init__,daemon,dlpack,models,procfs}.py \
    bench/{__init__,harness,report,cuda/run,vulkan/run}.py | tar --extract --directory "$folder"
  install "$root/tools/gpu/run" "$folder"
  say "$folder has $(du -sm "$folder" | cut -f 1) MiB. Copy it to the machine, and start its run"
}

case ${1:-}:$# in
  :0)
    need build test vulkan gpu-test
    "$root/dev" build
    cd "$root" && exec bash tools/gpu/check.sh "$venv/bin/python"
    ;;
  --bundle:2) bundle "$2" ;;
  -h:* | --help:*) usage ;;
  *) usage >&2 && exit 2 ;;
esac
