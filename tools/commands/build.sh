#!/usr/bin/env bash
# ./dev build [TARGET...]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

need build
build release "$@"
