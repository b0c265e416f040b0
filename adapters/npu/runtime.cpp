#include "runtime.hpp"

#include <dlfcn.h>
#include <sys/mman.h>

#include <set>

#include "error/fail.hpp"
#include "memory/capabilities.hpp"

namespace tensorheap::detail {
namespace {

class Registration final : public Attachment {
 public:
  Registration(void* memory, void (*free)(void*)) : memory_(memory, free) {}
  [[nodiscard]] void* memory() const { return memory_.get(); }

 private:
  std::unique_ptr<void, void (*)(void*)> memory_;
};

// It is never closed, because a registration can outlive every handle to the runtime.
Result<void*> open_library(const NpuApi& api) {
  // Memory objects work only with the copy of the runtime that made them, so prefer the copy that
  // is already loaded.
  std::set<void*> loaded;
  std::vector<std::string> names;
  for (const std::string& name : api.libraries) {
    void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD);
    if (library != nullptr && loaded.insert(library).second) names.push_back(name);
  }
  if (loaded.size() == 1) return *loaded.begin();
  if (loaded.size() > 1) {
    return fail(Code::conflict, "this process has loaded several copies of ", api.name, " (",
                join(names), "), and memory from one crashes another. Give load() the name of the ",
                "one that runs the model");
  }
  std::vector<std::string> reasons;
  for (const std::string& name : api.libraries) {
    if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
    reasons.push_back(printable(dlerror()));
  }
  return fail(
      Code::unsupported, "cannot load ", api.name, " (", join(reasons, "; "),
      "). It comes with the device's system image; if it is elsewhere, give load() its path");
}

}  // namespace

Result<std::shared_ptr<const NpuRuntime>> NpuRuntime::load(NpuApi api, const std::string& library) {
  if (!library.empty()) api.libraries = {library};
  TH_ASSIGN(void* const loaded, open_library(api));
  auto runtime = std::make_shared<NpuRuntime>();
  const auto bind = [&]<typename Function>(Function*& call, std::string_view suffix) -> Result<> {
    const std::string symbol = concat(api.prefix, suffix);
    call = reinterpret_cast<Function*>(dlsym(loaded, symbol.c_str()));
    if (call != nullptr) return {};
    return fail(Code::unsupported, "the library loaded for ", api.name, " has no ", symbol);
  };
  TH_TRY(bind(runtime->from_fd_, "_createFromFd"));
  TH_TRY(bind(runtime->free_, "_free"));
  std::ignore = bind(runtime->from_hardware_buffer_, "_createFromAHardwareBuffer");
  runtime->api_ = std::move(api);
  return runtime;
}

Result<void*> NpuRuntime::memory(const MemoryHandle& buffer) const {
  const auto make = [this, &buffer]() -> Result<std::unique_ptr<Attachment>> {
    const bool has_fd = capabilities_of(buffer.traits().kind).has_fds;
    TH_ASSIGN(void* const memory, has_fd ? import_fd(buffer) : import_hardware_buffer(buffer));
    return std::make_unique<Registration>(memory, free_);
  };
  // The key stands for the library, so that loading it twice still registers a buffer once.
  TH_ASSIGN(Attachment* const found, buffer.attachment(reinterpret_cast<const void*>(free_), make));
  return static_cast<Registration*>(found)->memory();
}

Result<void*> NpuRuntime::import_fd(const MemoryHandle& buffer) const {
  TH_ASSIGN(const int fd, buffer.fd());
  TH_ASSIGN(const FdLocation last, buffer.locate(buffer.capacity() - 1));
  if (last.fd != fd) {
    return fail(Code::unsupported, "buffer ", buffer.id(), " has an fd for each plane, but ",
                api_.name, " takes one. Ask its source for a format with a single fd");
  }
  const int protection = buffer.writable() ? PROT_READ | PROT_WRITE : PROT_READ;
  void* memory = nullptr;
  const int status =
      from_fd_(static_cast<std::size_t>(buffer.capacity()), protection, fd, 0, &memory);
  if (status == 0) return memory;
  const bool is_dma_buf = capabilities_of(buffer.traits().kind).dma_buf;
  return fail(Code::system, api_.prefix, "_createFromFd refused buffer ", buffer.id(), " from ",
              printable(buffer.heap()), " with error ", status,
              is_dma_buf ? "" : ". It may take only dma-bufs: state dma_buf in the needs");
}

Result<void*> NpuRuntime::import_hardware_buffer(const MemoryHandle& buffer) const {
  if (from_hardware_buffer_ == nullptr) {
    return fail(Code::unsupported, "this version of ", api_.name,
                " takes no AHardwareBuffer. State dma_buf in the needs");
  }
  void* memory = nullptr;
  const int status = from_hardware_buffer_(buffer.hardware_buffer(), &memory);
  if (status == 0) return memory;
  return fail(Code::system, api_.prefix, "_createFromAHardwareBuffer refused buffer ", buffer.id(),
              " with error ", status, ". ", api_.hardware_buffer_rule);
}

}  // namespace tensorheap::detail
