#include "outlet.hpp"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <numeric>

#include "envelope.hpp"
#include "error/fail.hpp"
#include "layout/checked.hpp"
#include "memory.hpp"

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
struct Outlet::Publication {
  Result<OutgoingFrame> acquire() {
    while (true) {
      TH_ASSIGN(OutgoingFrame frame, publisher.acquire(nap));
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

class Outlet::Lent final : public Backing {
 public:
  Lent(Shared publication, std::string id, WriteView view)
      : publication_(std::move(publication)), id_(std::move(id)), view_(std::move(view)) {}
  ~Lent() override {
    view_ = {};
    const std::lock_guard guard(publication_->mutex);
    publication_->lent.erase(id_);
  }

  std::byte* map() override { return view_.data(); }
  [[nodiscard]] bool is_a_decoders() const override { return publication_->padded; }

  /// The frame, the first time that it is asked for, if it is `image` and of `publication`.
  OutgoingFrame take(const Shared& publication, const Image& image) {
    if (publication != publication_ || view_.layout() != Layout(image)) return {};
    const std::lock_guard guard(publication_->mutex);
    return std::exchange(taken_, true) ? OutgoingFrame() : std::move(publication_->lent[id_]);
  }

 private:
  Shared publication_;
  std::string id_;
  WriteView view_;
  bool taken_ = false;
};

Result<std::shared_ptr<Outlet>> Outlet::open(GstElement* element) {
  auto outlet = std::make_shared<Outlet>();
  TH_ASSIGN(outlet->endpoint_, connect_endpoint(element));
  outlet->hold_ = property<guint>(element, "hold");
  outlet->awaited_ = property<guint>(element, "wait-for-subscribers");
  return outlet;
}

Result<Outlet::Shared> Outlet::publish(const Layout& layout, const Needs& needs) {
  if (closed_) return fail(Code::closed, "the element has stopped");
  if (const Shared old = std::exchange(current_, nullptr)) old->publisher.close();
  // One more than upstream may hold is to copy into, and a lossless subscriber is only sure to have
  // room for one less than this.
  PublishOptions options{.hold = hold_ + 2,
                         .wait = Wait::sleep,
                         .heap = endpoint_.heap,
                         .devices = endpoint_.devices,
                         .needs = needs};
  auto publication = std::make_shared<Publication>();
  TH_ASSIGN(publication->publisher, endpoint_.client->publish(endpoint_.stream, layout, options));
  publication->client = endpoint_.client;
  publication->layout = layout;
  publication->needs = needs;
  publication->padded = needs.width_alignment != 0;
  return current_ = publication;
}

Result<> Outlet::publish_padded(const GstVideoInfo& info, const GstVideoAlignment& alignment) {
  if (alignment.padding_left != 0 || alignment.padding_top != 0) {
    return fail(Code::unsupported, "a frame cannot have padding to its left or above it");
  }
  Needs needs = endpoint_.needs;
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

Result<Outlet::Shared> Outlet::publication_for(const std::optional<GstVideoInfo>& image,
                                               std::uint64_t bytes) {
  const std::lock_guard guard(mutex_);
  if (image) {
    const Image wanted = without_planes(image_of(*image));
    if (current_ && current_->layout == Layout(wanted)) return current_;
    return publish(wanted, endpoint_.needs);
  }
  const Blob* blob = current_ ? std::get_if<Blob>(&current_->layout) : nullptr;
  if (blob != nullptr && blob->size >= bytes) return current_;
  return publish(Blob{std::max(std::bit_ceil(bytes), least_blob_size)}, endpoint_.needs);
}

Result<> Outlet::await_subscribers(Publication& publication) {
  if (const guint count = awaited_) {
    TH_TRY(publication.publisher.wait_for_subscribers(count, nap));
    awaited_ = 0;
  }
  return {};
}

Result<Owned<GstBuffer>> Outlet::lend(const GstVideoInfo& info) {
  TH_ASSIGN(const Shared publication, publication_for(info, 0));
  // Their needs may change the strides.
  TH_TRY(await_subscribers(*publication));
  if (const std::lock_guard guard(publication->mutex); publication->lent.size() >= hold_) {
    return nullptr;
  }
  TH_ASSIGN(OutgoingFrame frame, publication->acquire());
  TH_ASSIGN(WriteView view, frame.write());
  const std::string id = frame.id();
  Owned<GstBuffer> buffer =
      wrap(frame, frame.size(), std::make_shared<Lent>(publication, id, std::move(view)));
  if (!buffer) return nullptr;
  add_video_meta(buffer.get(), std::get<Image>(frame.layout()));
  const std::lock_guard guard(publication->mutex);
  publication->lent[id] = std::move(frame);
  return buffer;
}

Result<bool> Outlet::send(GstBuffer* buffer, const Format& format,
                          std::optional<std::int64_t> timestamp) {
  const std::uint64_t bytes =
      gst_buffer_get_size(buffer) +
      (format.caps_text.size() > max_inline_caps ? format.caps_text.size() + 1 : 0);
  TH_ASSIGN(const Shared publication, publication_for(format.image, bytes));
  TH_TRY(await_subscribers(*publication));
  const std::string envelope = seal_envelope(buffer, format.caps_text);
  SendOptions options{.timestamp = timestamp, .metadata = as_bytes(std::span(envelope))};

  if (auto* lent = dynamic_cast<Lent*>(backing_of(buffer)); lent != nullptr && format.image) {
    if (OutgoingFrame frame = lent->take(publication, image_in(buffer, *format.image))) {
      // Another branch of a tee may be about to draw on it.
      make_read_only(buffer);
      if (frame.send(options)) return false;
      // A frame that cannot be sent is still good to copy, but must not be acquired for the copy.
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

Result<> Outlet::finish(const Format& format) {
  // Subscribers hear of the end of a stream that had no frames, too.
  TH_ASSIGN(const Shared publication, publication_for(format.image, 0));
  const std::lock_guard guard(mutex_);
  publication->publisher.finish();
  current_.reset();
  return {};
}

void Outlet::close() {
  const std::lock_guard guard(mutex_);
  closed_ = true;
  if (const Shared old = std::exchange(current_, nullptr)) old->publisher.close();
}

}  // namespace tensorheap::gst
