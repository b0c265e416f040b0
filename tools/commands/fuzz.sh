#!/usr/bin/env bash
# ./dev fuzz [SECONDS [NAME...]]: runs each libFuzzer target. What it learns stays in build/fuzz.
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$root"

seconds=${1:-60}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "usage: ./dev fuzz [SECONDS [NAME...]]"
names=("${@:2}")
need build sanitize
build fuzz "${names[@]:-fuzzers}"
if [ ${#names[@]} = 0 ]; then
  mapfile -t names < <(find build/fuzz/bin -name '*_fuzzer' -printf '%f\n' | sort)
fi

shopt -s nullglob
for name in "${names[@]}"; do
  corpus=build/fuzz/corpus/$name
  mkdir -p "$corpus"
  "build/fuzz/bin/$name" -seed=1 -max_total_time="$seconds" -artifact_prefix="$corpus-" \
    "$corpus" tests/*/*/seeds/"$name" > "$corpus.log" 2>&1 || {
    tail -n 60 "$corpus.log" >&2
    die "$name has found a fault"
  }
  say "$name: $(grep '^Done' "$corpus.log")"
done
