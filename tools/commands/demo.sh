#!/usr/bin/env bash
# ./dev demo [--model FILE] [--images PATH...] [--camera DEVICE] [--help]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

need build demo
build release tensorheapd tensorheap_cli tensorheap_python demo_source demo_convert >&2
# The working directory stays the user's, for the sake of their relative paths.
export PYTHONPATH=$root
exec "$root/build/release/bin/tensorheap" run -- "$venv/bin/python" -P -m examples.demo "$@"
