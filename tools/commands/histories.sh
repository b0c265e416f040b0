#!/usr/bin/env bash
# ./dev histories [OPTIONS]: random histories of the whole system. See docs/testing.md.
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

if [ -z "${TENSORHEAP_BUILD:-}" ]; then
  need build test
  build release
fi
PYTHONPATH=$root/tests exec "$venv/bin/python" -m system.histories "$@"
