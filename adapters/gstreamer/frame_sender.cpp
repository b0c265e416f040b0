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

/// A view as a GstBuffer, for as long as both live.
Owned<GstBuffer> borrow(const WriteView& view) {
  Owned<GstBuffer> buffer(
      gst_buffer_new_wrapped_full({}, view.data(), view.size(), 0, view.size(), nullptr, nullptr));
  add_video_meta(buffer.get(), std::get<Image>(view.layout()));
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

  std::byte* map() override { return view_.data(); }
  [[nodiscard]] bool used_by_decoder() const override { return publication_->padded; }

  /// Hands over the frame for sending. Empty if that was done before, or if the frame is not of
  /// `publication` or not laid out as `image`.
  OutgoingFrame take(const PublicationPtr& publication, const Image& image) {
    if (publication != publication_ || view_.layout() != Layout(image)) return {};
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
  sender->subscribers_to_await_ = property<guint>(element, "wait-for-subscribers");
  return sender;
}

Result<FrameSender::PublicationPtr> FrameSender::publish(const Layout& layout, const Needs& needs) {
  if (closed_) return fail(Code::closed, "the element has stopped");
  if (const PublicationPtr old = std::exchange(current_, nullptr)) old->publisher.close();
  // Two more than upstream may hold: one to copy into, and one because a short lossless queue lets
  // only `hold` - 1 frames be acquired at once.
  PublishOptions options{.hold = hold_ + 2,
                         .wait = Wait::sleep,
                         .heap = connection_.heap,
                         .devices = connection_.devices,
                         .needs = needs};
  auto publication = std::make_shared<Publication>();
  TH_ASSIGN(publication->publisher,
            connection_.client->publish(connection_.stream, layout, options));
  publication->client = connection_.client;
  publication->layout = layout;
  publication->needs = needs;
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
  if (const std::lock_guard guard(publication->mutex); publication->lent.size() >= hold_) {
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

Result<bool> FrameSender::send(GstBuffer* buffer, const Format& format,
                               std::optional<std::int64_t> timestamp) {
  const std::uint64_t bytes =
      gst_buffer_get_size(buffer) +
      (format.caps_text.size() > max_inline_caps ? format.caps_text.size() + 1 : 0);
  TH_ASSIGN(const PublicationPtr publication, publication_for(format.image, bytes));
  TH_TRY(await_subscribers(*publication));
  const std::string metadata = encode_metadata(buffer, format.caps_text);
  SendOptions options{.timestamp = timestamp, .metadata = as_bytes(std::span(metadata))};

  if (auto* lent = dynamic_cast<LentFrame*>(backing_of(buffer)); lent != nullptr && format.image) {
    if (OutgoingFrame frame = lent->take(publication, image_in(buffer, *format.image))) {
      // Another branch of a tee may be about to write to it, which would change the sent frame.
      make_read_only(buffer);
      if (frame.send(options)) return false;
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
  return true;
}

Result<> FrameSender::finish(const Format& format) {
  // Subscribers hear of the end of a stream that had no frames, too.
  TH_ASSIGN(const PublicationPtr publication, publication_for(format.image, 0));
  const std::lock_guard guard(mutex_);
  publication->publisher.finish();
  current_.reset();
  return {};
}

void FrameSender::close() {
  const std::lock_guard guard(mutex_);
  closed_ = true;
  if (const PublicationPtr old = std::exchange(current_, nullptr)) old->publisher.close();
}

}  // namespace tensorheap::gst
