#!/usr/bin/env bash
# boot-arm64.sh arm64|arm64-16k COMMAND...: as boot.sh, for an arm64 guest. It has BusyBox, the
# libraries of build/arm64-root, and this checkout to read.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tools/lib.sh
source "$here/../lib.sh"

flavour=$1
shift
kernel=$(bash "$here/kernel.sh" "$flavour")
system=$(readlink -f "$root/build/arm64-root")
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

install -D "$(find "$system" -path '*/bin/busybox' -print -quit)" "$scratch/initramfs/bin/busybox"
ln -s busybox "$scratch/initramfs/bin/sh"
install "$here/init-arm64.sh" "$scratch/initramfs/init"
cp "$kernel"/*.ko "$scratch/initramfs"
echo "$root" > "$scratch/initramfs/checkout-path"
echo "env PATH=/bin TMPDIR=/run/tmp TENSORHEAP_VM=$flavour ${*@Q}" > "$scratch/initramfs/job"
(cd "$scratch/initramfs" && find . | cpio --create --format=newc --quiet) > "$scratch/initramfs.cpio"

# The Cortex-A76 has 16 KiB pages, and no pointer authentication, which is slow to emulate.
shared=readonly=on,security_model=none,multidevs=remap
timeout --foreground "${TENSORHEAP_VM_TIMEOUT:-900}" qemu-system-aarch64 \
  -nodefaults -display none -no-reboot -machine virt -accel tcg -cpu cortex-a76 -smp 2 -m 2G \
  -kernel "$kernel/vmlinuz" -initrd "$scratch/initramfs.cpio" \
  -append "console=ttyAMA0 quiet panic=-1 mitigations=off" \
  -virtfs "local,mount_tag=system,path=$system,$shared" \
  -virtfs "local,mount_tag=checkout,path=$root,$shared" \
  -serial stdio < /dev/null | tr -d '\r' | tee "$scratch/console" || true

status=$(sed -n 's/^the job ended with status //p' "$scratch/console")
[ -n "$status" ] || die "the guest crashed or ran out of time; its console is above"
exit "$status"
