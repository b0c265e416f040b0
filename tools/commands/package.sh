#!/usr/bin/env bash
# ./dev package: makes the Debian packages in build/release/packages.
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

need build package
build release
cd "$root/build/release"
cpack
