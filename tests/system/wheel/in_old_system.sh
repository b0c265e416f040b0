#!/bin/sh
# unshare --map-root-user --mount sh in_old_system.sh ROOT GLIBC FOLDER... -- COMMAND...
# Runs COMMAND in the empty folder ROOT, which then has GLIBC as /lib64, and of this system only the
# FOLDERs, /dev, /proc and /sys.
set -eu
root=$1
mount -t tmpfs none "$root"
mkdir "$root/lib64" "$root/tmp"
mount --bind "$2" "$root/lib64"
shift 2
set -- /dev /proc /sys "$@"
while [ "$1" != -- ]; do
  mkdir -p "$root$1"
  mount --rbind "$1" "$root$1"
  shift
done
exec unshare --root "$root" --wd /tmp "$@"
