#include "api.hpp"
#include "error/fail.hpp"

namespace tensorheap::ort {
namespace {

/// Alloc() is told no alignment. This is what ONNX Runtime's own allocator gives at least.
constexpr std::size_t tensor_alignment = 64;

}  // namespace

Result<std::unique_ptr<Allocator>> Allocator::create(Pool& pool) {
  TH_ASSIGN(auto info, cpu_memory_info());
  return std::unique_ptr<Allocator>(new Allocator(pool, info.release()));
}

Allocator::Allocator(Pool& pool, OrtMemoryInfo* info) : OrtAllocator{}, pool_(&pool), info_(info) {
  version = ORT_API_VERSION;
  Alloc = [](OrtAllocator* self, std::size_t size) -> void* {
    // As ONNX Runtime's own allocators do, so an empty tensor is never freed.
    if (size == 0) return nullptr;
    // This throws when the pool cannot grow, and ONNX Runtime fails the call with that message.
    // Returning null would lose it.
    return static_cast<Allocator*>(self)->pool_->allocate(size, tensor_alignment);
  };
  Reserve = Alloc;
  Free = [](OrtAllocator* self, void* address) {
    if (address == nullptr) return;
    static_cast<Allocator*>(self)->pool_->deallocate(address, 0);
  };
  Info = [](const OrtAllocator* self) -> const OrtMemoryInfo* {
    return static_cast<const Allocator*>(self)->info_;
  };
}

Allocator::~Allocator() {
  if (env_ != nullptr) {
    if (auto done = check(api().UnregisterAllocator(env_, info_)); !done) {
      pool_->report(done.error());
    }
  }
  api().ReleaseMemoryInfo(info_);
}

Result<> Allocator::install(OrtEnv* env, OrtSessionOptions* options) {
  if (env == nullptr || options == nullptr) {
    return fail(Code::invalid_argument, "install() needs an OrtEnv and session options");
  }
  // A process has one OrtEnv, however often it is created.
  if (env_ == nullptr) TH_TRY(check(api().RegisterAllocator(env, this)));
  env_ = env;
  return check(api().AddSessionConfigEntry(options, "session.use_env_allocators", "1"));
}

}  // namespace tensorheap::ort
