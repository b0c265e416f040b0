#!/usr/bin/env bash
# ./dev package [--arch arm64]: makes the Debian packages in build/release/packages, or in
# build/arm64/packages.
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

case $* in
  "")
    need build package
    build release
    cd "$root/build/release"
    ;;
  "--arch arm64" | --arch=arm64)
    install_debian_packages package
    "$root/dev" build-for arm64
    cd "$root/build/arm64"
    ;;
  *) die "usage: ./dev package [--arch arm64]" ;;
esac
cpack
