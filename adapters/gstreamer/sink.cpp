// tensorheapsink
#include <gst/base/gstbasesink.h>

#include <algorithm>

#include "frame_sender.hpp"
#include "metadata.hpp"
#include "os/deadline.hpp"
#include "text/text.hpp"

namespace tensorheap::gst {

struct SinkState {
  std::shared_ptr<FrameSender> sender;
  Format format;
  std::atomic<bool> unlocked = false;
  /// The number of the camera's next frame.
  std::optional<guint64> next_offset;
};

struct TensorheapSink {
  GstBaseSink parent;
  SinkState* state;
};
struct TensorheapSinkClass {
  GstBaseSinkClass parent;
};

G_DEFINE_TYPE(TensorheapSink, sink, GST_TYPE_BASE_SINK)

namespace {

SinkState& sink_state(void* element) { return *static_cast<TensorheapSink*>(element)->state; }

gboolean start_sink(GstBaseSink* sink) {
  auto sender = FrameSender::open(GST_ELEMENT(sink));
  if (!sender) {
    post_error(GST_ELEMENT(sink), sender.error());
    return false;
  }
  sink_state(sink).sender = std::move(*sender);
  sink_state(sink).format = {.caps_text = "application/octet-stream"};
  return true;
}

gboolean stop_sink(GstBaseSink* sink) {
  GST_INFO_OBJECT(sink, "copied %" G_GUINT64_FORMAT " frames",
                  property<guint64>(GST_ELEMENT(sink), "copied"));
  std::exchange(sink_state(sink).sender, nullptr)->close();
  return true;
}

gboolean set_caps(GstBaseSink* sink, GstCaps* caps) {
  Format format{.image = image_info(caps), .orientation = sink_state(sink).format.orientation};
  if (format.image) {
    format.modifier = modifier_of(caps);
    std::vector<std::string> dropped;
    format.caps_text = image_caps_text(caps, dropped);
    if (!dropped.empty()) {
      post_warning(
          GST_ELEMENT(sink),
          "these fields of the caps do not fit in a frame's metadata: " + printable(join(dropped)));
    }
  } else if (!gst_caps_is_empty(caps) && !gst_caps_is_any(caps) &&
             gst_structure_has_field(gst_caps_get_structure(caps, 0), "drm-format")) {
    const Owned<gchar> text(gst_caps_to_string(caps));
    post_error(GST_ELEMENT(sink),
               {Code::unknown_format, "tensorheap has no pixel format for " + quote(text.get())});
    return false;
  } else {
    format.caps_text = Owned<gchar>(gst_caps_to_string(caps)).get();
    // Better to fail here than in every subscriber.
    if (const auto parsed = parse_caps(format.caps_text); !parsed) {
      post_error(GST_ELEMENT(sink), parsed.error());
      return false;
    }
  }
  sink_state(sink).format = std::move(format);
  return true;
}

gboolean propose_allocation(GstBaseSink* sink, GstQuery* query) {
  GstCaps* caps = nullptr;
  gst_query_parse_allocation(query, &caps, nullptr);
  const auto info = image_info(caps);
  // Other raw video is sent as it is, so it must come with the default strides.
  if (!info) return true;
  gst_query_add_allocation_meta(query, GST_VIDEO_META_API_TYPE, nullptr);
  const auto hold = property<guint>(GST_ELEMENT(sink), "hold");
  if (hold == 0) return true;

  // A camera or a decoder that keeps to its own dma-bufs then makes that many more.
  const auto size = static_cast<guint>(info->size);
  if (has_dma_buf_feature(caps)) {
    gst_query_add_allocation_pool(query, nullptr, size, hold, 0);
    return true;
  }
  GstBufferPool* pool = new_buffer_pool(GST_ELEMENT(sink), sink_state(sink).sender);
  GstStructure* config = gst_buffer_pool_get_config(pool);
  gst_buffer_pool_config_set_params(config, caps, size, 0, 0);
  if (gst_buffer_pool_set_config(pool, config)) {
    gst_query_add_allocation_pool(query, pool, size, hold, 0);
  }
  gst_object_unref(pool);
  return true;
}

/// When `buffer` was captured, or was due, on CLOCK_MONOTONIC. Unset if that means nothing.
std::optional<std::int64_t> timestamp_of(GstBaseSink* sink, const GstBuffer* buffer) {
  if (sink->segment.format != GST_FORMAT_TIME) return std::nullopt;
  // Without either, times are only positions in a file.
  if (!gst_base_sink_get_sync(sink) && gst_base_sink_get_latency(sink) == 0) return std::nullopt;
  const GstClockTime due =
      gst_segment_to_running_time(&sink->segment, GST_FORMAT_TIME, buffer->pts);
  const GstClockTime now = gst_element_get_current_running_time(GST_ELEMENT(sink));
  if (!GST_CLOCK_TIME_IS_VALID(now) || due > now) return std::nullopt;
  return monotonic_ns() - static_cast<std::int64_t>(now - due);
}

/// A camera numbers its buffers by their offsets, and so shows what its driver has passed over.
guint64 skipped_before(SinkState& state, const GstBuffer* buffer) {
  const auto expected = std::exchange(state.next_offset, std::nullopt);
  if (!GST_BUFFER_OFFSET_IS_VALID(buffer) || buffer->offset_end != buffer->offset + 1) return 0;
  state.next_offset = buffer->offset_end;
  return expected && buffer->offset > *expected ? buffer->offset - *expected : 0;
}

gboolean take_event(GstBaseSink* sink, GstEvent* event) {
  SinkState& state = sink_state(sink);
  if (event->type == GST_EVENT_STREAM_START) state.format.orientation = 0;
  if (event->type == GST_EVENT_SEGMENT) state.next_offset.reset();
  if (event->type == GST_EVENT_TAG) {
    GstTagList* tags = nullptr;
    gst_event_parse_tag(event, &tags);
    const gchar* text = nullptr;
    if (gst_tag_list_peek_string_index(tags, GST_TAG_IMAGE_ORIENTATION, 0, &text)) {
      const auto found = std::ranges::find(orientations, text) - orientations.begin();
      state.format.orientation = static_cast<std::uint32_t>(found % std::ssize(orientations));
    }
  }
  return GST_BASE_SINK_CLASS(sink_parent_class)->event(sink, event);
}

GstFlowReturn render(GstBaseSink* sink, GstBuffer* buffer) {
  SinkState& state = sink_state(sink);
  while (true) {
    const auto sent = state.sender->send(buffer, state.format, timestamp_of(sink, buffer));
    if (sent) {
      if (*sent == Sent::copied) count(GST_ELEMENT(sink), "copied", 1);
      if (*sent == Sent::dropped) count(GST_ELEMENT(sink), "dropped", 1);
      const guint64 skipped = skipped_before(state, buffer) + (*sent == Sent::dropped ? 1 : 0);
      if (skipped != 0) state.sender->count_skipped(skipped);
      return GST_FLOW_OK;
    }
    if (sent.error().code != Code::timeout) return post_error(GST_ELEMENT(sink), sent.error());
    if (state.unlocked) {
      if (const GstFlowReturn flow = gst_base_sink_wait_preroll(sink); flow != GST_FLOW_OK) {
        return flow;
      }
    }
  }
}

gboolean answer_sink_query(GstBaseSink* sink, GstQuery* query) {
  if (query->type == GST_QUERY_DRAIN && sink_state(sink).sender) sink_state(sink).sender->drain();
  return GST_BASE_SINK_CLASS(sink_parent_class)->query(sink, query);
}

GstFlowReturn wait_event(GstBaseSink* sink, GstEvent* event) {
  const GstFlowReturn flow = GST_BASE_SINK_CLASS(sink_parent_class)->wait_event(sink, event);
  if (flow != GST_FLOW_OK || event->type != GST_EVENT_EOS) return flow;
  const Result<> finished = sink_state(sink).sender->finish(sink_state(sink).format);
  return finished ? GST_FLOW_OK : post_error(GST_ELEMENT(sink), finished.error());
}

}  // namespace

static void sink_class_init(TensorheapSinkClass* sink_class) {
  GObjectClass* object_class = G_OBJECT_CLASS(sink_class);
  object_class->finalize = [](GObject* object) {
    delete &sink_state(object);
    G_OBJECT_CLASS(sink_parent_class)->finalize(object);
  };
  install_properties(
      object_class,
      {g_param_spec_uint("hold", "Hold",
                         "How many frames upstream may borrow, or lend; further ones are copied", 0,
                         254, 8, setting),
       g_param_spec_uint("wait-for-subscribers", "Wait for subscribers",
                         "Hold the first frame back until there are this many", 0, 1024, 0,
                         setting),
       counter("dropped", "Dropped", "How many tiled frames could be neither lent nor copied")});

  GstElementClass* element_class = GST_ELEMENT_CLASS(sink_class);
  gst_element_class_set_static_metadata(element_class, "tensorheap sink", "Sink",
                                        "Publishes a tensorheap stream", "tensorheap");
  add_pad_template(element_class, "sink", GST_PAD_SINK);

  GstBaseSinkClass& base = sink_class->parent;
  base.start = start_sink;
  base.stop = stop_sink;
  base.set_caps = set_caps;
  base.propose_allocation = propose_allocation;
  base.event = take_event;
  base.render = render;
  base.query = answer_sink_query;
  base.wait_event = wait_event;
  base.unlock = [](GstBaseSink* sink) -> gboolean {
    sink_state(sink).unlocked = true;
    return true;
  };
  base.unlock_stop = [](GstBaseSink* sink) -> gboolean {
    sink_state(sink).unlocked = false;
    return true;
  };
}

static void sink_init(TensorheapSink* sink) {
  sink->state = new SinkState;
  // The last sample would keep one more frame out of the stream's pool.
  gst_base_sink_set_last_sample_enabled(&sink->parent, false);
}

}  // namespace tensorheap::gst
