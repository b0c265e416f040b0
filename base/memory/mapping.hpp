#pragma once

#include <cstddef>
#include <utility>

#include "memory/memory.hpp"

namespace tensorheap {

/// Owns a shared mapping.
class Mapping {
 public:
  struct Options {
    bool writable = false;
    /// A power of two; 0 for the page size.
    std::size_t alignment = 0;
    /// Fill the page tables now, which is several times cheaper than a fault for each page.
    bool populate = false;
  };

  Mapping() = default;
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  /// Maps `memory` as its kind does. Code::unsupported unless it is `mappable`.
  [[nodiscard]] static Result<Mapping> of(const Memory& memory, const Options& options);
  /// For a kind: maps the fds of `memory` end to end.
  [[nodiscard]] static Result<Mapping> of_segments(const Memory& memory, const Options& options);
  /// Maps a client's page or a link, after checking that it has `size` bytes and cannot shrink.
  [[nodiscard]] static Result<Mapping> of_control(int fd, std::size_t size);

  [[nodiscard]] std::byte* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  template <typename T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data_);
  }

 private:
  Mapping(void* data, std::size_t size) : data_(static_cast<std::byte*>(data)), size_(size) {}
  [[nodiscard]] static Result<Mapping> reserve(std::size_t size, std::size_t alignment);

  std::byte* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace tensorheap
