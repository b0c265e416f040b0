#include "buffer/import.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "error/fail.hpp"
#include "layout/checked.hpp"

namespace tensorheap::detail {
namespace {

/// Makes each plane's offset count from the start of the first fd, and not of its own. `places`
/// says which of the memory's fds each one that was given is.
Result<> join_planes(const Memory& memory, std::span<const std::size_t> places, Layout& layout) {
  const auto& segments = memory.segments();
  if (places.size() <= 1) return {};
  auto* image = std::get_if<Image>(&layout);
  const std::vector<PlaneGeometry> planes =
      image != nullptr ? plane_geometry(*image) : std::vector<PlaneGeometry>();
  if (planes.size() != places.size()) {
    return fail(Code::invalid_argument, "an import has one fd, or one for each plane of an image; ",
                to_string(layout), " cannot have ", places.size());
  }
  const bool stated = !image->planes.empty();
  image->planes.resize(planes.size());
  // Unless offsets are stated, planes that share an fd follow one another.
  std::vector<std::uint64_t> used(segments.size());
  for (std::size_t i = 0; i < planes.size(); ++i) {
    const std::uint64_t size = segments[places[i]].size;
    const std::uint64_t offset = stated ? planes[i].offset : used[places[i]];
    const std::uint64_t end = saturating_add(
        saturating_add(offset, saturating_multiply(planes[i].stride, planes[i].rows - 1)),
        planes[i].row_bytes());
    if (end > size) {
      return fail(Code::layout_mismatch, "cannot import ", to_string(layout), ": plane ", i,
                  " spans ", end, " bytes, and its fd has only ", size);
    }
    used[places[i]] = end;
    std::uint64_t start = 0;
    for (const auto& earlier : std::span(segments).first(places[i])) start += earlier.size;
    image->planes[i] = {start + offset, planes[i].stride};
  }
  return {};
}

}  // namespace

Result<std::vector<UniqueFd>> prepare_import(std::span<const int> fds, Layout& layout) {
  std::vector<UniqueFd> copies;
  // libcamera and GStreamer name one fd for each plane, even if all are the same memory.
  std::vector<std::pair<dev_t, ino_t>> files;
  std::vector<std::size_t> places;
  for (const int fd : fds.first(std::min(fds.size(), max_planes + 1))) {
    // A socket would be taken for a packed AHardwareBuffer, and read from.
    struct stat status{};
    if (fstat(fd, &status) != 0 || S_ISSOCK(status.st_mode)) {
      return fail(Code::invalid_argument, "fd ", fd, " is neither a dma-buf nor a memfd");
    }
    const std::pair file(status.st_dev, status.st_ino);
    places.push_back(std::ranges::find(files, file) - files.begin());
    if (places.back() < files.size()) continue;
    files.push_back(file);
    TH_ASSIGN(copies.emplace_back(), duplicate(fd));
  }
  TH_ASSIGN(const Memory memory, Memory::adopt(std::move(copies)));
  TH_TRY(join_planes(memory, places, layout));
  if (memory.capabilities().read_only_form) {
    // The daemon, as another user, reopens it through /proc for reading. Nobody may for writing.
    for (const Memory::Segment& segment : memory.segments()) fchmod(segment.fd.get(), 0644);
  }
  return memory.export_fds(true);
}

}  // namespace tensorheap::detail
