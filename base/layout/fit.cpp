// Strides, plane offsets and sizes that suit a set of needs.
#include "layout/fit.hpp"

#include <algorithm>
#include <numeric>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "layout/geometry.hpp"
#include "layout/record.hpp"
#include "memory/memory.hpp"

namespace tensorheap {
namespace {

using Planes = std::vector<PlaneGeometry>;

/// An alignment as a divisor: 0 requires nothing.
std::uint64_t step_of(std::uint64_t alignment) { return alignment == 0 ? 1 : alignment; }

std::uint64_t column_bytes(const PlaneGeometry& plane) {
  return plane.channels * element_size(plane.sample);
}

/// The packed planes of `image`, with its width and height rounded up to the alignments of `needs`.
Planes padded_planes(const Image& image, const Needs& needs) {
  const auto pad = [](std::uint32_t side, std::uint32_t alignment) {
    return static_cast<std::uint32_t>(round_up(at_most(side), alignment));
  };
  return plane_geometry({.format = image.format,
                         .width = pad(image.width, needs.width_alignment),
                         .height = pad(image.height, needs.height_alignment)});
}

std::uint64_t padded_end(const PlaneGeometry& plane, const PlaneGeometry& padded) {
  return saturating_add(plane.offset, saturating_multiply(plane.stride, padded.rows));
}

std::optional<std::string> unmet_at_this_width(const Needs& needs, const Image& image) {
  const Planes planes = plane_geometry(image);
  const Planes padded = padded_planes(image, needs);
  for (std::size_t index = 0; index < planes.size(); ++index) {
    const PlaneGeometry& plane = planes[index];
    if (needs.packed_rows && (plane.stride != plane.row_bytes() || image.modifier != 0)) {
      return "packed rows";
    }
    if (plane.stride % step_of(needs.stride_alignment) != 0) {
      return concat("rows of a multiple of ", needs.stride_alignment, " bytes");
    }
    // Hardware that counts in pixels is told the first plane's stride in pixels.
    const bool counts_pixels = index == 0 && needs.width_alignment != 0;
    if (plane.stride < padded[index].row_bytes() ||
        (counts_pixels && plane.stride % (needs.width_alignment * column_bytes(plane)) != 0)) {
      return concat("rows of a multiple of ", needs.width_alignment, " pixels");
    }
  }
  return std::nullopt;
}

std::optional<std::string> unmet_by_rows(const Needs& needs, const Image& image) {
  if (auto need = unmet_at_this_width(needs, image)) return need;
  if (!varies(image.width) || !has_packed_rows(image)) return std::nullopt;
  // Packed rows narrow with the image. What suits a single column suits any number.
  const auto need = unmet_at_this_width(needs, {image.format, 1, 1});
  return need ? std::optional(*need + " at every width") : std::nullopt;
}

std::optional<std::string> unmet_by_placement(const Needs& needs, const Image& image,
                                              std::uint64_t capacity) {
  const Planes planes = plane_geometry(image);
  const Planes padded = padded_planes(image, needs);
  for (std::size_t index = 0; index < planes.size(); ++index) {
    const PlaneGeometry& plane = planes[index];
    if (plane.offset % step_of(needs.address_alignment) != 0) {
      return concat("planes that start at a multiple of ", needs.address_alignment, " bytes");
    }
    std::uint64_t room = capacity;
    for (const PlaneGeometry& other : planes) {
      if (other.offset > plane.offset) room = std::min(room, other.offset);
    }
    if (padded_end(plane, padded[index]) > room) {
      return concat("room for a multiple of ", needs.height_alignment, " rows");
    }
  }
  return std::nullopt;
}

std::optional<std::string> unmet_by_fields(const Needs& needs, std::span<const Field> fields,
                                           std::uint64_t capacity) {
  for (const Field& field : fields) {
    if (field.offset % step_of(needs.address_alignment) != 0) {
      return concat("fields that start at a multiple of ", needs.address_alignment, " bytes");
    }
    std::uint64_t end = capacity;
    for (const Field& other : fields) {
      if (other.offset > field.offset) end = std::min(end, other.offset);
    }
    if (const auto need = unmet_by_layout(needs, field.layout, end - field.offset)) {
      return concat(*need, " in field ", quote(field.name));
    }
  }
  return std::nullopt;
}

std::uint64_t size_with_padding(const Layout& layout, const Needs& needs) {
  std::uint64_t size = byte_size(layout);
  if (const auto* image = std::get_if<Image>(&layout)) {
    const Planes planes = plane_geometry(*image);
    const Planes padded = padded_planes(*image, needs);
    for (std::size_t index = 0; index < planes.size(); ++index) {
      size = std::max(size, padded_end(planes[index], padded[index]));
    }
  }
  for (const Field& field : fields_of(layout)) {
    size = std::max(size, saturating_add(field.offset, size_with_padding(field.layout, needs)));
  }
  return round_up(size, needs.size_alignment);
}

// V4L2, most codecs and most NPUs are given one stride and derive the chroma's from it, so the
// planes are padded in proportion.
void pad_rows(Image& image, const Needs& needs) {
  const PixelFormat& format = **find_format(image.format);
  const Planes padded = padded_planes(image, needs);
  // A plane's stride is the first plane's, times `wider` and divided by `narrower`.
  const auto ratio = [&](std::size_t index) {
    const std::uint64_t wider = format.planes[index].channels;
    const std::uint64_t narrower =
        std::uint64_t{format.planes[index].horizontal_subsampling} * format.planes[0].channels;
    const std::uint64_t common = std::gcd(wider, narrower);
    return std::pair(wider / common, narrower / common);
  };
  const std::uint64_t row_step =
      std::lcm(step_of(needs.stride_alignment), element_size(format.sample));
  std::uint64_t step = step_of(needs.width_alignment * column_bytes(padded[0]));
  std::uint64_t least = 0;
  for (std::size_t index = 0; index < padded.size(); ++index) {
    const auto [wider, narrower] = ratio(index);
    step = std::lcm(step, row_step * narrower);
    least = std::max(least, padded[index].row_bytes() * narrower / wider);
  }
  const auto set_strides = [&](std::uint64_t first) {
    for (std::size_t index = 0; index < padded.size(); ++index) {
      const auto [wider, narrower] = ratio(index);
      image.planes[index].stride = first * wider / narrower;
    }
  };
  set_strides(round_up(least, step));
  // Only padded rows keep their stride when a frame is narrowed. See lengths.hpp.
  if (varies(image.width) && has_packed_rows(image)) set_strides(round_up(least, step) + step);
}

void place_planes(Image& image, const Needs& needs) {
  const Planes padded = padded_planes(image, needs);
  std::uint64_t end = 0;
  for (std::size_t index = 0; index < padded.size(); ++index) {
    Plane& plane = image.planes[index];
    plane.offset = round_up(end, needs.address_alignment);
    end = saturating_add(plane.offset, saturating_multiply(plane.stride, padded[index].rows));
  }
}

/// Lays out an `image` that comes with packed planes.
Result<> lay_out(Image& image, const Needs& merged, const std::vector<Party>& parties) {
  if (image.modifier != 0) {
    return fail(Code::invalid_argument, to_string(image),
                " has a modifier, whose planes cannot be computed. State them");
  }
  const auto packer = std::ranges::find_if(parties, [](auto& p) { return p.needs.packed_rows; });
  if (packer != parties.end()) {
    for (const auto& [name, needs] : parties) {
      if (const auto need = unmet_by_rows(needs, image)) {
        return fail(Code::conflict, name, " needs ", *need, ", but ", packer->name,
                    " needs packed rows, and a row of ", to_string(image), " takes ",
                    image.planes[0].stride,
                    " bytes. Choose a width that suits both, or repack in a stage of your own");
      }
    }
  } else if (unmet_by_rows(merged, image)) {
    pad_rows(image, merged);
  }
  place_planes(image, merged);
  return {};
}

Result<> check_stated(const Layout& layout, const std::string& name, const Needs& needs) {
  if (const auto need = unmet_by_layout(needs, layout, overflowed)) {
    return fail(Code::conflict, name, " needs ", *need,
                ", which the stated strides and offsets of ", to_string(layout),
                " do not give. Leave them out to have them computed");
  }
  return {};
}

/// Lays out `whole`, which is `stated` after complete().
Result<> arrange(const Layout& stated, Layout& whole, const Needs& merged,
                 const std::vector<Party>& parties) {
  if (const auto* image = std::get_if<Image>(&stated); image != nullptr && image->planes.empty()) {
    return lay_out(std::get<Image>(whole), merged, parties);
  }
  if (const auto fields = fields_of(stated); !fields.empty() && byte_size(stated) == 0) {
    Blob& record = std::get<Blob>(whole);
    for (std::size_t index = 0; index < fields.size(); ++index) {
      const auto done = arrange(fields[index].layout, record.fields[index].layout, merged, parties);
      if (!done) return fail_in(fields[index], done.error());
    }
    place_fields(record, merged.address_alignment,
                 [&](const Layout& field) { return size_with_padding(field, merged); });
    return {};
  }
  for (const auto& [name, needs] : parties) TH_TRY(check_stated(whole, name, needs));
  return check_stated(whole, "the parties' common alignment", merged);
}

}  // namespace

bool needs_revision_1(const Layout& layout) {
  // An empty blob or image is a mistake to every revision.
  const bool empty = !std::holds_alternative<Blob>(layout) && byte_size(layout) == 0 &&
                     complete(layout).has_value();
  // They come first in pixel_formats().
  constexpr std::ptrdiff_t formats_of_revision_0 = 20;
  const auto* image = std::get_if<Image>(&layout);
  const PixelFormat* format =
      image != nullptr ? find_format(image->format).value_or(nullptr) : nullptr;
  const auto* tensor = std::get_if<Tensor>(&layout);
  const bool is_float8 =
      tensor != nullptr && tensor->dtype > DType::complex128 && element_size(tensor->dtype) != 0;
  return empty || is_float8 || varies(layout) || !fields_of(layout).empty() ||
         (format != nullptr && format - pixel_formats().data() >= formats_of_revision_0);
}

Result<Fitted> fit(const Layout& layout, const std::vector<Party>& parties) {
  Fitted fitted;
  TH_ASSIGN(fitted.layout, complete(layout));
  TH_ASSIGN(fitted.needs, merge_needs(parties));
  TH_TRY(arrange(layout, fitted.layout, fitted.needs, parties));
  fitted.size = size_with_padding(fitted.layout, fitted.needs);
  if (fitted.size > max_buffer_size) {
    return fail(Code::too_large, to_string(layout),
                " is too large once aligned; a buffer is at most ", human_size(max_buffer_size));
  }
  return fitted;
}

std::optional<std::string> unmet_by_buffer(const Needs& needs, const BufferFacts& buffer) {
  if (auto unmet = unmet_by_heap(needs, buffer.heap, buffer.traits)) return unmet;
  if (needs.address_alignment > std::max<std::uint64_t>(buffer.address_alignment, page_size())) {
    return concat("an address that is a multiple of ", needs.address_alignment);
  }
  return unmet_by_layout(needs, buffer.layout, buffer.capacity);
}

std::optional<std::string> unmet_by_layout(const Needs& needs, const Layout& layout,
                                           std::uint64_t capacity) {
  if (byte_size(layout) > capacity) return concat(byte_size(layout), " bytes");
  if (const auto* image = std::get_if<Image>(&layout)) {
    if (auto need = unmet_by_rows(needs, *image)) return need;
    if (auto need = unmet_by_placement(needs, *image, capacity)) return need;
  }
  if (auto need = unmet_by_fields(needs, fields_of(layout), capacity)) return need;
  const auto* tensor = std::get_if<Tensor>(&layout);
  if (tensor != nullptr && needs.packed_rows && !is_row_major(*tensor)) return "packed rows";
  if (size_with_padding(layout, needs) > capacity) {
    return concat("a size that is a multiple of ", needs.size_alignment, " bytes");
  }
  return std::nullopt;
}

}  // namespace tensorheap
