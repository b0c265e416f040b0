#!/usr/bin/env bash
# ./dev in-debian SUITE COMMAND...
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

usage() {
  cat << USAGE
usage: ./dev in-debian SUITE COMMAND...

Runs COMMAND in a copy of this checkout, on a minimal system of that Debian release. It takes root.

  ./dev in-debian trixie ./dev test

The system and its build are kept for the next run, in $cache/debian-SUITE.
Delete that to start afresh.
USAGE
}

[[ ${1:-} != -h && ${1:-} != --help ]] || { usage && exit; }
[[ ${1:-} =~ ^[a-z]+$ && $# -ge 2 ]] || { usage >&2 && exit 2; }
[ "$(id -u)" = 0 ] || die "only root can enter another system"
suite=$1 system=$cache/debian-$1
shift

install_debian_packages in-debian
mkdir -p "$cache"
exec 9> "$system.lock"
flock 9
if [ ! -d "$system" ]; then
  say "installing Debian $suite into $system"
  rm -rf --one-file-system "$system.partial"
  mmdebstrap --quiet --variant=minbase "$suite" "$system.partial"
  # Packages are to start no services.
  install <(printf '#!/bin/sh\nexit 101\n') "$system.partial/usr/sbin/policy-rc.d"
  mv "$system.partial" "$system"
fi
# It reaches the network as this machine does.
cp /etc/resolv.conf /etc/hosts "$system/etc"
[ ! -d /usr/local/share/ca-certificates ] || cp -r /usr/local/share/ca-certificates "$system/usr/local/share"

# tar keeps the files' times, so that the build there is incremental.
copy=$system/src/tensorheap
mkdir -p "$copy"
find "$copy" -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
git -C "$root" ls-files -z --cached --others --exclude-standard |
  tar --create --directory "$root" --null --ignore-failed-read --files-from - |
  tar --extract --directory "$copy"

# User namespaces, which some tests make, are refused in a mere chroot. The shell stays as the
# first process, to reap orphans.
# shellcheck disable=SC2016
enter='mount --bind . . && cd "$PWD"
  mount -t proc proc proc && mount --rbind /sys sys && mount --rbind /dev dev
  mount -t tmpfs -o mode=755 tmpfs run && mount -t tmpfs tmpfs tmp
  mount --move . /
  exec chroot . bash -c '\''cd /src/tensorheap && "$@"; exit $?'\'' bash "$@"'
cd "$system"
exec env -u XDG_CACHE_HOME -u XDG_RUNTIME_DIR -u TMPDIR -u PYTHONPATH -u TENSORHEAP_BUILD \
  -u TENSORHEAP_SKIPS_FAIL HOME=/root LC_ALL=C.UTF-8 PATH=/usr/sbin:/usr/bin:/sbin:/bin \
  unshare --mount --pid --fork --kill-child sh -ec "$enter" sh "$@"
