// The interface of a kind of memory. Each file kinds/NAME.cpp implements it and defines
// `const KindOps& NAME_kind()`, and the build lists those functions in all_kinds().
#pragma once

#include <span>

#include "memory/mapping.hpp"

namespace tensorheap {

/// What the kernel tells of an fd.
struct FdType {
  /// Negative if the file takes no seals.
  int seals = -1;
  /// The magic number of its file system; 0 if the file takes seals.
  std::int64_t file_system = 0;
};

/// The defaults suit memory that is plain fds, and that needs no care before or after CPU access.
/// Memory's methods of the same names say what each operation does.
class KindOps {
 public:
  const MemoryKind id;
  /// For messages and the CLI: "dma-buf".
  const std::string_view name;
  /// Its enumerator in MemoryKind, which is also its name in Python: "dma_buf".
  const std::string_view identifier;
  const Capabilities capabilities;

  /// Whether an fd of this type can be of this kind.
  [[nodiscard]] virtual bool accepts(const FdType& type) const = 0;
  /// Whether accepts() is proof. If not, the kind is used only where a description states it.
  [[nodiscard]] virtual bool recognisable() const { return true; }
  /// Takes fds that it accepts. `stated_size` is for a kind whose size the kernel does not tell.
  [[nodiscard]] virtual Result<Memory> adopt(std::vector<UniqueFd> fds,
                                             std::uint64_t stated_size) const;
  [[nodiscard]] virtual Result<std::vector<UniqueFd>> export_fds(const Memory& memory,
                                                                 bool writable) const;

  /// A kind that is not `mappable` fails here, and says what to do instead.
  [[nodiscard]] virtual Result<Mapping> map(const Memory& memory,
                                            const Mapping::Options& options) const {
    return Mapping::of_segments(memory, options);
  }
  [[nodiscard]] virtual Result<std::byte*> begin_access(const Memory& /*memory*/, bool /*write*/,
                                                        std::byte* mapped) const {
    return mapped;
  }
  [[nodiscard]] virtual Result<> end_access(const Memory& /*memory*/, bool /*write*/) const {
    return {};
  }

  [[nodiscard]] virtual Result<> commit_pages(const Memory& /*memory*/) const { return {}; }
  [[nodiscard]] virtual Result<> seal(const Memory& /*memory*/) const { return {}; }
  [[nodiscard]] virtual Result<> keep_readers_from_writing(const Memory& /*memory*/) const {
    return {};
  }

 protected:
  constexpr KindOps(MemoryKind kind, std::string_view kind_name, std::string_view enumerator,
                    Capabilities can)
      : id(kind), name(kind_name), identifier(enumerator), capabilities(can) {}
  /// Trivial, so that a buffer in a static variable can still use its kind at exit.
  ~KindOps() = default;
};

[[nodiscard]] std::span<const KindOps& (*const)()> all_kinds();

/// Null for a kind that this build does not know.
[[nodiscard]] const KindOps* find_kind(MemoryKind id);

}  // namespace tensorheap
