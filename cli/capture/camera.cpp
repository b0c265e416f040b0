#include "capture/camera.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <algorithm>

#include "error/fail.hpp"
#include "tensorheap/color.hpp"

namespace tensorheap::cli {
namespace {

struct V4l2Format {
  std::uint32_t fourcc;
  std::string_view name;
};

// In order of preference. V4L2's names for 32-bit formats do not follow their byte order.
constexpr auto v4l2_formats = std::to_array<V4l2Format>({
    {V4L2_PIX_FMT_NV12, "NV12"},       {V4L2_PIX_FMT_YUYV, "YUYV"},
    {V4L2_PIX_FMT_UYVY, "UYVY"},       {V4L2_PIX_FMT_NV21, "NV21"},
    {V4L2_PIX_FMT_NV16, "NV16"},       {V4L2_PIX_FMT_YUV420, "I420"},
    {V4L2_PIX_FMT_YVU420, "YV12"},     {v4l2_fourcc('P', '0', '1', '0'), "P010"},
    {V4L2_PIX_FMT_RGB24, "RGB"},       {V4L2_PIX_FMT_BGR24, "BGR"},
    {V4L2_PIX_FMT_RGBA32, "RGBA"},     {V4L2_PIX_FMT_ABGR32, "BGRA"},
    {V4L2_PIX_FMT_ARGB32, "ARGB"},     {V4L2_PIX_FMT_BGRA32, "ABGR"},
    {V4L2_PIX_FMT_RGBX32, "RGBX"},     {V4L2_PIX_FMT_XBGR32, "BGRX"},
    {V4L2_PIX_FMT_XRGB32, "XRGB"},     {V4L2_PIX_FMT_BGRX32, "XBGR"},
    {V4L2_PIX_FMT_NV12M, "NV12"},      {V4L2_PIX_FMT_NV21M, "NV21"},
    {V4L2_PIX_FMT_NV16M, "NV16"},      {V4L2_PIX_FMT_YUV420M, "I420"},
    {V4L2_PIX_FMT_YVU420M, "YV12"},    {V4L2_PIX_FMT_GREY, "GRAY8"},
    {V4L2_PIX_FMT_Y16, "GRAY16"},      {V4L2_PIX_FMT_NV24, "NV24"},
    {V4L2_PIX_FMT_RGB565, "RGB565"},   {V4L2_PIX_FMT_MJPEG, "MJPEG"},
    {V4L2_PIX_FMT_JPEG, "MJPEG"},      {V4L2_PIX_FMT_SRGGB8, "SRGGB8"},
    {V4L2_PIX_FMT_SBGGR8, "SBGGR8"},   {V4L2_PIX_FMT_SGRBG8, "SGRBG8"},
    {V4L2_PIX_FMT_SGBRG8, "SGBRG8"},   {V4L2_PIX_FMT_SRGGB10, "SRGGB10"},
    {V4L2_PIX_FMT_SBGGR10, "SBGGR10"}, {V4L2_PIX_FMT_SGRBG10, "SGRBG10"},
    {V4L2_PIX_FMT_SGBRG10, "SGBRG10"}, {V4L2_PIX_FMT_SRGGB12, "SRGGB12"},
    {V4L2_PIX_FMT_SBGGR12, "SBGGR12"}, {V4L2_PIX_FMT_SGRBG12, "SGRBG12"},
    {V4L2_PIX_FMT_SGBRG12, "SGBRG12"}, {V4L2_PIX_FMT_SRGGB14, "SRGGB14"},
    {V4L2_PIX_FMT_SBGGR14, "SBGGR14"}, {V4L2_PIX_FMT_SGRBG14, "SGRBG14"},
    {V4L2_PIX_FMT_SGBRG14, "SGBRG14"}, {V4L2_PIX_FMT_SRGGB16, "SRGGB16"},
    {V4L2_PIX_FMT_SBGGR16, "SBGGR16"}, {V4L2_PIX_FMT_SGRBG16, "SGRBG16"},
    {V4L2_PIX_FMT_SGBRG16, "SGBRG16"},
});

std::string fourcc_text(std::uint32_t fourcc) {
  std::string text;
  for (int shift = 0; shift < 32; shift += 8) text += static_cast<char>(fourcc >> shift & 0x7F);
  return printable(text.substr(0, text.find(' ')));
}

std::string format_name(std::uint32_t fourcc) {
  const auto* found = std::ranges::find(v4l2_formats, fourcc, &V4l2Format::fourcc);
  return found == v4l2_formats.end() ? "" : std::string(found->name);
}

/// Sets the fields that v4l2_pix_format and v4l2_pix_format_mplane share.
void set_picture(auto& picture, std::uint32_t fourcc, const FormatRequest& wanted) {
  picture = {.width = wanted.width != 0 ? wanted.width : picture.width,
             .height = wanted.height != 0 ? wanted.height : picture.height,
             .pixelformat = fourcc,
             .field = V4L2_FIELD_NONE};
}

/// Whether every buffer is one whole picture, with its rows in order.
bool is_whole_picture(std::uint32_t field) {
  return field == V4L2_FIELD_ANY || field == V4L2_FIELD_NONE || field == V4L2_FIELD_INTERLACED ||
         field == V4L2_FIELD_INTERLACED_TB || field == V4L2_FIELD_INTERLACED_BT ||
         field == V4L2_FIELD_TOP || field == V4L2_FIELD_BOTTOM;
}

/// A driver may leave both to the defaults of its color space. sRGB's is BT.601 at any size.
void read_color(const auto& picture, CameraFormat& format) {
  if (!is_yuv({format.name})) return;
  const std::uint32_t space = picture.colorspace;
  std::uint32_t encoding = picture.ycbcr_enc;
  if (encoding == V4L2_YCBCR_ENC_DEFAULT) encoding = V4L2_MAP_YCBCR_ENC_DEFAULT(space);
  std::uint32_t range = picture.quantization;
  if (range == V4L2_QUANTIZATION_DEFAULT)
    range = V4L2_MAP_QUANTIZATION_DEFAULT(false, space, encoding);
  if (encoding == V4L2_YCBCR_ENC_601 || encoding == V4L2_YCBCR_ENC_XV601)
    format.color = Color::bt601;
  if (encoding == V4L2_YCBCR_ENC_709 || encoding == V4L2_YCBCR_ENC_XV709)
    format.color = Color::bt709;
  if (encoding == V4L2_YCBCR_ENC_BT2020) format.color = Color::bt2020;
  format.full_range = range == V4L2_QUANTIZATION_FULL_RANGE;
}

}  // namespace

Layout CameraFormat::layout() const {
  if (compressed()) return Blob{planes[0].size};
  Image image{
      .format = name, .width = width, .height = height, .color = color, .full_range = full_range};
  const PixelFormat& format = **find_format(name);
  const auto geometry = plane_geometry(image);
  std::uint64_t end = planes[0].data_offset;
  for (std::size_t index = 0; index < geometry.size(); ++index) {
    if (planes.size() == geometry.size()) {
      image.planes.push_back({planes[index].data_offset, planes[index].stride});
      continue;
    }
    // Planes that share their memory follow each other, with strides in proportion.
    const PlaneFormat& plane = format.planes[index];
    const std::uint64_t stride =
        std::uint64_t{planes[0].stride} * plane.channels / plane.horizontal_subsampling;
    image.planes.push_back({end, stride});
    end += stride * geometry[index].rows;
  }
  return image;
}

struct Camera::V4l2Buffer {
  V4l2Buffer(const Camera& camera, std::uint32_t slot)
      : buffer{.index = slot, .type = camera.type_, .memory = camera.memory_} {
    if (!camera.multi_planar()) return;
    buffer.m.planes = planes.data();
    buffer.length = static_cast<std::uint32_t>(camera.format_.planes.size());
  }
  V4l2Buffer(const V4l2Buffer&) = delete;
  V4l2Buffer& operator=(const V4l2Buffer&) = delete;
  ~V4l2Buffer() = default;

  v4l2_buffer buffer;
  std::array<v4l2_plane, VIDEO_MAX_PLANES> planes{};
};

Result<Camera> Camera::open(const std::string& path) {
  Camera camera;
  camera.name_ = printable(path);
  camera.device_.reset(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOCTTY));
  if (!camera.device_ && errno == EACCES) {
    return fail(Code::permission_denied, "you may not open ", camera.name_,
                ". Join the group that owns it, which is usually video");
  }
  if (!camera.device_) return fail_errno("cannot open ", camera.name_);
  v4l2_capability about{};
  if (ioctl(camera.fd(), VIDIOC_QUERYCAP, &about) != 0) {
    return fail(Code::invalid_argument, camera.name_, " is not a V4L2 device, such as /dev/video0");
  }
  const bool per_node = (about.capabilities & V4L2_CAP_DEVICE_CAPS) != 0;
  const std::uint32_t can = per_node ? about.device_caps : about.capabilities;
  if ((can & V4L2_CAP_STREAMING) == 0 ||
      (can & (V4L2_CAP_VIDEO_CAPTURE | V4L2_CAP_VIDEO_CAPTURE_MPLANE)) == 0) {
    return fail(Code::unsupported, camera.name_, " does not capture video. A camera often has ",
                "several nodes: try the others");
  }
  if ((can & V4L2_CAP_VIDEO_CAPTURE) == 0) camera.type_ = V4L2_BUF_TYPE_VIDEO_CAPTURE_MPLANE;
  // No capability says so. The virtual drivers draw their pictures.
  const std::string_view driver = reinterpret_cast<const char*>(about.driver);
  camera.writes_with_cpu_ =
      std::string_view(reinterpret_cast<const char*>(about.bus_info)).starts_with("usb-") ||
      driver == "vivid" || driver == "vimc" || driver == "v4l2 loopback";
  return camera;
}

Result<> Camera::call(unsigned long request, void* argument, std::string_view what) const {
  while (ioctl(fd(), request, argument) != 0) {
    if (errno == EBUSY) return fail(Code::busy, name_, " is in use by another program");
    if (errno == ENODEV) return fail(Code::not_found, name_, " was unplugged");
    if (errno == EAGAIN) return fail(Code::timeout, name_, " is not ready to ", what);
    if (errno != EINTR) return fail_errno(name_, " cannot ", what);
  }
  return {};
}

Result<std::uint32_t> Camera::choose_fourcc(const std::string& wanted,
                                            std::uint32_t current) const {
  if (wanted.empty() && !format_name(current).empty() && format_name(current) != "MJPEG") {
    return current;
  }
  std::vector<std::uint32_t> offered;
  for (v4l2_fmtdesc entry{.type = type_}; ioctl(fd(), VIDIOC_ENUM_FMT, &entry) == 0;
       ++entry.index) {
    offered.push_back(entry.pixelformat);
  }
  const auto known = find_format(wanted);
  const std::string lower = to_lower(known ? (*known)->name : wanted);
  std::vector<std::string> usable;
  for (const auto& [fourcc, name] : v4l2_formats) {
    if (std::ranges::find(offered, fourcc) == offered.end()) continue;
    if (wanted.empty() || lower == to_lower(name) || lower == to_lower(fourcc_text(fourcc))) {
      return fourcc;
    }
    const bool listed = std::ranges::find(usable, name) != usable.end();
    usable.push_back(listed ? fourcc_text(fourcc) : std::string(name));
  }
  for (const std::uint32_t fourcc : offered) {
    if (wanted.empty() || lower != to_lower(fourcc_text(fourcc))) continue;
    return fail(Code::unsupported, name_, " offers ", fourcc_text(fourcc),
                ", but tensorheap cannot describe that format. ",
                usable.empty() ? "It offers no other that it can" : "Use one of: " + join(usable));
  }
  if (!usable.empty()) {
    return fail(Code::unknown_format, name_, " does not offer the format ", quote(wanted),
                ". Use one of: ", join(usable));
  }
  std::ranges::transform(offered, std::back_inserter(usable), fourcc_text);
  return fail(Code::unsupported, name_,
              " offers no format that tensorheap can describe, only: ", join(usable));
}

bool Camera::is_digital_input() const {
  int current = 0;
  if (ioctl(fd(), VIDIOC_G_INPUT, &current) != 0) return false;
  v4l2_input input{.index = static_cast<std::uint32_t>(current)};
  return ioctl(fd(), VIDIOC_ENUMINPUT, &input) == 0 &&
         (input.capabilities & V4L2_IN_CAP_DV_TIMINGS) != 0;
}

Result<> Camera::follow_signal() {
  if (!is_digital_input()) return {};
  v4l2_dv_timings timings{};
  if (ioctl(fd(), VIDIOC_QUERY_DV_TIMINGS, &timings) == 0) {
    return call(VIDIOC_S_DV_TIMINGS, &timings, "take the timings of its signal");
  }
  if (errno == ENOLINK) return fail(Code::not_found, name_, " has no signal. Check its cable");
  if (errno == ENOLCK) return fail(Code::busy, name_, " cannot lock on to its signal");
  if (errno == ERANGE) return fail(Code::unsupported, name_, " cannot receive its signal's mode");
  // It cannot detect them, so they stay as they were set.
  return {};
}

Result<> Camera::check_source() {
  bool changed = false;
  for (v4l2_event event{}; ioctl(fd(), VIDIOC_DQEVENT, &event) == 0;) {
    changed = changed || event.type == V4L2_EVENT_SOURCE_CHANGE;
  }
  if (!changed) return {};
  return fail(Code::layout_mismatch, "the source of ", name_, " has changed");
}

Result<> Camera::set_format(const FormatRequest& wanted) {
  v4l2_event_subscription changes{.type = V4L2_EVENT_SOURCE_CHANGE};
  int input = 0;
  if (ioctl(fd(), VIDIOC_G_INPUT, &input) == 0) changes.id = static_cast<std::uint32_t>(input);
  // Most cameras have no such event.
  ioctl(fd(), VIDIOC_SUBSCRIBE_EVENT, &changes);
  TH_TRY(follow_signal());
  v4l2_format format{.type = type_};
  TH_TRY(call(VIDIOC_G_FMT, &format, "tell its format"));
  v4l2_pix_format& single = format.fmt.pix;
  v4l2_pix_format_mplane& multi = format.fmt.pix_mp;
  const auto fourcc_now = [&] { return multi_planar() ? multi.pixelformat : single.pixelformat; };
  TH_ASSIGN(const std::uint32_t fourcc, choose_fourcc(wanted.format, fourcc_now()));
  if (multi_planar()) {
    set_picture(multi, fourcc, wanted);
    const auto known = find_format(format_name(fourcc));
    for (std::size_t index = 0; known && index < (*known)->planes.size(); ++index) {
      const PlaneFormat& plane = (*known)->planes[index];
      multi.plane_fmt[index].bytesperline =
          index == 0 ? wanted.stride
                     : wanted.stride * plane.channels / plane.horizontal_subsampling;
    }
  } else {
    set_picture(single, fourcc, wanted);
    single.bytesperline = wanted.stride;
  }
  TH_TRY(call(VIDIOC_S_FMT, &format, "set its format"));
  if (fourcc_now() != fourcc) {
    return fail(Code::unsupported, name_, " chose ", fourcc_text(fourcc_now()), " in place of ",
                fourcc_text(fourcc));
  }
  if (!is_whole_picture(multi_planar() ? multi.field : single.field)) {
    return fail(Code::unsupported, name_, " sends the two fields of an interlaced picture apart, ",
                "which a frame cannot describe. Have its source send progressive video");
  }

  if (!multi_planar()) {
    format_ = {format_name(fourcc),
               single.width,
               single.height,
               {{single.bytesperline, single.sizeimage}}};
    read_color(single, format_);
    return {};
  }
  format_ = {format_name(fourcc), multi.width, multi.height};
  for (std::size_t index = 0; index < std::clamp<std::size_t>(multi.num_planes, 1, max_planes);
       ++index) {
    format_.planes.push_back(
        {multi.plane_fmt[index].bytesperline, multi.plane_fmt[index].sizeimage});
  }
  read_color(multi, format_);
  learn_data_offsets();
  return {};
}

// Data offsets are not part of the format: a driver states them when it prepares a buffer.
void Camera::learn_data_offsets() {
  if (!make_slots(V4L2_MEMORY_MMAP, 1)) return;
  if (V4l2Buffer trial(*this, 0); ioctl(fd(), VIDIOC_QBUF, &trial.buffer) == 0) {
    for (std::size_t index = 0; index < format_.planes.size(); ++index) {
      format_.planes[index].data_offset = trial.planes[index].data_offset;
    }
  }
  stop();
}

Result<std::uint32_t> Camera::set_frame_rate(std::uint32_t per_second) {
  v4l2_streamparm parameters{.type = type_};
  v4l2_fract& interval = parameters.parm.capture.timeperframe;
  interval = {1, per_second};
  TH_TRY(call(VIDIOC_S_PARM, &parameters, "set its frame rate"));
  if (interval.numerator == 0) return fail(Code::unsupported, name_, " has a fixed frame rate");
  return (interval.denominator + interval.numerator / 2) / interval.numerator;
}

Result<std::uint32_t> Camera::make_slots(v4l2_memory memory, std::uint32_t count) {
  v4l2_requestbuffers request{.count = count, .type = type_, .memory = memory};
  TH_TRY(call(VIDIOC_REQBUFS, &request,
              memory == V4L2_MEMORY_DMABUF ? "write into dma-bufs" : "allocate buffers"));
  memory_ = memory;
  return request.count;
}

Result<std::vector<UniqueFd>> Camera::export_slot(std::uint32_t slot) const {
  std::vector<UniqueFd> fds;
  for (std::uint32_t plane = 0; plane < format_.planes.size(); ++plane) {
    v4l2_exportbuffer request{
        .type = type_, .index = slot, .plane = plane, .flags = O_RDWR | O_CLOEXEC};
    TH_TRY(call(VIDIOC_EXPBUF, &request, "export its buffers"));
    fds.emplace_back(request.fd);
  }
  return fds;
}

Result<> Camera::queue(std::uint32_t slot, int dma_buf) {
  V4l2Buffer entry(*this, slot);
  if (memory_ == V4L2_MEMORY_DMABUF) {
    (multi_planar() ? entry.planes[0].m.fd : entry.buffer.m.fd) = dma_buf;
  }
  return call(VIDIOC_QBUF, &entry.buffer, "take a buffer");
}

Result<std::optional<CapturedFrame>> Camera::dequeue() {
  V4l2Buffer entry(*this, 0);
  const auto outcome = call(VIDIOC_DQBUF, &entry.buffer, "deliver a frame");
  if (!outcome && outcome.error().code == Code::timeout) return std::nullopt;
  TH_TRY(outcome);
  const v4l2_buffer& buffer = entry.buffer;
  CapturedFrame frame{.slot = buffer.index,
                      .sequence = buffer.sequence,
                      .used = multi_planar() ? entry.planes[0].bytesused : buffer.bytesused};
  frame.damaged = (buffer.flags & V4L2_BUF_FLAG_ERROR) != 0 || frame.used == 0;
  if ((buffer.flags & V4L2_BUF_FLAG_TIMESTAMP_MASK) == V4L2_BUF_FLAG_TIMESTAMP_MONOTONIC) {
    frame.timestamp =
        (std::int64_t{buffer.timestamp.tv_sec} * 1'000'000 + buffer.timestamp.tv_usec) * 1000;
  }
  for (std::size_t index = 0; index < format_.planes.size() && !frame.damaged; ++index) {
    if (entry.planes[index].data_offset != format_.planes[index].data_offset) {
      return fail(Code::unsupported, name_, " moves the start of its pixels from frame to frame");
    }
  }
  return frame;
}

Result<> Camera::start() { return call(VIDIOC_STREAMON, &type_, "start streaming"); }

void Camera::stop() {
  ioctl(fd(), VIDIOC_STREAMOFF, &type_);
  std::ignore = make_slots(memory_, 0);
}

}  // namespace tensorheap::cli
