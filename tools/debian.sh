# shellcheck shell=bash disable=SC2154
# Debian's packages for other architectures and releases. Sourced by lib.sh.

# unpack_debian DIR SUITE ARCHITECTURE PACKAGE...: unpacks the packages, and all that they depend
# on, into the new directory DIR. DIR/shlibs says which package has which library.
unpack_debian() {
  local folder=$1 suite=$2 architecture=$3 archive link mode=root
  shift 3
  [ "$(id -u)" = 0 ] || mode=chrootless
  say "unpacking Debian $suite's $architecture packages: $*"
  mmdebstrap --quiet --mode=$mode --variant=extract --architectures="$architecture" \
    --skip=check/qemu,essential/unlink,cleanup/apt/cache --include="$*" "$suite" "$folder" ||
    die "cannot unpack Debian $suite's $architecture packages"
  for archive in "$folder"/var/cache/apt/archives/*.deb; do
    dpkg-deb --info "$archive" shlibs 2> /dev/null || true
  done > "$folder/shlibs"
  rm -rf "$folder/var/cache"
  # An absolute link would lead to this machine's library.
  find "$folder" -type l -lname '/*' | while read -r link; do
    ln -sfnr "$folder$(readlink "$link")" "$link"
  done
}

# target_root ARCHITECTURE GROUP...: prints a directory with what deps/GROUP.apt lists. They are of
# this machine's release, so that they match its protoc and its cross compiler.
target_root() {
  local architecture=$1 packages suite folder
  mapfile -t packages < <(listed apt "${@:2}")
  suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  folder=$cache/$suite-$architecture-$(sha256sum <<< "${packages[*]}" | cut -c 1-8)
  if [ ! -d "$folder" ]; then
    mkdir -p "$cache"
    rm -rf "$folder.partial"
    unpack_debian "$folder.partial" "$suite" "$architecture" "${packages[@]}"
    mv "$folder.partial" "$folder"
  fi
  echo "$folder"
}
