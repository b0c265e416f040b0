#!/usr/bin/env bash
# boot.sh stock|full COMMAND...: runs COMMAND as root in a QEMU guest, and exits as it does. The
# guest has no network. It sees this machine's files, and what it writes is thrown away.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tools/lib.sh
source "$here/../lib.sh"

[ "$(uname -m)" = x86_64 ] || die "the guest runs this machine's programs, so it must be x86-64"
flavour=$1
shift
kernel=$(bash "$here/kernel.sh" "$flavour")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

install -D "$(command -v busybox)" "$scratch/initramfs/bin/busybox"
ln -s busybox "$scratch/initramfs/bin/sh"
install "$here/init.sh" "$scratch/initramfs/init"
find "$kernel" -name '*.ko' -exec cp --target-directory "$scratch/initramfs" {} +
environment=(PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root TMPDIR=/run/tmp
  "TENSORHEAP_VM=$flavour")
echo "cd ${PWD@Q} && env ${environment[*]@Q} ${*@Q}" > "$scratch/initramfs/job"
(cd "$scratch/initramfs" && find . | cpio --create --format=newc --quiet) > "$scratch/initramfs.cpio"

parameters="console=ttyS0 quiet panic=-1 mitigations=off cma=64M"
parameters+=" vivid.n_devs=2 vivid.multiplanar=1,2 vivid.node_types=1,1"
timeout --foreground "${TENSORHEAP_VM_TIMEOUT:-900}" qemu-system-x86_64 \
  -nodefaults -display none -no-reboot -accel tcg -cpu Nehalem -smp 2 -m 2G \
  -kernel "$kernel/vmlinuz" -initrd "$scratch/initramfs.cpio" -append "$parameters" \
  -virtfs local,mount_tag=files,path=/,readonly=on,security_model=none,multidevs=remap \
  -serial "file:$scratch/console" -serial stdio -serial "file:$scratch/status" < /dev/null || true

if [ ! -s "$scratch/status" ]; then
  tail -n 80 "$scratch/console" >&2
  die "the guest crashed or ran out of time; its console is above"
fi
exit "$(tr -d '\r' < "$scratch/status")"
