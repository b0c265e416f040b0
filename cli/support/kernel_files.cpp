#include "support/kernel_files.hpp"

#include <cstdlib>
#include <fstream>

namespace tensorheap::cli {

KernelFields::KernelFields(const std::string& path) : KernelFields(std::ifstream(path)) {}

KernelFields::KernelFields(std::istream&& file) {
  for (std::string line; std::getline(file, line);) {
    const std::size_t colon = line.find(':');
    const std::size_t value = line.find_first_not_of(" \t", colon + 1);
    // The first line with a key holds: a dma-buf's name comes last, and may have newlines in it.
    if (colon != std::string::npos && value != std::string::npos) {
      values_.emplace(line.substr(0, colon), line.substr(value));
    }
  }
}

std::string KernelFields::text(const std::string& key) const {
  const auto found = values_.find(key);
  return found == values_.end() ? "" : found->second;
}

std::uint64_t KernelFields::number(const std::string& key) const {
  return std::strtoull(text(key).c_str(), nullptr, 10);
}

}  // namespace tensorheap::cli
