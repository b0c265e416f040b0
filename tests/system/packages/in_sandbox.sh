#!/bin/sh
# unshare --mount --pid --fork --mount-proc sh in_sandbox.sh SCRATCH COMMAND...
# Runs COMMAND as root with a /usr, /etc, /var, /run and /dev whose changes vanish afterwards.
set -eu
scratch=$1
shift
mount -t tmpfs none "$scratch"
for folder in usr etc var; do
  mkdir "$scratch/$folder" "$scratch/$folder.work"
  mount -t overlay none -o "lowerdir=/$folder,upperdir=$scratch/$folder,workdir=$scratch/$folder.work" "/$folder"
done
mkdir "$scratch/dev"
for node in null zero urandom; do
  touch "$scratch/dev/$node"
  mount --bind "/dev/$node" "$scratch/dev/$node"
done
mount --rbind "$scratch/dev" /dev
mount -t tmpfs -o mode=755 none /run
exec "$@"
