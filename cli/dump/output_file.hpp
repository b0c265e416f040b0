#pragma once

#include <cstdio>
#include <span>
#include <string>

#include "tensorheap/result.hpp"

namespace tensorheap::cli {

/// A file that replaces any old one of its name only once it is complete. Only its owner can read
/// it, since it may hold another user's data. "-" is standard output; a pipe or a device is written
/// in place.
class OutputFile {
 public:
  OutputFile() = default;
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  Result<> open(const std::string& path);
  /// A failure is reported by finish().
  void write(std::span<const std::byte> bytes);
  Result<> finish();

 private:
  std::string path_;
  std::string draft_;
  std::FILE* file_ = nullptr;
  int error_ = 0;
};

}  // namespace tensorheap::cli
