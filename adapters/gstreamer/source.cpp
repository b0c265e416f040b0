// tensorheapsrc
#include <gst/base/gstpushsrc.h>

#include <array>

#include "error/fail.hpp"
#include "frame_receiver.hpp"

namespace tensorheap::gst {

struct SourceState {
  std::unique_ptr<FrameReceiver> receiver;
  std::atomic<bool> unlocked = false;
  bool takes_video_meta = false;
  /// Received, but not yet passed on because its fence has not signalled.
  Frame pending;
  /// It came while the source was waiting for it, so its age is not that of a queue.
  bool awaited = false;
  std::uint64_t dropped = 0;
  /// What downstream was last told.
  std::uint32_t orientation = 0;
  /// How long after its timestamp a buffer leaves the source, at most.
  std::atomic<GstClockTime> latency = 0;
};

struct TensorheapSrc {
  GstPushSrc parent;
  SourceState* state;
};
struct TensorheapSrcClass {
  GstPushSrcClass parent;
};

G_DEFINE_TYPE(TensorheapSrc, source, GST_TYPE_PUSH_SRC)

namespace {

SourceState& source_state(void* element) { return *static_cast<TensorheapSrc*>(element)->state; }

GType policy_type() {
  static const auto values = std::to_array<GEnumValue>({
      {static_cast<gint>(Policy::latest), "A full queue drops its oldest frame", "latest"},
      {static_cast<gint>(Policy::lossless), "A full queue makes the publisher wait", "lossless"},
      {},
  });
  static const GType type = g_enum_register_static("TensorheapPolicy", values.data());
  return type;
}

gboolean start_source(GstBaseSrc* element) {
  auto receiver = FrameReceiver::open(GST_ELEMENT(element));
  if (!receiver) {
    post_error(GST_ELEMENT(element), receiver.error());
    return false;
  }
  source_state(element).receiver = std::move(*receiver);
  source_state(element).dropped = 0;
  source_state(element).orientation = 0;
  source_state(element).latency = 0;
  return true;
}

gboolean stop_source(GstBaseSrc* element) {
  GST_INFO_OBJECT(element, "copied %" G_GUINT64_FORMAT " frames",
                  property<guint64>(GST_ELEMENT(element), "copied"));
  source_state(element).pending.release();
  source_state(element).receiver.reset();
  return true;
}

/// The caps are those of the frames, so there is nothing to agree on before the first.
gboolean negotiate(GstBaseSrc* element) {
  FrameReceiver& receiver = *source_state(element).receiver;
  if (receiver.offers() == nullptr) return true;
  const Owned<GstCaps> downstream(gst_pad_peer_query_caps(GST_BASE_SRC_PAD(element), nullptr));
  Owned<GstCaps> caps = receiver.choose_caps(downstream.get());
  // Offering the first all the same has GStreamer say which element refuses it.
  if (gst_caps_is_empty(caps.get())) caps.reset(gst_caps_copy_nth(receiver.offers(), 0));
  return gst_base_src_set_caps(element, caps.get());
}

gboolean decide_allocation(GstBaseSrc* element, GstQuery* query) {
  source_state(element).takes_video_meta =
      gst_query_find_allocation_meta(query, GST_VIDEO_META_API_TYPE, nullptr);
  // The base class would fill a pool that is never used.
  while (gst_query_get_n_allocation_pools(query) > 0) {
    gst_query_remove_nth_allocation_pool(query, 0);
  }
  return true;
}

gboolean answer_query(GstBaseSrc* element, GstQuery* query) {
  if (query->type != GST_QUERY_LATENCY) {
    return GST_BASE_SRC_CLASS(source_parent_class)->query(element, query);
  }
  gst_query_set_latency(query, true, source_state(element).latency, GST_CLOCK_TIME_NONE);
  return true;
}

/// Makes `state.pending` a frame that is ready to read. After Code::timeout, call it again.
Result<> wait_for_frame(SourceState& state) {
  if (!state.pending) {
    Subscriber& subscriber = state.receiver->subscriber();
    if (subscriber.at_hold_limit()) {
      // Only dma-bufs, which cannot be copied, ever use the last place.
      g_usleep(G_TIME_SPAN_MILLISECOND);
      return fail(Code::timeout, "downstream holds every frame");
    }
    auto frame = subscriber.try_receive();
    state.awaited = frame && !*frame;
    if (state.awaited) frame = subscriber.receive(poll_interval);
    if (!frame) return tl::unexpected(frame.error());
    if (std::holds_alternative<Image>(frame->layout()) && frame->size() == 0) {
      return fail(Code::timeout, "video caps cannot describe an image without pixels");
    }
    state.pending = std::move(*frame);
  }
  if (state.pending.fence() < 0) return {};
  return state.pending.read(poll_interval).map([](const ReadView&) {});
}

/// Buffers are dated when their frames were captured, so a sink must wait that much longer. Only
/// frames show how long that is. Time in the queue is left out, or a slow pipeline would feed on
/// it.
void note_latency(GstElement* element, const GstBuffer* buffer) {
  // A frame that is older than this is stale, and says nothing of the next.
  constexpr GstClockTime most = 2 * GST_SECOND;
  SourceState& state = source_state(element);
  const GstClockTime now = gst_element_get_current_running_time(element);
  const GstClockTime due = GST_BUFFER_DTS_OR_PTS(buffer);
  if (!state.awaited || !GST_CLOCK_TIME_IS_VALID(now) || due >= now || now - due > most ||
      now - due <= state.latency) {
    return;
  }
  // With room for jitter, so that the pipeline is not reconfigured for every frame.
  state.latency = (now - due) + (now - due) / 8 + GST_MSECOND;
  GST_INFO_OBJECT(element, "latency %" G_GUINT64_FORMAT " ms", state.latency / GST_MSECOND);
  gst_element_post_message(element, gst_message_new_latency(GST_OBJECT(element)));
}

/// The base class sends the tag ahead of the next buffer.
void pass_on_orientation(GstElement* element, const Frame& frame) {
  const std::uint32_t now = decode_metadata(frame.metadata()).value_or(Metadata{}).orientation;
  if (std::exchange(source_state(element).orientation, now) == now) return;
  // A tag cannot be taken back, so its lack is told as no rotation.
  const std::string value(orientations.at(std::max(now, 1U)));
  GstTagList* tags = gst_tag_list_new(GST_TAG_IMAGE_ORIENTATION, value.c_str(), nullptr);
  gst_element_send_event(element, gst_event_new_tag(tags));
}

GstFlowReturn create(GstPushSrc* source, GstBuffer** out) {
  SourceState& state = source_state(source);
  GstElement* element = GST_ELEMENT(source);
  for (Result<> ready; !(ready = wait_for_frame(state));) {
    if (ready.error().code == Code::end_of_stream) {
      if (!property<gboolean>(element, "ignore-eos")) return GST_FLOW_EOS;
      // Until the next publisher comes, a receive says the same at once.
      g_usleep(5 * G_TIME_SPAN_MILLISECOND);
    } else if (ready.error().code != Code::timeout) {
      return post_error(element, ready.error());
    }
    if (state.unlocked) return GST_FLOW_FLUSHING;
  }
  const std::uint64_t dropped = state.receiver->subscriber().dropped();
  count(element, "dropped", dropped - std::exchange(state.dropped, dropped));

  const auto changed = state.receiver->update_caps(state.pending);
  if (!changed) return post_error(element, changed.error());
  if (*changed && !gst_base_src_negotiate(GST_BASE_SRC(source))) {
    return GST_PAD_IS_FLUSHING(GST_BASE_SRC_PAD(source)) ? GST_FLOW_FLUSHING
                                                         : GST_FLOW_NOT_NEGOTIATED;
  }
  pass_on_orientation(element, state.pending);
  auto buffer = state.receiver->to_buffer(std::move(state.pending), state.takes_video_meta);
  if (!buffer) return post_error(element, buffer.error());
  note_latency(element, buffer->get());
  *out = buffer->release();
  return GST_FLOW_OK;
}

}  // namespace

static void source_class_init(TensorheapSrcClass* source_class) {
  GObjectClass* object_class = G_OBJECT_CLASS(source_class);
  object_class->finalize = [](GObject* object) {
    delete &source_state(object);
    G_OBJECT_CLASS(source_parent_class)->finalize(object);
  };
  install_properties(
      object_class,
      {g_param_spec_enum("policy", "Policy", "What a full queue does", policy_type(), 0, setting),
       g_param_spec_uint("depth", "Depth", "How many frames may wait", 1, 1024, 4, setting),
       g_param_spec_uint("hold", "Hold",
                         "How many frames downstream may hold before it gets copies", 0, 255, 4,
                         setting),
       g_param_spec_boxed("caps", "Caps", "For frames that are not from tensorheapsink",
                          GST_TYPE_CAPS, setting),
       g_param_spec_boolean("keep-timestamps", "Keep timestamps",
                            "Keep the sender's times, and do not shift them to our running time",
                            false, setting),
       g_param_spec_boolean("ignore-eos", "Ignore EOS",
                            "Outlast the end of the stream, and wait for its next publisher", false,
                            setting),
       counter("dropped", "Dropped", "How many frames a full queue has dropped")});

  GstElementClass* element_class = GST_ELEMENT_CLASS(source_class);
  gst_element_class_set_static_metadata(element_class, "tensorheap source", "Source",
                                        "Subscribes to a tensorheap stream", "tensorheap");
  add_pad_template(element_class, "src", GST_PAD_SRC);

  GstBaseSrcClass* base_class = GST_BASE_SRC_CLASS(source_class);
  base_class->start = start_source;
  base_class->stop = stop_source;
  base_class->negotiate = negotiate;
  base_class->decide_allocation = decide_allocation;
  base_class->query = answer_query;
  base_class->unlock = [](GstBaseSrc* element) -> gboolean {
    source_state(element).unlocked = true;
    return true;
  };
  base_class->unlock_stop = [](GstBaseSrc* element) -> gboolean {
    source_state(element).unlocked = false;
    return true;
  };
  source_class->parent.create = create;
}

static void source_init(TensorheapSrc* source) {
  source->state = new SourceState;
  gst_base_src_set_live(GST_BASE_SRC(source), true);
  gst_base_src_set_format(GST_BASE_SRC(source), GST_FORMAT_TIME);
}

}  // namespace tensorheap::gst
