#include "lender.hpp"

#include <gst/allocators/allocators.h>
#include <sys/stat.h>

#include <algorithm>

#include "error/fail.hpp"
#include "layout/fit.hpp"
#include "memory.hpp"
#include "os/deadline.hpp"

namespace tensorheap::gst {
namespace {

/// More than a V4L2 queue can have. An upstream that makes ever new dma-bufs pins no more.
constexpr std::size_t max_imports = 64;

/// How many buffers upstream's pool says that it has; 0 if it does not say.
std::size_t stated_pool_size(const GstBuffer* buffer) {
  if (buffer->pool == nullptr) return 0;
  GstStructure* config = gst_buffer_pool_get_config(buffer->pool);
  guint least = 0;
  gst_buffer_pool_config_get_params(config, nullptr, nullptr, &least, nullptr);
  gst_structure_free(config);
  return least;
}

}  // namespace

std::optional<DmaBufs> find_dma_bufs(GstBuffer* buffer, const GstVideoInfo& info,
                                     std::uint64_t modifier) {
  const GstVideoMeta* meta = gst_buffer_get_video_meta(buffer);
  if (const Backing* ours = backing_of(buffer); ours != nullptr && ours->is_of_sink()) return {};
  if (meta != nullptr ? meta->n_planes != info.finfo->n_planes : modifier != 0) return {};
  DmaBufs found{.image = image_in(buffer, info)};
  found.image.modifier = modifier;
  for (Plane& plane : found.image.planes) {
    guint index = 0;
    guint count = 0;
    gsize skip = 0;
    if (!gst_buffer_find_memory(buffer, plane.offset, 1, &index, &count, &skip)) return {};
    GstMemory* memory = gst_buffer_peek_memory(buffer, index);
    if (!gst_is_dmabuf_memory(memory)) return {};
    found.fds.push_back(gst_dmabuf_memory_get_fd(memory));
    plane.offset = memory->offset + skip;
  }
  return found;
}

Lender::Lender(const Connection& connection, guint hold)
    : client_(connection.client),
      stream_(connection.stream),
      needs_(connection.needs),
      hold_(hold) {}

Lender::~Lender() {
  {
    const std::lock_guard guard(mutex_);
    stopping_ = true;
  }
  lent_.notify_all();
  if (collector_.joinable()) collector_.join();
}

Result<Lender::Import*> Lender::import(const DmaBufs& memory, bool& is_new) {
  std::vector<ino_t> inodes;
  for (const int fd : memory.fds) {
    struct stat status{};
    if (fstat(fd, &status) != 0) return fail_errno("cannot inspect a dma-buf");
    inodes.push_back(status.st_ino);
  }
  const auto known = std::ranges::find_if(imports_, [&](const Import& one) {
    return one.inodes == inodes && one.image == memory.image;
  });
  is_new = known == imports_.end();
  if (is_new) {
    const auto idle = std::ranges::find_if(imports_, [](const Import& one) { return !one.held; });
    if (imports_.size() >= max_imports && idle != imports_.end()) imports_.erase(idle);
    Import& made = imports_.emplace_back(Import{std::move(inodes), memory.image});
    TH_ASSIGN(Buffer buffer, client_->import_fds(memory.fds, memory.image, {.name = stream_}));
    if (const auto need = unmet_by_layout(needs_, buffer.layout(), buffer.capacity())) {
      return fail(Code::conflict, "the sink needs ", *need);
    }
    made.buffer = std::make_shared<Buffer>(std::move(buffer));
  } else if (!known->held) {
    imports_.splice(imports_.end(), imports_, known);
  } else {
    return fail(Code::busy, "upstream has sent a buffer that is still on loan");
  }
  if (imports_.back().buffer) return &imports_.back();
  return fail(Code::unsupported, "this dma-buf could not be imported before");
}

Result<> Lender::lend(const std::shared_ptr<Publisher>& publisher, GstBuffer* buffer,
                      const DmaBufs& memory, const SendOptions& options) {
  if (hold_ == 0) return fail(Code::unsupported, "the sink has hold=0, a heap or devices");
  const std::lock_guard guard(mutex_);
  collect(max_imports);
  bool is_new = false;
  TH_ASSIGN(Import* const entry, import(memory, is_new));
  // Upstream keeps two, whatever the subscribers do. While new buffers still come, nothing says how
  // many it has, but libcamera's four are the fewest that are usual.
  const std::size_t has = std::max({imports_.size(), stated_pool_size(buffer), std::size_t{3}});
  const std::size_t limit =
      std::min<std::size_t>(hold_, std::max<std::size_t>(has - 2, is_new ? 3 : 1));
  if (collect(limit - 1) >= limit) {
    return fail(Code::busy, "the subscribers have all ", limit, " buffers that upstream can spare");
  }
  TH_TRY(publisher->lend(*entry->buffer, options, poll_interval));
  entry->held.reset(gst_buffer_ref(buffer));
  entry->publisher = publisher;
  lent_.notify_all();
  if (collector_.joinable()) return {};
  collector_ = std::thread([this] {
    for (std::unique_lock lock(mutex_); !stopping_;) {
      awaited() != nullptr ? wait_for_one(lock) : lent_.wait(lock);
    }
  });
  return {};
}

std::size_t Lender::collect(std::size_t most) {
  const auto on_loan = [](const Import& one) { return one.held != nullptr; };
  auto count = static_cast<std::size_t>(std::ranges::count_if(imports_, on_loan));
  for (Import& one : imports_) {
    if (!one.held || one.lost) continue;
    const Result<> back = one.publisher->take_back(*one.buffer, {Timeout::zero(), count > most});
    one.lost = !back && back.error().code != Code::timeout;
    if (!back) continue;
    one.held.reset();
    one.publisher.reset();
    --count;
  }
  return count;
}

const Lender::Import* Lender::awaited() const {
  const auto found =
      std::ranges::find_if(imports_, [](const Import& one) { return one.held && !one.lost; });
  return found != imports_.end() ? &*found : nullptr;
}

void Lender::wait_for_one(std::unique_lock<std::mutex>& lock) {
  const std::shared_ptr<Publisher> publisher = awaited()->publisher;
  const std::shared_ptr<Buffer> buffer = awaited()->buffer;
  lock.unlock();
  // It may be lent again by the time that this thread has the lock, so only collect() decides.
  std::ignore = publisher->take_back(*buffer, {.timeout = poll_interval});
  lock.lock();
  collect(max_imports);
}

void Lender::drain() {
  std::unique_lock lock(mutex_);
  for (const Deadline deadline(std::chrono::seconds(1));
       awaited() != nullptr && !deadline.passed();) {
    wait_for_one(lock);
  }
  imports_.remove_if([](const Import& one) { return !one.held; });
}

void Lender::forget_all() {
  const std::lock_guard guard(mutex_);
  imports_.clear();
}

}  // namespace tensorheap::gst
