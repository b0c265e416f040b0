#!/usr/bin/env bash
# ./dev bench [NAME...] [--write-docs] [--no-run] [--strict]
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"
cd "$root"

need bench vulkan
case " $* " in
  *" --no-run "* | *" --help "* | *" -h "*) ;;
  *) ./dev build ;;
esac
exec "$venv/bin/python" -m bench "$@"
