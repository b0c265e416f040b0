#!/usr/bin/env bash
# mesa.sh: puts a lavapipe that imports dma-bufs into build/mesa. Debian 12 has one in its backports.
set -euo pipefail
# shellcheck source=tools/lib.sh
source "$(dirname "$0")/../lib.sh"

folder=$root/build/mesa
[ ! -e "$folder/lavapipe.json" ] || exit 0
suite=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
driver=libvulkan_lvp.so
mkdir -p "$folder"
if [ "$suite" = bookworm ]; then
  scratch=$(mktemp -d)
  trap 'rm -rf "$scratch"' EXIT
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $suite" | head -n 1)
  echo "deb $mirror $suite-backports main" > "$scratch/sources.list"
  # With lists of its own, so that nothing is installed.
  mkdir -p "$scratch/lists/partial"
  apt=(apt-get -qq -oDir::Etc::{SourceList="$scratch/sources.list",SourceParts=-}
    -oDir::State::Lists="$scratch/lists" -oDir::Cache="$scratch")
  "${apt[@]}" --error-on=any update
  (cd "$scratch" && "${apt[@]}" download "mesa-vulkan-drivers/$suite-backports")
  dpkg-deb --extract "$scratch"/*.deb "$scratch/files"
  cp "$scratch"/files/usr/lib/*/$driver "$folder"
  driver=./$driver
fi
echo '{"file_format_version": "1.0.0", "ICD": {"library_path": "'"$driver"'", "api_version": "1.3.0"}}' \
  > "$folder/lavapipe.json"
