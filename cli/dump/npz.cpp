// NumPy's .npz: a ZIP64 archive of .npy files, not compressed. Sizes and checksums follow the data,
// so one pass does, and that works on a pipe and on a buffer that is being written.
#include <zlib.h>

#include "dump/contents.hpp"

namespace tensorheap::cli {
namespace {

constexpr std::uint64_t zip64_version = 45;
/// Says that the true value is in a ZIP64 record.
constexpr std::uint64_t in_zip64 = ~std::uint64_t{0};

struct ZipMember {
  std::string name;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint64_t crc = 0;
};

class ZipWriter {
 public:
  explicit ZipWriter(OutputFile& file) : file_(file) {}

  void add(const std::string& name, const Contents& contents) {
    ZipMember& member = members_.emplace_back(ZipMember{name + ".npy", position_});
    put(4, {0x04034b50});
    put_description(member, 2);
    put_name_and_sizes(member, {0, 0});
    write_npy(contents, [&](std::span<const std::byte> run) {
      // A copy, so that the checksum is of what was written.
      for (; !run.empty(); run = run.subspan(chunk_.size())) {
        const auto part = run.first(std::min<std::size_t>(run.size(), 1 << 16));
        chunk_.assign(part.begin(), part.end());
        member.crc = crc32_z(member.crc, reinterpret_cast<Bytef*>(chunk_.data()), chunk_.size());
        member.size += chunk_.size();
        put_bytes(chunk_);
      }
    });
    put(4, {0x08074b50, member.crc});
    put(8, {member.size, member.size});
  }

  void finish() {
    const std::uint64_t directory = position_;
    for (const ZipMember& member : members_) {
      put(4, {0x02014b50});
      put(2, {zip64_version});
      put_description(member, 3);
      put(2, {0, 0, 0});      // No comment, the first disk, and binary data.
      put(4, {0, in_zip64});  // No attributes, and the offset.
      put_name_and_sizes(member, {member.size, member.size, member.offset});
    }
    const std::uint64_t end = position_;
    // The ZIP64 end record, its locator, and the classic end record.
    put(4, {0x06064b50});
    put(8, {44});
    put(2, {zip64_version, zip64_version});
    put(4, {0, 0});
    put(8, {members_.size(), members_.size(), end - directory, directory});
    put(4, {0x07064b50, 0});
    put(8, {end});
    put(4, {1, 0x06054b50});
    put(2, {0, 0, members_.size(), members_.size()});
    put(4, {end - directory, std::min<std::uint64_t>(directory, UINT32_MAX)});
    put(2, {0});
  }

 private:
  /// What a member's own header and its entry in the directory share.
  void put_description(const ZipMember& member, std::uint64_t zip64_values) {
    constexpr std::uint64_t sizes_follow_and_utf8 = 0x0808;
    constexpr std::uint64_t first_of_january_1980 = 0x21;
    put(2, {zip64_version, sizes_follow_and_utf8, 0, 0, first_of_january_1980});
    put(4, {member.crc, in_zip64, in_zip64});
    put(2, {member.name.size(), 4 + 8 * zip64_values});
  }

  void put_name_and_sizes(const ZipMember& member, std::initializer_list<std::uint64_t> values) {
    put_bytes(std::as_bytes(std::span(member.name)));
    put(2, {1, 8 * values.size()});
    put(8, values);
  }

  /// Each as a little-endian number of `width` bytes.
  void put(int width, std::initializer_list<std::uint64_t> numbers) {
    for (const std::uint64_t number : numbers) {
      for (int at = 0; at < width; ++at) {
        const auto byte = static_cast<std::byte>(number >> (8 * at));
        put_bytes({&byte, 1});
      }
    }
  }

  void put_bytes(std::span<const std::byte> bytes) {
    file_.write(bytes);
    position_ += bytes.size();
  }

  OutputFile& file_;
  std::uint64_t position_ = 0;
  std::vector<ZipMember> members_;
  std::vector<std::byte> chunk_;
};

}  // namespace

void write_npz(const Contents& contents, OutputFile& file) {
  ZipWriter archive(file);
  const auto fields = fields_of(contents.layout);
  for (const Field& field : fields) archive.add(field.name, record_field(contents, field));
  // The name that numpy.savez gives an array without one.
  if (fields.empty()) archive.add("arr_0", contents);
  archive.finish();
}

}  // namespace tensorheap::cli
