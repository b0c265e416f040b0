#!/usr/bin/env bash
# ./dev demo [--model FILE] [--images PATH...] [--camera DEVICE] [--cameras N] [--gpu] [--help]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

need build demo
programs=(tensorheapd tensorheap_cli tensorheap_python demo_source demo_convert)
# The working directory stays the user's, for the sake of their relative paths.
export PYTHONPATH=$root
# These are large, so each is installed only for arguments that are valid and need it.
for group in $("$venv/bin/python" -P "$root/examples/demo/arguments.py" "$@" 2> /dev/null | grep -xE '[a-z-]+'); do
  [ "$group" != demo-detr ] || grep -qx torch "$venv/installed" ||
    say "the default detector needs PyTorch, which takes 5 GB; --model FILE.onnx does not"
  [ "$group" != vulkan ] || programs+=(demo_convert_on_gpu)
  need "$group"
done
build release "${programs[@]}" >&2
exec "$root/build/release/bin/tensorheap" run -- "$venv/bin/python" -P -m examples.demo "$@"
