#include "frame_sender.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <numeric>

#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "memory.hpp"
#include "metadata.hpp"

namespace tensorheap::gst {
namespace {

constexpr std::uint64_t least_blob_size = 65536;

/// The least power of two that rounds `length` up by at least `padding`. Other numbers would merge
/// with a subscriber's needs into a huge common multiple.
std::uint32_t alignment_that_pads(std::uint64_t length, std::uint64_t padding) {
  std::uint32_t alignment = 1;
  while (round_up(length, alignment) < length + padding && alignment <= max_image_side) {
    alignment *= 2;
  }
  return alignment;
}

/// A view as a GstBuffer, for as long as both live. Each plane is a memory of its own, since it
/// need not be where its offset says.
Owned<GstBuffer> borrow(const WriteView& view) {
  Owned<GstBuffer> buffer(gst_buffer_new());
  Image image = std::get<Image>(view.layout());
  for (std::size_t index = 0; index < image.planes.size(); ++index) {
    const auto plane = view.plane(index);
    const gsize size = plane.stride * plane.rows;
    image.planes[index].offset = gst_buffer_get_size(buffer.get());
    gst_buffer_append_memory(
        buffer.get(), gst_memory_new_wrapped({}, plane.data, size, 0, size, nullptr, nullptr));
  }
  add_video_meta(buffer.get(), image);
  return buffer;
}

/// Returns how many bytes are used.
Result<std::uint64_t> copy_into(OutgoingFrame& frame, GstBuffer* buffer, const Format& format) {
  TH_ASSIGN(const WriteView view, frame.write());
  if (format.image) {
    TH_TRY(copy_pixels(*format.image, buffer, borrow(view).get()));
    return frame.size();
  }
  const gsize size = gst_buffer_get_size(buffer);
  if (gst_buffer_extract(buffer, 0, view.data(), size) != size) {
    return fail(Code::unsupported, "cannot map the memory of a buffer from upstream");
  }
  if (format.caps_text.size() > max_inline_caps) {
    std::memcpy(view.data() + size, format.caps_text.c_str(), format.caps_text.size() + 1);
  }
  return size;
}

}  // namespace

/// One Publisher. A decoder goes on reading a frame after it was sent, to predict others from it,
/// and the Publisher knows nothing of that. So a buffer that comes free while GStreamer still
/// refers to it is acquired, and parked here.
struct FrameSender::Publication {
  Result<OutgoingFrame> acquire() {
    while (true) {
      TH_ASSIGN(OutgoingFrame frame, publisher.acquire(poll_interval));
      const std::lock_guard guard(mutex);
      const auto place = lent.find(frame.id());
      if (place == lent.end()) return frame;
      place->second = std::move(frame);
    }
  }

  std::shared_ptr<Client> client;
  Publisher publisher;
  Layout layout;
  Needs needs;
  /// Only decoders ask for padding.
  bool padded = false;
  /// How many of its frames upstream may have.
  guint upstream_hold = 0;
  std::mutex mutex;
  /// By id, each buffer that GStreamer refers to: its unsent or parked frame, or an empty one.
  std::map<std::string, OutgoingFrame> lent;
};

class FrameSender::LentFrame final : public Backing {
 public:
  LentFrame(PublicationPtr publication, std::string id, WriteView view)
      : publication_(std::move(publication)), id_(std::move(id)), view_(std::move(view)) {}
  ~LentFrame() override {
    view_ = {};
    const std::lock_guard guard(publication_->mutex);
    publication_->lent.erase(id_);
  }

  std::byte* map(std::uint64_t offset) override { return address_in(view_, offset); }
  [[nodiscard]] bool is_of_sink() const override { return true; }
  [[nodiscard]] bool used_by_decoder() const override { return publication_->padded; }

  /// Hands over the frame for sending. Empty if that was done before, or if the frame is not of
  /// `publication` or not laid out as `image`.
  OutgoingFrame take(const PublicationPtr& publication, const Image& image) {
    if (publication != publication_ || !matches(view_.layout(), image)) return {};
    const std::lock_guard guard(publication_->mutex);
    return std::exchange(taken_, true) ? OutgoingFrame() : std::move(publication_->lent[id_]);
  }

 private:
  PublicationPtr publication_;
  std::string id_;
  WriteView view_;
  bool taken_ = false;
};

Result<std::shared_ptr<FrameSender>> FrameSender::open(GstElement* element) {
  auto sender = std::make_shared<FrameSender>();
  TH_ASSIGN(sender->connection_, open_connection(element));
  sender->hold_ = property<guint>(element, "hold");
  // Whether upstream's memory is of a given heap, or suits a device, cannot be told.
  const bool any_memory = sender->connection_.heap.empty() && sender->connection_.devices.empty();
  sender->lender_ = std::make_unique<Lender>(sender->connection_, any_memory ? sender->hold_ : 0);
  sender->subscribers_to_await_ = property<guint>(element, "wait-for-subscribers");
  return sender;
}

Result<FrameSender::PublicationPtr> FrameSender::publish(const Layout& layout, const Needs& needs,
                                                         bool for_upstream) {
  if (closed_) return fail(Code::closed, "the element has stopped");
  if (const PublicationPtr old = std::exchange(current_, nullptr)) {
    old->publisher.close();
    // Other caps come with another pool, so upstream writes to none of the old buffers again.
    lender_->forget_all();
  }
  const guint upstream_hold = for_upstream ? hold_ : 0;
  const auto* image = std::get_if<Image>(&layout);
  // Two more than upstream may hold: one to copy into, and one because a short lossless queue lets
  // only `hold` - 1 frames be acquired at once.
  PublishOptions options{.hold = upstream_hold + 2,
                         .wait = Wait::sleep,
                         .heap = connection_.heap,
                         .devices = connection_.devices,
                         .needs = needs,
                         .forward_only = image != nullptr && image->modifier != 0};
  auto publication = std::make_shared<Publication>();
  TH_ASSIGN(publication->publisher,
            connection_.client->publish(connection_.stream, layout, options));
  publication->client = connection_.client;
  publication->layout = layout;
  publication->needs = needs;
  publication->upstream_hold = upstream_hold;
  publication->padded = needs.width_alignment != 0;
  return current_ = publication;
}

Result<> FrameSender::publish_padded(const GstVideoInfo& info, const GstVideoAlignment& alignment) {
  if (alignment.padding_left != 0 || alignment.padding_top != 0) {
    return fail(Code::unsupported, "a frame cannot have padding to its left or above it");
  }
  Needs needs = connection_.needs;
  needs.width_alignment = alignment_that_pads(info.width, alignment.padding_right);
  needs.height_alignment = alignment_that_pads(info.height, alignment.padding_bottom);
  for (const guint mask : alignment.stride_align) {
    needs.stride_alignment = std::lcm(std::max(needs.stride_alignment, 1U), mask + 1);
  }
  const Image wanted = without_planes(image_of(info));
  const std::lock_guard guard(mutex_);
  if (current_ && current_->layout == Layout(wanted) && current_->needs == needs) return {};
  TH_TRY(publish(wanted, needs));
  return {};
}

Result<FrameSender::PublicationPtr> FrameSender::publication_for(
    const std::optional<GstVideoInfo>& image, std::uint64_t bytes) {
  const std::lock_guard guard(mutex_);
  if (image) {
    const Image wanted = without_planes(image_of(*image));
    if (current_ && current_->layout == Layout(wanted)) return current_;
    return publish(wanted, connection_.needs);
  }
  const Blob* blob = current_ ? std::get_if<Blob>(&current_->layout) : nullptr;
  if (blob != nullptr && blob->size >= bytes) return current_;
  return publish(Blob{std::max(std::bit_ceil(bytes), least_blob_size)}, connection_.needs);
}

Result<FrameSender::PublicationPtr> FrameSender::publication_for(const Image& image) {
  // Tiles cannot be laid out anew. Rows can, for the copies.
  const Layout wanted = image.modifier != 0 ? image : without_planes(image);
  const std::lock_guard guard(mutex_);
  if (current_ && current_->layout == wanted) return current_;
  return publish(wanted, connection_.needs, false);
}

Result<> FrameSender::await_subscribers(Publication& publication) {
  if (const guint count = subscribers_to_await_) {
    TH_TRY(publication.publisher.wait_for_subscribers(count, poll_interval));
    subscribers_to_await_ = 0;
  }
  return {};
}

Result<Owned<GstBuffer>> FrameSender::lend(const GstVideoInfo& info) {
  TH_ASSIGN(const PublicationPtr publication, publication_for(info, 0));
  // Wait first, because the subscribers' needs may change the strides.
  TH_TRY(await_subscribers(*publication));
  if (const std::lock_guard guard(publication->mutex);
      publication->lent.size() >= publication->upstream_hold) {
    return nullptr;
  }
  TH_ASSIGN(OutgoingFrame frame, publication->acquire());
  TH_ASSIGN(WriteView view, frame.write());
  const std::string id = frame.id();
  Owned<GstBuffer> buffer =
      wrap(frame, frame.size(), std::make_shared<LentFrame>(publication, id, std::move(view)));
  if (!buffer) return nullptr;
  add_video_meta(buffer.get(), std::get<Image>(frame.layout()));
  const std::lock_guard guard(publication->mutex);
  publication->lent[id] = std::move(frame);
  return buffer;
}

Result<Sent> FrameSender::send(GstBuffer* buffer, const Format& format,
                               std::optional<std::int64_t> timestamp) {
  const std::uint64_t bytes =
      gst_buffer_get_size(buffer) +
      (format.caps_text.size() > max_inline_caps ? format.caps_text.size() + 1 : 0);
  auto own = format.image ? find_dma_bufs(buffer, *format.image, format.modifier) : std::nullopt;
  if (!own && format.modifier != 0) {
    return fail(Code::unsupported, "tiled video must come in dma-bufs, with the format's own ",
                "planes in a GstVideoMeta. Ask upstream for a linear format");
  }
  TH_ASSIGN(const PublicationPtr publication,
            own ? publication_for(own->image) : publication_for(format.image, bytes));
  TH_TRY(await_subscribers(*publication));
  const std::string metadata = encode_metadata(buffer, format.caps_text, format.orientation);
  SendOptions options{.timestamp = timestamp, .metadata = as_bytes(std::span(metadata))};

  if (own) {
    const Result<> passed =
        lender_->lend({publication, &publication->publisher}, buffer, *own, options);
    if (passed) return Sent::in_place;
    if (passed.error().code == Code::timeout) return Failure(passed.error());
    GST_DEBUG("not passed on as it is: %s", passed.error().message.c_str());
    if (format.modifier != 0 && passed.error().code == Code::busy) return Sent::dropped;
    if (format.modifier != 0) return Failure(passed.error());
  }
  if (auto* lent = dynamic_cast<LentFrame*>(backing_of(buffer)); lent != nullptr && format.image) {
    if (OutgoingFrame frame = lent->take(publication, image_in(buffer, *format.image))) {
      // Another branch of a tee may be about to write to it, which would change the sent frame.
      make_read_only(buffer);
      if (frame.send(options)) return Sent::in_place;
      // The send failed, so a copy is sent instead. The frame is parked, so that it is not acquired
      // as the target of its own copy.
      const std::lock_guard guard(publication->mutex);
      const std::string id = frame.id();
      publication->lent[id] = std::move(frame);
    }
  }
  TH_ASSIGN(OutgoingFrame frame, publication->acquire());
  TH_ASSIGN(options.used, copy_into(frame, buffer, format));
  TH_TRY(frame.send(options));
  return Sent::copied;
}

void FrameSender::count_skipped(std::uint64_t frames) {
  const std::lock_guard guard(mutex_);
  if (current_) current_->publisher.count_skipped(frames);
}

Result<> FrameSender::finish(const Format& format) {
  lender_->drain();
  // Subscribers hear of the end of a stream that had no frames, too.
  if (std::unique_lock guard(mutex_); !current_) {
    guard.unlock();
    TH_TRY(publication_for(format.image, 0));
  }
  const std::lock_guard guard(mutex_);
  if (const PublicationPtr last = std::exchange(current_, nullptr)) last->publisher.finish();
  return {};
}

void FrameSender::close() {
  const std::lock_guard guard(mutex_);
  closed_ = true;
  if (const PublicationPtr old = std::exchange(current_, nullptr)) old->publisher.close();
  lender_->forget_all();
}

}  // namespace tensorheap::gst
