# shellcheck shell=bash disable=SC2154
# Libraries that Debian lacks, from conda-forge. Sourced by lib.sh, which sets $root and $cache.

conda_installer() { command -v micromamba || command -v mamba || command -v conda; }

# conda_install PREFIX ARGUMENT...: runs the installer, unless it has had all these arguments for
# this prefix before. It fails if there is no installer.
conda_install() {
  local prefix=$1 installer verb=create
  shift
  grep -qvxFf <(cat "$prefix/installed" 2> /dev/null) <(printf '%s\n' "$@") || return 0
  if ! installer=$(conda_installer); then
    say "cannot install $* from conda-forge: none of micromamba, mamba and conda is on PATH."
    say "Install one (micromamba is a single file)."
    return 1
  fi
  say "installing $*"
  [ ! -d "$prefix/conda-meta" ] || verb=install
  "$installer" "$verb" --yes --quiet --prefix "$prefix" --override-channels \
    --channel conda-forge "$@" > /dev/null || die "cannot install $* from conda-forge into $prefix"
  printf '%s\n' "$@" >> "$prefix/installed"
}

# need_conda GROUP...: installs what deps/GROUP.conda lists, and links it as build/conda.
# Without an installer it says what will be left out, and succeeds.
need_conda() {
  local wanted
  mapfile -t wanted < <(listed conda "$@")
  [ ${#wanted[@]} -gt 0 ] || return 0
  if ! conda_install "$cache/conda/env" "${wanted[@]}"; then
    say "What needs them is left out."
    say "For ONNX Runtime you can instead set ONNXRUNTIME_ROOT to an unpacked release."
    return 0
  fi
  mkdir -p "$root/build"
  ln -sfn "$cache/conda/env" "$root/build/conda"
}

# conda_prefix NAME [ARGUMENT...]: prints a prefix of its own, with what deps/NAME.conda lists.
# The arguments go to the installer too.
conda_prefix() {
  local wanted
  mapfile -t wanted < <(listed conda "$1")
  conda_install "$cache/conda/$1" "${wanted[@]}" "${@:2}" || exit 1
  echo "$cache/conda/$1"
}
