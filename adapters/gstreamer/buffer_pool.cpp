// The pool that tensorheapsink proposes. The stream recycles the memory, so this keeps no buffers.
#include <algorithm>

#include "frame_sender.hpp"

namespace tensorheap::gst {

struct PoolState {
  explicit PoolState(GstElement* element) : sink(GST_ELEMENT(gst_object_ref(element))) {}
  PoolState(const PoolState&) = delete;
  PoolState& operator=(const PoolState&) = delete;
  ~PoolState() { gst_object_unref(sink); }

  GstElement* sink;
  std::shared_ptr<FrameSender> sender;
  /// Of plain buffers, with the padding that upstream asked for.
  GstVideoInfo info{};
  GstAllocationParams params{};
  std::optional<GstVideoAlignment> padding;
  /// Whether a frame may have other planes than `info`.
  bool any_planes = false;
  bool lends = true;
};

struct TensorheapBufferPool {
  GstBufferPool parent;
  PoolState* state;
};
struct TensorheapBufferPoolClass {
  GstBufferPoolClass parent;
};

G_DEFINE_TYPE(TensorheapBufferPool, buffer_pool, GST_TYPE_BUFFER_POOL)

namespace {

PoolState& pool_state(void* pool) { return *static_cast<TensorheapBufferPool*>(pool)->state; }

gboolean set_config(GstBufferPool* pool, GstStructure* config) {
  PoolState& state = pool_state(pool);
  GstCaps* caps = nullptr;
  guint min_buffers = 0;
  guint max_buffers = 0;
  if (!gst_buffer_pool_config_get_params(config, &caps, nullptr, &min_buffers, &max_buffers)) {
    return false;
  }
  const auto info = image_info(caps);
  if (!info) return false;
  state.info = *info;
  gst_buffer_pool_config_get_allocator(config, nullptr, &state.params);

  state.any_planes = gst_buffer_pool_config_has_option(config, GST_BUFFER_POOL_OPTION_VIDEO_META);
  state.padding.reset();
  if (GstVideoAlignment padding;
      state.any_planes &&
      gst_buffer_pool_config_has_option(config, GST_BUFFER_POOL_OPTION_VIDEO_ALIGNMENT) &&
      gst_buffer_pool_config_get_video_alignment(config, &padding)) {
    state.padding = padding;
    if (!gst_video_info_align(&state.info, &padding)) return false;
  }
  gst_buffer_pool_config_set_params(config, caps, static_cast<guint>(state.info.size), min_buffers,
                                    max_buffers);
  return GST_BUFFER_POOL_CLASS(buffer_pool_parent_class)->set_config(pool, config);
}

gboolean start_pool(GstBufferPool* pool) {
  PoolState& state = pool_state(pool);
  const Result<> published =
      state.padding ? state.sender->publish_padded(state.info, *state.padding) : Result<>();
  state.lends = published.has_value();
  if (!published) {
    GST_INFO_OBJECT(state.sink, "copying, since the stream cannot have upstream's padding: %s",
                    published.error().message.c_str());
  }
  return true;
}

bool suits_upstream(const PoolState& state, GstBuffer* buffer) {
  if (state.any_planes) return true;
  if (image_in(buffer, state.info) != image_of(state.info)) return false;
  if (gst_buffer_get_size(buffer) < state.info.size) return false;
  gst_buffer_set_size(buffer, static_cast<gssize>(state.info.size));
  return true;
}

/// A decoder that asks for padding cannot take a change of strides, which a new subscriber's needs
/// may bring. So its first buffer sets the planes of all that follow.
void fix_planes(PoolState& state, GstBuffer* buffer) {
  if (!state.padding || !std::exchange(state.any_planes, false)) return;
  const GstVideoMeta* meta = gst_buffer_get_video_meta(buffer);
  std::ranges::copy(meta->offset, state.info.offset);
  std::ranges::copy(meta->stride, state.info.stride);
  state.info.size = gst_buffer_get_size(buffer);
}

/// Upstream's thread waits here, and GStreamer does not wake it for a pause or a seek. So it checks
/// for those itself.
bool should_wait(GstBufferPool* pool, const GstBufferPoolAcquireParams* params) {
  GstElement* sink = pool_state(pool).sink;
  GST_OBJECT_LOCK(sink);
  const bool playing = sink->target_state == GST_STATE_PLAYING &&
                       !GST_PAD_IS_FLUSHING(static_cast<GstPad*>(sink->sinkpads->data));
  GST_OBJECT_UNLOCK(sink);
  return playing && !GST_BUFFER_POOL_IS_FLUSHING(pool) &&
         (params == nullptr || (params->flags & GST_BUFFER_POOL_ACQUIRE_FLAG_DONTWAIT) == 0);
}

GstFlowReturn acquire_buffer(GstBufferPool* pool, GstBuffer** out,
                             GstBufferPoolAcquireParams* params) {
  PoolState& state = pool_state(pool);
  if (GST_BUFFER_POOL_IS_FLUSHING(pool)) return GST_FLOW_FLUSHING;
  // Errors are left for the sink, which meets them again when it sends the copy.
  while (state.lends) {
    auto lent = state.sender->lend(state.info);
    if (lent && *lent && suits_upstream(state, lent->get())) {
      *out = lent->release();
      fix_planes(state, *out);
      return GST_FLOW_OK;
    }
    if (lent || lent.error().code != Code::timeout || !should_wait(pool, params)) break;
  }
  *out = gst_buffer_new_allocate(nullptr, state.info.size, &state.params);
  if (*out == nullptr) return GST_FLOW_ERROR;
  add_video_meta(*out, image_of(state.info));
  fix_planes(state, *out);
  return GST_FLOW_OK;
}

}  // namespace

static void buffer_pool_class_init(TensorheapBufferPoolClass* pool_class) {
  G_OBJECT_CLASS(pool_class)->finalize = [](GObject* object) {
    delete &pool_state(object);
    G_OBJECT_CLASS(buffer_pool_parent_class)->finalize(object);
  };
  GstBufferPoolClass& base = pool_class->parent;
  base.get_options = [](GstBufferPool*) {
    static const gchar* options[] = {GST_BUFFER_POOL_OPTION_VIDEO_META,
                                     GST_BUFFER_POOL_OPTION_VIDEO_ALIGNMENT, nullptr};
    return +options;
  };
  base.set_config = set_config;
  base.start = start_pool;
  base.stop = [](GstBufferPool*) -> gboolean { return true; };
  base.acquire_buffer = acquire_buffer;
  base.reset_buffer = nullptr;
  base.release_buffer = [](GstBufferPool*, GstBuffer* buffer) { gst_buffer_unref(buffer); };
}

static void buffer_pool_init(TensorheapBufferPool* /*pool*/) {}

GstBufferPool* new_buffer_pool(GstElement* sink, std::shared_ptr<FrameSender> sender) {
  auto* pool = static_cast<TensorheapBufferPool*>(
      gst_object_ref_sink(g_object_new(buffer_pool_get_type(), nullptr)));
  pool->state = new PoolState(sink);
  pool->state->sender = std::move(sender);
  return &pool->parent;
}

}  // namespace tensorheap::gst
