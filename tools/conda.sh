# shellcheck shell=bash disable=SC2154
# Libraries that Debian lacks, from conda-forge. Sourced by lib.sh, which sets $root.

# need_conda GROUP...: installs what deps/GROUP.conda lists, and links it as build/conda.
# Without an installer it says what will be left out, and succeeds.
need_conda() {
  local wanted missing installer verb=create
  local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/tensorheap/conda/env
  mapfile -t wanted < <(listed conda "$@")
  [ ${#wanted[@]} -gt 0 ] || return 0
  mapfile -t missing < <(printf '%s\n' "${wanted[@]}" | grep -vxFf <(cat "$prefix/installed" 2> /dev/null))

  if [ ${#missing[@]} -gt 0 ]; then
    if ! installer=$(command -v micromamba || command -v mamba || command -v conda); then
      say "cannot install ${missing[*]} from conda-forge: none of micromamba, mamba and conda is"
      say "on PATH, so what needs them is left out. Install one (micromamba is a single file)."
      say "For ONNX Runtime you can instead set ONNXRUNTIME_ROOT to an unpacked release."
      return 0
    fi
    say "installing ${missing[*]}"
    [ ! -d "$prefix/conda-meta" ] || verb=install
    "$installer" "$verb" --yes --quiet --prefix "$prefix" --override-channels \
      --channel conda-forge "${missing[@]}" > /dev/null ||
      die "cannot install ${missing[*]} from conda-forge into $prefix"
    printf '%s\n' "${missing[@]}" >> "$prefix/installed"
  fi
  mkdir -p "$root/build"
  ln -sfn "$prefix" "$root/build/conda"
}
