// What a link says of one frame, and how that is laid out in words (abi::Entry).
#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>

#include "link/abi.hpp"

namespace tensorheap {

[[nodiscard]] constexpr std::size_t words_for(std::size_t bytes) { return (bytes + 7) / 8; }

struct OriginView {
  std::string_view stream;
  std::uint64_t epoch = 0;
  std::uint64_t sequence = 0;
};

/// The words that follow a frame's metadata: its origin and its actual sizes. See abi::has_origin.
class Extras {
 public:
  static constexpr std::uint32_t all_flags = abi::has_origin | abi::has_lengths;
  /// The word at which the origin's name begins.
  static constexpr std::size_t name_start = 3;

  /// The name and the lengths must be within the limits of abi.hpp.
  void assign(const std::optional<OriginView>& origin, std::span<const std::uint64_t> lengths) {
    flags_ = (origin ? abi::has_origin : 0U) | (lengths.empty() ? 0U : abi::has_lengths);
    words_[0] = (origin ? origin->stream.size() : 0) | lengths.size() << 8;
    if (origin) {
      words_[1] = origin->epoch;
      words_[2] = origin->sequence;
      words_[2 + words_for(name_size() + 1)] = 0;
      std::ranges::copy(origin->stream, reinterpret_cast<char*>(&words_[name_start]));
    }
    std::ranges::copy(lengths, words_.begin() + static_cast<std::ptrdiff_t>(first_length()));
  }
  /// From a peer. `word(index)` is asked only for indices within an abi::Overflow.
  template <typename Word>
  void read(std::uint32_t flags, Word word) {
    flags_ = flags & all_flags;
    if (flags_ == 0) return;
    words_[0] = word(0);
    for (std::size_t index = 1, end = words().size(); index < end; ++index) {
      words_[index] = word(index);
    }
  }
  void clear() { flags_ = 0; }

  [[nodiscard]] std::uint32_t flags() const { return flags_; }
  [[nodiscard]] std::span<const std::uint64_t> words() const {
    return std::span(words_).first(flags_ == 0 ? 0 : first_length() + length_count());
  }
  [[nodiscard]] std::optional<OriginView> origin() const {
    if ((flags_ & abi::has_origin) == 0) return std::nullopt;
    return OriginView{
        {reinterpret_cast<const char*>(&words_[name_start]), name_size()}, words_[1], words_[2]};
  }
  [[nodiscard]] std::span<const std::uint64_t> lengths() const {
    if ((flags_ & abi::has_lengths) == 0) return {};
    return std::span(words_).subspan(first_length(), length_count());
  }

 private:
  [[nodiscard]] std::size_t name_size() const { return words_[0] & 0xff; }
  [[nodiscard]] std::size_t length_count() const {
    return static_cast<std::size_t>(std::min<std::uint64_t>(words_[0] >> 8, abi::max_lengths));
  }
  [[nodiscard]] std::size_t first_length() const {
    return (flags_ & abi::has_origin) != 0 ? name_start + words_for(name_size()) : 1;
  }

  std::uint32_t flags_ = 0;
  std::array<std::uint64_t, abi::overflow_words> words_;
};

struct FrameHeader {
  std::uint64_t sequence = 0;
  std::int64_t timestamp = 0;
  std::uint64_t used = 0;
  std::uint32_t slot = 0;
  /// How many Mails the receiver must have read to make sense of this frame.
  std::uint32_t mail = 0;
  bool fenced = false;
  /// Of abi::all_marks.
  std::uint32_t marks = 0;
};

/// The rest of a frame; borrowed.
struct FrameBody {
  /// At most 256 bytes.
  std::span<const std::byte> metadata;
  /// Null if there are none.
  const Extras* extras = nullptr;
};

/// As Entry::packed.
[[nodiscard]] inline std::uint64_t pack_entry(const FrameHeader& frame, const FrameBody& body) {
  return frame.slot | body.metadata.size() << 16 | frame.marks |
         (body.extras != nullptr ? body.extras->flags() : 0) | std::uint64_t{frame.fenced} << 31 |
         std::uint64_t{frame.mail} << 32;
}

/// A whole frame, in private memory.
struct FrameCopy : FrameHeader {
  std::uint64_t position = 0;
  std::uint32_t metadata_size = 0;
  std::array<std::uint64_t, abi::metadata_words> metadata_words;
  Extras extras;

  [[nodiscard]] std::span<const std::byte> metadata() const {
    return std::as_bytes(std::span(metadata_words)).first(metadata_size);
  }
  [[nodiscard]] const FrameHeader& header() const { return *this; }
  [[nodiscard]] FrameBody body() const {
    return {metadata(), extras.flags() != 0 ? &extras : nullptr};
  }

  void assign_but_extras(const FrameHeader& header, std::span<const std::byte> bytes) {
    static_cast<FrameHeader&>(*this) = header;
    metadata_size = static_cast<std::uint32_t>(bytes.size());
    if (metadata_size == 0) return;
    metadata_words[words_for(metadata_size) - 1] = 0;
    std::memcpy(metadata_words.data(), bytes.data(), metadata_size);
  }
  /// It copies only the words that are in use.
  void assign(const FrameHeader& header, const FrameBody& body) {
    assign_but_extras(header, body.metadata);
    extras.read(body.extras != nullptr ? body.extras->flags() : 0,
                [&](std::size_t index) { return body.extras->words().data()[index]; });
  }

  /// From a peer. `word(index)` gives the words after Entry::packed.
  template <typename Word>
  void unpack(std::uint64_t packed, Word word) {
    slot = static_cast<std::uint16_t>(packed);
    metadata_size = std::min<std::uint32_t>(packed >> 16 & 0x1ff, abi::metadata_words * 8);
    marks = packed & abi::all_marks;
    fenced = (packed >> 31 & 1) != 0;
    mail = static_cast<std::uint32_t>(packed >> 32);
    const std::size_t count = words_for(metadata_size);
    for (std::size_t index = 0; index < count; ++index) metadata_words[index] = word(index);
    extras.read(static_cast<std::uint32_t>(packed),
                [&](std::size_t index) { return word(count + index); });
  }
};

}  // namespace tensorheap
