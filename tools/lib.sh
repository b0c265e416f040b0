# shellcheck shell=bash
# What every command of ./dev shares: installing dependencies, and building.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/build/venv
cache=${XDG_CACHE_HOME:-$HOME/.cache}/tensorheap

say() { printf 'dev: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}

# shellcheck source=tools/conda.sh
source "$root/tools/conda.sh"
# shellcheck source=tools/debian.sh
source "$root/tools/debian.sh"

as_root() {
  if [ "$(id -u)" = 0 ]; then
    "$@"
  elif command -v sudo > /dev/null; then
    sudo "$@"
  else
    die "run this as root, then try again: $*"
  fi
}

# listed KIND GROUP...: the entries of deps/GROUP.KIND, without comments.
listed() {
  local kind=$1 group file
  shift
  for group; do
    file=$root/deps/$group.$kind
    [ ! -e "$file" ] || sed -e 's/[[:space:]]*#.*//' -e '/^$/d' "$file"
  done | sort -u
}

install_debian_packages() {
  local wanted missing
  mapfile -t wanted < <(listed apt "$@")
  [ ${#wanted[@]} -gt 0 ] || return 0
  if ! command -v dpkg-query > /dev/null; then
    say "this is not Debian; make sure that you have the equivalents of: ${wanted[*]}"
    return 0
  fi
  mapfile -t missing < <(printf '%s\n' "${wanted[@]}" | grep -vxFf <(
    dpkg-query -W -f '${db:Status-Status} ${Package}\n' | sed -n 's/^installed //p'))
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing ${missing[*]}"
  as_root apt-get -qq update
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install \
    --no-install-recommends "${missing[@]}" > /dev/null
}

install_python_packages() {
  local missing
  [ -x "$venv/bin/pip" ] || /usr/bin/python3 -m venv "$venv"
  touch "$venv/installed"
  mapfile -t missing < <(listed pip "$@" | grep -vxFf "$venv/installed")
  [ ${#missing[@]} -gt 0 ] || return 0
  say "installing ${missing[*]}"
  "$venv/bin/pip" install --quiet --no-compile "${missing[@]}"
  # OpenVINO runs without this, and then reports to nobody.
  [[ " ${missing[*]} " != *" openvino "* ]] ||
    "$venv/bin/pip" uninstall --quiet --yes openvino-telemetry
  printf '%s\n' "${missing[@]}" >> "$venv/installed"
}

# need GROUP...: installs whatever deps/ lists for these groups and the machine lacks.
need() {
  install_debian_packages "$@"
  install_python_packages "$@"
  need_conda "$@"
}

# build PRESET [TARGET...]. With OPTIMIZE=-O0 in the environment it is much quicker.
build() {
  local preset=$1 log=$root/build/$1.log settings=()
  shift
  [ -z "${OPTIMIZE:-}" ] || settings=(-DCMAKE_{C,CXX}_FLAGS_RELEASE="$OPTIMIZE -DNDEBUG")
  mkdir -p "$root/build"
  # Configuring every time lets optional targets notice a library that was just installed.
  cmake -S "$root" --preset "$preset" "${settings[@]}" > "$log" 2>&1 || {
    cat "$log" >&2
    die "cannot configure the $preset preset"
  }
  cmake --build "$root/build/$preset" --parallel "${JOBS:-$(nproc)}" ${1:+--target "$@"}
}
