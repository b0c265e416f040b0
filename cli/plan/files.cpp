#include "plan/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <filesystem>

#include "error/fail.hpp"
#include "tensorheap/unique_fd.hpp"

namespace tensorheap::cli {
namespace {

bool write_everything(int fd, std::string_view contents) {
  while (!contents.empty()) {
    const ssize_t written = write(fd, contents.data(), contents.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) contents.remove_prefix(written);
  }
  return true;
}

}  // namespace

Result<std::string> read_whole_file(const std::string& path) {
  constexpr std::uint64_t largest = std::uint64_t{4} << 30;
  const auto too_large = [&] {
    return fail(Code::too_large, quote(path), " is larger than ", human_size(largest));
  };
  const UniqueFd file(path == "-" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (!file && errno == ENOENT) return fail(Code::not_found, "there is no file ", quote(path));
  if (!file || fstat(file.get(), &status) != 0) return fail_errno("cannot open ", quote(path));
  if (static_cast<std::uint64_t>(status.st_size) > largest) return too_large();

  std::string contents;
  contents.reserve(status.st_size);
  std::array<char, 65536> block{};
  while (const ssize_t count = read(file.get(), block.data(), block.size())) {
    if (count < 0 && errno != EINTR) return fail_errno("cannot read ", quote(path));
    if (count > 0) contents.append(block.data(), count);
    if (contents.size() > largest) return too_large();
  }
  return contents;
}

Result<> replace_file(const std::string& path, std::string_view contents) {
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const UniqueFd stream(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    if (stream && write_everything(stream.get(), contents)) return {};
    return fail_errno("cannot write ", quote(path));
  }
  // Through a link, it is the file behind it that is replaced.
  std::error_code error;
  const std::string resolved = std::filesystem::canonical(path, error);
  const std::string& target = error ? path : resolved;
  const std::string draft = concat(target, '.', getpid(), ".tmp");
  const UniqueFd file(open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (!file) return fail_errno("cannot write ", quote(path));
  if ((!exists || fchmod(file.get(), old.st_mode & 0777) == 0) &&
      write_everything(file.get(), contents) && fsync(file.get()) == 0 &&
      rename(draft.c_str(), target.c_str()) == 0) {
    return {};
  }
  const Failure failure = fail_errno("cannot write ", quote(path));
  unlink(draft.c_str());
  return failure;
}

}  // namespace tensorheap::cli
