// Stands in for the memory calls of NNAPI and, with IS_NEURON, of NeuroPilot. It holds callers to
// the stricter reading of both: the fd is not duplicated, and a buffer must outlive its memory
// object.
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <set>

extern "C" long stand_in_fd(const void* buffer);
extern "C" long stand_in_format(const void* buffer);

namespace {

struct NpuMemory {
  int fd;
  ino_t inode;
  const void* hardware_buffer;
  std::size_t size;
  void* data;
};

constexpr int bad_data = 4;
constexpr long blob_format = 0x21;

std::set<const NpuMemory*>& memories = *new std::set<const NpuMemory*>;
long registrations = 0;

void insist(bool holds, const char* rule) {
  if (holds) return;
  std::fprintf(stderr, "NPU runtime: broken contract: %s\n", rule);
  std::abort();
}

struct stat status_of(int fd) {
  struct stat status{};
  fstat(fd, &status);
  return status;
}

int create(std::size_t size, int protection, int fd, std::size_t offset, NpuMemory** out) {
  *out = nullptr;
  if (offset + size > static_cast<std::size_t>(status_of(fd).st_size)) return bad_data;
  void* data = mmap(nullptr, size, protection, MAP_SHARED, fd, static_cast<off_t>(offset));
  if (data == MAP_FAILED) return bad_data;
  *out = new NpuMemory{fd, status_of(fd).st_ino, nullptr, size, data};
  memories.insert(*out);
  ++registrations;
  return 0;
}

}  // namespace

#define JOIN_EXPANDED(a, b) a##b
#define JOIN(a, b) JOIN_EXPANDED(a, b)

extern "C" {

int JOIN(MEMORY, _createFromFd)(std::size_t size, int protection, int fd, std::size_t offset,
                                NpuMemory** out) {
  return create(size, protection, fd, offset, out);
}

int JOIN(MEMORY, _createFromAHardwareBuffer)(const void* buffer, NpuMemory** out) {
  const auto fd = static_cast<int>(stand_in_fd(buffer));
  if (IS_NEURON != 0 && stand_in_format(buffer) != blob_format) return bad_data;
  const int status = create(status_of(fd).st_size, PROT_READ, fd, 0, out);
  if (status == 0) (*out)->hardware_buffer = buffer;
  return status;
}

void JOIN(MEMORY, _free)(NpuMemory* memory) {
  insist(memories.erase(memory) == 1, "a memory object is freed once");
  if (memory->hardware_buffer != nullptr) stand_in_fd(memory->hardware_buffer);
  insist(status_of(memory->fd).st_ino == memory->inode, "the fd outlives its memory object");
  munmap(memory->data, memory->size);
  delete memory;
}

long stand_in_memories() { return static_cast<long>(memories.size()); }
long stand_in_registrations() { return registrations; }

/// The byte that the device sees at `offset`.
long stand_in_read(const NpuMemory* memory, std::size_t offset) {
  insist(memories.contains(memory) && offset < memory->size, "only live memory is used");
  return static_cast<const unsigned char*>(memory->data)[offset];
}
}
