#!/usr/bin/env bash
# ./dev build-for arm64|armhf|newest [TARGET...]
set -euo pipefail
shopt -s inherit_errexit
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

usage() {
  cat << 'USAGE'
usage: ./dev build-for arm64|armhf|newest [TARGET...]

Builds into build/NAME. The libraries that it builds against are linked as build/NAME-root.

  arm64   the daemon, the CLI and the libraries, against Debian's arm64 packages
  armhf   the client libraries, for 32-bit Arm with a 64-bit time_t
  newest  with Clang and unoptimised, against conda-forge's gRPC, protobuf, Boost and spdlog
USAGE
}

name=${1:-}
case $name in
  arm64 | armhf | newest) install_debian_packages build "$name" ;;
  -h | --help) usage && exit ;;
  *) usage >&2 && exit 2 ;;
esac
case $name in
  arm64) libraries=$(target_root arm64 target-client target-daemon) ;;
  armhf) libraries=$(target_root armhf target-client) ;;
  newest) libraries=$(conda_prefix newest) ;;
esac
mkdir -p "$root/build"
ln -sfn "$libraries" "$root/build/$name-root"
build "$@"
