#include "capture/camera_publisher.hpp"

#include <algorithm>

#include "error/fail.hpp"
#include "layout/checked.hpp"

namespace tensorheap::cli {
namespace {

struct BufferIdentity : Attachment {
  std::shared_ptr<void> token = std::make_shared<char>();
};

/// The least power of two that rounds `size` up to `wanted`, which merges well with others' needs.
std::uint32_t alignment_reaching(std::uint64_t size, std::uint32_t wanted) {
  std::uint32_t alignment = 1;
  while (round_up(size, alignment) < wanted && alignment < (1U << 31)) alignment *= 2;
  return alignment;
}

}  // namespace

Result<std::unique_ptr<CameraPublisher>> CameraPublisher::into_stream_buffers(
    Camera& camera, Client& client, const std::string& stream, PublishOptions options) {
  const CameraFormat& format = camera.format();
  if (format.planes.size() > 1) {
    return fail(Code::unsupported, camera.name(), " wants a dma-buf for each plane of this format");
  }
  auto capture = std::make_unique<CameraPublisher>(camera);
  TH_ASSIGN(const std::uint32_t slots, camera.make_slots(V4L2_MEMORY_DMABUF, VIDEO_MAX_FRAME));
  capture->slots_.resize(slots);
  capture->depth_ = std::min(options.hold, slots);
  // A short lossless queue lets one frame fewer than `hold` be acquired at once.
  options.hold = static_cast<std::uint32_t>(capture->depth_) + 1;
  const Layout layout = format.layout();
  options.needs.dma_buf = true;
  options.needs.size_alignment = alignment_reaching(byte_size(layout), format.planes[0].size);
  TH_ASSIGN(capture->publisher_, client.publish(stream, layout, options));
  TH_TRY(capture->queue_free_buffers());
  return capture;
}

Result<std::unique_ptr<CameraPublisher>> CameraPublisher::into_driver_buffers(
    Camera& camera, Client& client, const std::string& stream, PublishOptions options,
    std::uint32_t count, ImportOptions memory) {
  memory.name = stream;
  auto capture = std::make_unique<CameraPublisher>(camera);
  TH_ASSIGN(capture->depth_, camera.make_slots(V4L2_MEMORY_MMAP, count));
  if (capture->depth_ == 0)
    return fail(Code::exhausted, camera.name(), " has no memory for buffers");
  capture->driver_buffers_ = true;
  capture->slots_.resize(capture->depth_);
  std::vector<Buffer> pool(capture->depth_);
  for (std::uint32_t slot = 0; slot < pool.size(); ++slot) {
    TH_ASSIGN(const std::vector<UniqueFd> planes, camera.export_slot(slot));
    std::vector<int> fds(planes.size());
    std::ranges::transform(planes, fds.begin(), &UniqueFd::get);
    TH_ASSIGN(pool[slot], client.import_fds(fds, camera.format().layout(), memory));
    options.pool.push_back(&pool[slot]);
  }
  TH_ASSIGN(capture->publisher_, client.publish(stream, pool[0].layout(), options));
  TH_TRY(capture->queue_free_buffers());
  return capture;
}

// A slot keeps its last dma-buf attached. Giving it the same one again saves the driver a mapping,
// and giving it another is the only way to make it let go of one that has left the pool.
Result<std::size_t> CameraPublisher::slot_for(const OutgoingFrame& frame) {
  if (driver_buffers_) return frame.index();
  TH_ASSIGN(Attachment* const attached,
            frame.attachment(this, [] { return std::make_unique<BufferIdentity>(); }));
  const auto& token = static_cast<BufferIdentity*>(attached)->token;
  enum Choice { pins_a_dead_buffer, same_buffer, unused, other_buffer, in_use };
  const auto rank = [&](const Slot& slot) {
    if (slot.frame) return in_use;
    if (!slot.was_used) return unused;
    if (slot.buffer.expired()) return pins_a_dead_buffer;
    return slot.buffer.lock() == token ? same_buffer : other_buffer;
  };
  const auto best = std::ranges::min_element(slots_, {}, rank);
  best->was_used = true;
  best->buffer = token;
  return best - slots_.begin();
}

Result<> CameraPublisher::queue_free_buffers() {
  while (wants_buffers()) {
    TH_ASSIGN(OutgoingFrame frame, publisher_.try_acquire());
    if (!frame) break;
    TH_ASSIGN(const std::size_t slot, slot_for(frame));
    TH_ASSIGN(const int dma_buf, frame.fd());
    heap_ = frame.heap();
    WriteView cpu_access;
    if (camera_.writes_with_cpu() && !driver_buffers_) {
      TH_ASSIGN(cpu_access, frame.write());
    }
    if (auto taken = camera_.queue(static_cast<std::uint32_t>(slot), dma_buf); !taken) {
      if (driver_buffers_ || taken.error().code == Code::not_found) return taken;
      return fail(Code::unsupported, taken.error().message, ". It may need contiguous memory, ",
                  "and was given ", printable(heap_), ": try --heap, --device or --memory driver");
    }
    slots_[slot].frame = std::move(frame);
    slots_[slot].cpu_access = std::move(cpu_access);
    ++queued_;
  }
  return {};
}

void CameraPublisher::count_lost(std::uint64_t frames) {
  lost_ += frames;
  publisher_.count_skipped(frames);
}

Result<bool> CameraPublisher::send_ready() {
  TH_ASSIGN(const std::optional<CapturedFrame> captured, camera_.dequeue());
  if (!captured) return false;
  OutgoingFrame frame = std::move(slots_.at(captured->slot).frame);
  const WriteView cpu_access = std::move(slots_[captured->slot].cpu_access);
  --queued_;
  // Some drivers leave the sequence number at 0, and some reset it.
  if (next_sequence_ && captured->sequence > *next_sequence_) {
    count_lost(captured->sequence - *next_sequence_);
  }
  next_sequence_ = captured->sequence + 1;
  if (captured->damaged) {
    count_lost(1);
    return true;
  }
  SendOptions options{.timestamp = captured->timestamp};
  if (camera_.format().compressed()) options.used = captured->used;
  TH_TRY(frame.send(options));
  ++sent_;
  return true;
}

}  // namespace tensorheap::cli
