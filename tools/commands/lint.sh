#!/usr/bin/env bash
# ./dev lint [--fix] [PATH...]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$root"

fix=false
if [ "${1:-}" = --fix ]; then
  fix=true
  shift
fi
need build lint vulkan

mapfile -t files < <(git ls-files --cached --others --exclude-standard -- "$@")
cpp=() python=() typed=() shell=()
for file in "${files[@]}"; do
  [ -f "$file" ] || continue
  case $file in
    *.cpp | *.hpp | *.c | *.h | *.proto) cpp+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py | *.pyi) python+=("$file") typed+=("$file") ;;
    *.sh | *.bash) shell+=("$file") ;;
    *) if head -c 32 "$file" | grep -qaE '^#!.*(bash|/sh)'; then shell+=("$file"); fi ;;
  esac
done

if $fix; then
  [ ${#cpp[@]} = 0 ] || clang-format-19 -i "${cpp[@]}"
  [ ${#python[@]} = 0 ] || "$venv/bin/ruff" check --quiet --fix --exit-zero "${python[@]}"
  [ ${#python[@]} = 0 ] || "$venv/bin/ruff" format --quiet "${python[@]}"
  exit
fi

failed=()
check() {
  local name=$1
  shift
  "$@" || failed+=("$name")
}
[ ${#cpp[@]} = 0 ] || check clang-format clang-format-19 --dry-run --Werror "${cpp[@]}"
[ ${#python[@]} = 0 ] || check ruff "$venv/bin/ruff" check --quiet "${python[@]}"
[ ${#python[@]} = 0 ] || check "ruff format" "$venv/bin/ruff" format --quiet --diff "${python[@]}"
[ ${#typed[@]} = 0 ] || check mypy "$venv/bin/mypy" --no-error-summary "${typed[@]}"
[ ${#shell[@]} = 0 ] || check shellcheck shellcheck --external-sources "${shell[@]}"
if [ ${#cpp[@]} != 0 ]; then
  build lint generated > /dev/null
  check clang-tidy "$venv/bin/python" tools/tidy.py build/lint "${cpp[@]}"
fi
[ ${#failed[@]} = 0 ] || die "lint failed: ${failed[*]}"
say "lint is clean"
