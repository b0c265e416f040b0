#include "frame_receiver.hpp"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "error/fail.hpp"
#include "memory.hpp"
#include "memory/capabilities.hpp"
#include "os/deadline.hpp"

namespace tensorheap::gst {
namespace {

class ReceivedFrame final : public Backing {
 public:
  ReceivedFrame(std::shared_ptr<Client> client, std::shared_ptr<std::atomic<guint>> lent,
                Frame frame)
      : client_(std::move(client)), lent_(std::move(lent)), frame_(std::move(frame)) {
    ++*lent_;
  }
  ~ReceivedFrame() override {
    view_ = {};
    frame_.release();
    --*lent_;
  }

  [[nodiscard]] const Frame& frame() const { return frame_; }

  // Mapped on first use, so that a consumer that takes only the fd pays for no cache sync.
  std::byte* map(std::uint64_t offset) override {
    std::call_once(opened_, [this] {
      if (auto view = frame_.read()) view_ = std::move(*view);
    });
    return address_in(view_, offset);
  }

 private:
  std::shared_ptr<Client> client_;
  std::shared_ptr<std::atomic<guint>> lent_;
  Frame frame_;
  std::once_flag opened_;
  ReadView view_;
};

Result<std::string> caps_text_of(const Frame& frame) {
  const auto metadata = decode_metadata(frame.metadata());
  if (!metadata) return "";
  if (!metadata->caps.empty()) return std::string(metadata->caps);
  TH_ASSIGN(const ReadView view, frame.read());
  const auto rest = view.as<char>().subspan(std::min<std::size_t>(frame.used(), view.size()));
  return std::string(rest.data(), strnlen(rest.data(), std::min(rest.size(), max_caps_size + 1)));
}

}  // namespace

Result<std::unique_ptr<FrameReceiver>> FrameReceiver::open(GstElement* element) {
  auto receiver = std::make_unique<FrameReceiver>();
  receiver->element_ = element;
  receiver->hold_ = property<guint>(element, "hold");
  receiver->keep_timestamps_ = property<gboolean>(element, "keep-timestamps");
  receiver->default_caps_.reset(property<GstCaps*>(element, "caps"));
  if (receiver->default_caps_ && !gst_caps_is_fixed(receiver->default_caps_.get())) {
    return fail(Code::invalid_argument, "the property `caps` must give each field one value");
  }
  TH_ASSIGN(Connection connection, open_connection(element));
  receiver->client_ = connection.client;
  // One more than downstream may hold, so that frames can still be copied when it holds them all.
  const SubscribeOptions options{.policy = static_cast<Policy>(property<gint>(element, "policy")),
                                 .depth = property<guint>(element, "depth"),
                                 .hold = receiver->hold_ + 1,
                                 .wait = Wait::sleep,
                                 .heap = connection.heap,
                                 .devices = connection.devices,
                                 .needs = connection.needs};
  TH_ASSIGN(receiver->subscriber_, receiver->client_->subscribe(connection.stream, options));
  return receiver;
}

Result<Owned<GstCaps>> FrameReceiver::make_caps(const Frame& frame, const std::string& text) const {
  if (!fields_of(frame.layout()).empty()) {
    return fail(Code::unsupported, "stream ", quote(subscriber_.name()), " carries the record ",
                to_string(frame.bounds()),
                ", which caps cannot describe. Publish the field as a stream of its own");
  }
  Owned<GstCaps> caps;
  if (!text.empty()) {
    TH_ASSIGN(caps, parse_caps(text));
  } else {
    caps.reset(default_caps_ ? gst_caps_copy(default_caps_.get())
                             : gst_caps_new_empty_simple("application/octet-stream"));
  }
  // A caps feature such as memory:GLMemory would misdescribe our memory to downstream.
  gst_caps_set_features(caps.get(), 0, nullptr);
  if (const auto* image = std::get_if<Image>(&frame.layout())) {
    TH_TRY(describe_image(*image, gst_caps_get_structure(caps.get(), 0)));
  }
  return caps;
}

Result<bool> FrameReceiver::update_caps(const Frame& frame) {
  TH_ASSIGN(std::string text, caps_text_of(frame));
  const Capabilities& can = capabilities_of(frame.traits().kind);
  if (caps_ && text == caps_text_ && frame.layout() == layout_ && can.dma_buf == is_dma_buf_) {
    return false;
  }
  // This says what is wrong with memory that the CPU cannot reach.
  if (!can.mappable) TH_TRY(frame.read());

  TH_ASSIGN(Owned<GstCaps> caps, make_caps(frame, text));
  video_.reset();
  if (gst_structure_has_name(gst_caps_get_structure(caps.get(), 0), "video/x-raw") &&
      !gst_video_info_from_caps(&video_.emplace(), caps.get())) {
    return fail(Code::invalid_argument, quote(Owned<gchar>(gst_caps_to_string(caps.get())).get()),
                " do not describe raw video");
  }
  if (const auto* image = std::get_if<Image>(&frame.layout())) {
    caps = offers_for(*image, caps.get(), can.dma_buf);
    if (gst_caps_is_empty(caps.get())) {
      return fail(Code::unsupported, "stream ", quote(subscriber_.name()),
                  " has a modifier, and GStreamer takes tiled images only as dma-bufs");
    }
  }
  is_dma_buf_ = can.dma_buf;
  const bool changed = !caps_ || !gst_caps_is_equal(caps_.get(), caps.get());
  caps_ = std::move(caps);
  caps_text_ = std::move(text);
  layout_ = frame.layout();
  return changed;
}

Owned<GstCaps> FrameReceiver::choose_caps(GstCaps* downstream) {
  if (!caps_) return nullptr;
  const Owned<GstCaps> common(
      gst_caps_intersect_full(downstream, caps_.get(), GST_CAPS_INTERSECT_FIRST));
  const Owned<GstCaps> best(gst_caps_get_size(common.get()) > 0 ? gst_caps_copy_nth(common.get(), 0)
                                                                : gst_caps_new_empty());
  for (guint index = 0; index < gst_caps_get_size(caps_.get()); ++index) {
    Owned<GstCaps> offer(gst_caps_copy_nth(caps_.get(), index));
    if (!gst_caps_can_intersect(offer.get(), best.get())) continue;
    only_dma_bufs_ = has_dma_buf_feature(offer.get());
    dma_drm_ = gst_structure_has_field(gst_caps_get_structure(offer.get(), 0), "drm-format");
    return offer;
  }
  return Owned<GstCaps>(gst_caps_new_empty());
}

Result<> FrameReceiver::check_size(const Frame& frame) const {
  if (!video_ || frame.used() >= video_->size) return {};
  return fail(Code::layout_mismatch, "a frame of stream ", quote(subscriber_.name()), " has ",
              frame.used(), " bytes, and its caps call for ", video_->size);
}

Result<Owned<GstBuffer>> FrameReceiver::to_buffer(Frame frame, bool takes_video_meta) {
  const auto* image = std::get_if<Image>(&layout_);
  if (image == nullptr) TH_TRY(check_size(frame));
  // A copy would be no dma-buf, and DMA_DRM has its planes nowhere but in the meta.
  takes_video_meta = takes_video_meta || only_dma_bufs_;
  const bool in_place =
      only_dma_bufs_ ||
      (*lent_ < hold_ &&
       (image == nullptr || takes_video_meta ||
        (image->planes == image_of(*video_).planes && frame.size() >= video_->size)));
  // An element that knows nothing of GstVideoMeta goes by the size.
  std::size_t size = frame.used();
  if (image != nullptr) size = in_place && !takes_video_meta ? video_->size : frame.size();

  auto backing = std::make_shared<ReceivedFrame>(client_, lent_, std::move(frame));
  const Frame& held = backing->frame();
  Owned<GstBuffer> buffer = wrap(held, size, backing);
  if (!buffer) return fail(Code::system, "cannot map a frame of ", quote(subscriber_.name()));
  make_read_only(buffer.get());
  if (image != nullptr) add_video_meta(buffer.get(), *image, dma_drm_);
  if (in_place) {
    set_times_and_flags(buffer.get(), held);
    return buffer;
  }

  count(element_, "copied", 1);
  Owned<GstBuffer> copy(image != nullptr ? gst_buffer_new_allocate(nullptr, video_->size, nullptr)
                                         : gst_buffer_copy_deep(buffer.get()));
  if (!copy) return fail(Code::system, "cannot copy a frame of ", quote(subscriber_.name()));
  if (image != nullptr) {
    // Zeroed, or the padding between rows would leak this process's old heap contents into files.
    gst_buffer_memset(copy.get(), 0, 0, video_->size);
    TH_TRY(copy_pixels(*video_, buffer.get(), copy.get()));
  }
  set_times_and_flags(copy.get(), held);
  return copy;
}

std::int64_t FrameReceiver::running_time_of(const Frame& frame) const {
  const GstClockTime now = gst_element_get_current_running_time(element_);
  if (!GST_CLOCK_TIME_IS_VALID(now)) return last_time_;
  const std::int64_t clock = monotonic_ns();
  const std::int64_t age = clock - std::clamp<std::int64_t>(frame.timestamp(), 0, clock);
  return std::max(static_cast<std::int64_t>(now) - age, last_time_);
}

void FrameReceiver::set_times_and_flags(GstBuffer* buffer, const Frame& frame) {
  MetadataHeader given = decode_metadata(frame.metadata()).value_or(Metadata{}).header;
  // Sequence numbers start again with each publisher.
  const bool new_publisher = !last_sequence_ || frame.sequence() <= *last_sequence_;
  if (new_publisher || (given.flags & GST_BUFFER_FLAG_DISCONT) != 0) time_offset_.reset();
  if (new_publisher || frame.sequence() != *last_sequence_ + 1) {
    given.flags |= GST_BUFFER_FLAG_DISCONT;
  }
  last_sequence_ = frame.sequence();

  // GST_CLOCK_TIME_NONE is the largest value, so the minimum is the earliest valid time. The offset
  // is unsigned, and a negative one works by wrapping around.
  const GstClockTime earliest = std::min(given.pts, given.dts);
  if (!GST_CLOCK_TIME_IS_VALID(earliest)) {
    if (!keep_timestamps_ || !decode_metadata(frame.metadata())) {
      given.pts = last_time_ = running_time_of(frame);
    }
  } else if (!keep_timestamps_) {
    if (!time_offset_) time_offset_ = running_time_of(frame) - earliest;
    for (GstClockTime* time : {&given.pts, &given.dts}) {
      if (!GST_CLOCK_TIME_IS_VALID(*time)) continue;
      *time = std::max<std::int64_t>(static_cast<std::int64_t>(*time + *time_offset_), 0);
      last_time_ = std::max(last_time_, static_cast<std::int64_t>(*time));
    }
  }
  buffer->pts = given.pts;
  buffer->dts = given.dts;
  buffer->duration = given.duration;
  buffer->offset = frame.sequence();
  GST_BUFFER_FLAG_SET(buffer, given.flags);
}

}  // namespace tensorheap::gst
