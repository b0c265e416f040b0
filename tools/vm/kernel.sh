#!/usr/bin/env bash
# kernel.sh FLAVOUR: prints the directory of that kernel, after making it if it is not cached.
# The directory holds vmlinuz, and modules whose names sort in the order of loading.
set -euo pipefail
shopt -s inherit_errexit
here=$(cd "$(dirname "$0")" && pwd)
# shellcheck source=tools/lib.sh
source "$here/../lib.sh"

# unpack METAPACKAGE...: unpacks into ./deb the package behind the first one that apt knows.
unpack() {
  local name package
  for name; do
    package=$(apt-cache depends "$name" 2> /dev/null |
      awk '$1 == "Depends:" && $2 ~ /^linux-(image|source)-/ { print $2; exit }') || true
    [ -n "$package" ] || ! apt-cache show "$name" > /dev/null 2>&1 || package=$name
    [ -n "$package" ] || continue
    apt-get -qq -o APT::Sandbox::User=root download "$package"
    dpkg-deb --extract ./*.deb deb
    return
  done
  die "apt knows none of: $*. Run apt-get update"
}

# modules_for NAME...: the files of these modules, each after those that it depends on.
modules_for() {
  local name file depends needed
  for name; do
    file=$(find deb -name "${name//[_-]/?}.ko*" -print -quit)
    # One that has no file is built in.
    [ -n "$file" ] || continue
    depends=$(PATH=$PATH:/sbin modinfo --field depends "$file")
    IFS=, read -ra needed <<< "$depends"
    modules_for "${needed[@]}"
    echo "$file"
  done
}

# take_kernel MODULE...: moves the kernel in ./deb to ./kernel, with these modules and the drivers.
take_kernel() {
  local files file position=10
  mv deb/boot/vmlinuz-* kernel/vmlinuz
  files=$(modules_for virtio_pci 9pnet_virtio 9p "$@" vgem vivid | awk '!seen[$0]++')
  for file in $files; do
    xz --decompress --force --stdout "$file" > "kernel/$position-$(basename "$file" .xz)"
    position=$((position + 1))
  done
}

make_stock() {
  unpack linux-image-6.12-amd64 linux-image-amd64
  grep -q ^CONFIG_DMABUF_HEAPS_SYSTEM=y deb/boot/config-* ||
    die "the kernel that apt offers has no dma-heap. On Debian 12, add bookworm-security to apt's" \
      "sources and run apt-get update: it has linux-image-6.12-amd64"
  take_kernel overlay
}

make_arm64() {
  unpack_debian "$PWD/deb" trixie arm64 "linux-image-$flavour"
  take_kernel
}

make_full() {
  install_debian_packages vm-kernel
  unpack linux-source-6.12 linux-source
  mkdir source
  tar --extract --file deb/usr/src/linux-source-*.tar.xz --directory source --strip-components 1
  make --silent --directory source tinyconfig
  cat "$here/full.config" >> source/.config
  make --silent --directory source olddefconfig 2> /dev/null
  make --silent --directory source --jobs "${JOBS:-$(nproc)}" bzImage
  mv source/arch/x86/boot/bzImage kernel/vmlinuz
}

flavour=$1
cache+=/vm
case $flavour in
  stock | arm64 | arm64-16k) target=$cache/$flavour ;;
  full) target=$cache/full-$(grep ^CONFIG "$here/full.config" | sha256sum | cut -c 1-8) ;;
  *) die "the kernel is stock, full, arm64 or arm64-16k, not $flavour" ;;
esac

mkdir -p "$cache"
exec 9> "$target.lock"
flock 9
if [ ! -d "$target" ]; then
  say "preparing the $flavour kernel in $target"
  scratch=$(mktemp -d "$cache/scratch.XXXXXX")
  trap 'rm -rf "$scratch"' EXIT
  cd "$scratch"
  mkdir kernel
  case $flavour in
    stock) make_stock >&2 ;;
    full) make_full >&2 ;;
    arm64*) make_arm64 >&2 ;;
  esac
  mv kernel "$target"
fi
echo "$target"
