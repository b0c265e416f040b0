#!/usr/bin/env bash
# ./dev demo [--model FILE] [--images PATH...] [--camera DEVICE] [--cameras N] [--help]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

need build demo
build release tensorheapd tensorheap_cli tensorheap_python demo_source demo_convert >&2
# The working directory stays the user's, for the sake of their relative paths.
export PYTHONPATH=$root
# PyTorch is large, so it is installed only for arguments that are valid and need it.
if [ "$("$venv/bin/python" -P -m examples.demo.arguments "$@" 2> /dev/null)" = demo-detr ]; then
  grep -qx torch "$venv/installed" ||
    say "the default detector needs PyTorch, which takes 5 GB; --model FILE.onnx does not"
  need demo-detr
fi
exec "$root/build/release/bin/tensorheap" run -- "$venv/bin/python" -P -m examples.demo "$@"
