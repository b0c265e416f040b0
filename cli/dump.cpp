#include <algorithm>

#include "dump/contents.hpp"
#include "error/fail.hpp"
#include "support/client.hpp"
#include "support/format.hpp"
#include "support/inspector.hpp"
#include "support/options.hpp"

namespace tensorheap::cli {
namespace {

/// A blob ends where its data does. Planes that are mapped apart are gathered in `spare`.
Contents used_contents(const ReadView& view, std::uint64_t used, std::vector<std::byte>& spare) {
  if (const auto* image = std::get_if<Image>(&view.layout());
      image != nullptr && view.size() < byte_size(*image)) {
    spare.resize(byte_size(*image));
    for (std::size_t index = 0; index < image->planes.size(); ++index) {
      const auto plane = view.plane(index);
      std::copy_n(plane.data, plane.stride * plane.rows, &spare[image->planes[index].offset]);
    }
    return {spare, *image};
  }
  if (!std::holds_alternative<Blob>(view.layout()) || !fields_of(view.layout()).empty()) {
    return {view.bytes(), view.layout()};
  }
  const auto bytes = view.bytes().first(std::min<std::uint64_t>(used, view.size()));
  return {bytes, Blob{bytes.size()}};
}

bool is_tiled(const Layout& layout) {
  const auto* image = std::get_if<Image>(&layout);
  return (image != nullptr && image->modifier != 0) ||
         std::ranges::any_of(fields_of(layout), is_tiled, &Field::layout);
}

std::string implied_format(const std::string& path) {
  for (const std::string format : {"npy", "npz", "png"}) {
    if (to_lower(path).ends_with('.' + format)) return format;
  }
  return "raw";
}

class Dump : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_option("ID|STREAM", source_, "A buffer's id, or the name of a stream or a kept buffer")
        ->type_name("SOURCE")
        ->required();
    app.add_option("-o,--output", output_, "Where to write; - for standard output")
        ->type_name("FILE")
        ->required();
    app.add_option("-f,--format", format_, "Instead of what the file's name implies")
        ->type_name("FORMAT")
        ->transform(one_of({"raw", "npy", "npz", "png", "padded"}));
    app.add_option("--region", region_, "Only this tensor of an arena")->type_name("NAME");
    app.add_option("--field", field_, "Only this field of a record")->type_name("FIELD");
    add_number(app, "--plane", plane_, "Only this plane of an image, counted from 0");
    app.add_option("--yuv", yuv_, "How YUV becomes RGB in a PNG, instead of the image's own color")
        ->type_name("CODING")
        ->transform(one_of({"bt601", "bt709", "bt2020", "jpeg"}));
    add_time(app, "--timeout", timeout_, "How long to wait for a stream's next frame (5s)");
  }

  Result<int> run(const Context& context) override {
    if (format_.empty()) format_ = implied_format(output_);
    TH_ASSIGN(Client client, connect_client(context, "dump"));
    TH_TRY(dump(client, context));
    return exit_ok;
  }

 private:
  Result<> dump(Client& client, const Context& context) {
    if (source_.find_first_not_of("0123456789.") == std::string::npos) {
      return dump_buffer(client.open_id(source_));
    }
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(const auto streams, inspector.streams());
    if (std::ranges::count(streams, source_, &v1::StreamEntry::name) != 0)
      return dump_frame(client);
    const auto kept = client.open_kept(source_);
    if (kept || kept.error().code != Code::not_found) return dump_buffer(kept);
    TH_ASSIGN(const auto services, inspector.services());
    if (std::ranges::count(services, source_, &v1::ServiceEntry::name) != 0) {
      return fail(Code::not_found, quote(source_),
                  " is a service, whose replies go only to their callers. Dump one of its buffers "
                  "by id: see `tensorheap ls --service`");
    }
    // One may be allowed to subscribe to a stream that one cannot list.
    TH_ASSIGN(const v1::Status status, inspector.status());
    if (!status.sees_all()) return dump_frame(client);
    return fail(Code::not_found, "there is no stream or kept buffer ", quote(source_),
                ". Other buffers go by their ids: see `tensorheap ls`");
  }

  Result<> dump_buffer(const Result<Buffer>& buffer) {
    TH_TRY(buffer);
    TH_ASSIGN(const ReadView view, buffer->read());
    if (region_.empty()) return save(used_contents(view, buffer->used(), spare_));
    TH_ASSIGN(const auto regions, buffer->regions());
    const auto region = std::ranges::find(regions, region_, &Region::name);
    if (region == regions.end()) {
      return fail(Code::not_found, "buffer ", buffer->id(), " has no region ", quote(region_),
                  ". See `tensorheap show ", buffer->id(), '`');
    }
    TH_ASSIGN(const Layout layout, complete(region->layout));
    if (region->offset > view.size() || byte_size(layout) > view.size() - region->offset) {
      return fail(Code::protocol, "region ", quote(region_), " does not lie within its buffer");
    }
    return save({view.bytes().subspan(region->offset, byte_size(layout)), layout});
  }

  Result<> dump_frame(Client& client) {
    if (!region_.empty()) return fail(Code::invalid_argument, "a stream's frames have no regions");
    TH_ASSIGN(Subscriber subscriber,
              client.subscribe(source_, {.depth = 1, .hold = 1, .wait = Wait::sleep}));
    const auto frame = subscriber.receive(timeout_);
    if (!frame && frame.error().code == Code::timeout) {
      return fail(Code::timeout, "no frame came from ", quote(source_), " in ",
                  human_time(timeout_), ". See `tensorheap streams`, or raise --timeout");
    }
    TH_TRY(frame);
    TH_ASSIGN(const ReadView view, frame->read(timeout_));
    return save(used_contents(view, frame->used(), spare_));
  }

  Result<> save(Contents contents) {
    if (!field_.empty()) {
      TH_ASSIGN(const Field* field, find_field(contents.layout, field_));
      contents = record_field(contents, *field);
    }
    if (!fields_of(contents.layout).empty() && (format_ == "npy" || format_ == "png" || plane_)) {
      return fail(Code::invalid_argument, to_string(contents.layout),
                  " has several arrays. Choose one with --field, or dump them all as .npz");
    }
    const auto* image = std::get_if<Image>(&contents.layout);
    if (is_tiled(contents.layout) && (format_ != "padded" || plane_)) {
      return fail(Code::unsupported,
                  "the image is tiled or compressed (it has a format modifier), "
                  "so it can only be dumped whole, with --format padded");
    }
    if (plane_) {
      const std::size_t planes = image == nullptr ? 0 : image->planes.size();
      if (*plane_ >= planes) {
        return fail(Code::invalid_argument, "there is no plane ", *plane_, ": ",
                    to_string(contents.layout), " has ", counted(planes, "plane"));
      }
      contents = image_plane(contents, *plane_);
      contents.bytes = contents.bytes.first(byte_size(contents.layout));
    }
    OutputFile file;
    TH_TRY(file.open(output_));
    if (format_ == "padded") file.write(contents.bytes);
    const RunVisitor write = [&](auto run) { file.write(run); };
    if (format_ == "raw") for_each_run(contents, write);
    if (format_ == "npy") write_npy(contents, write);
    if (format_ == "npz") write_npz(contents, file);
    if (format_ == "png") TH_TRY(write_png(recolored(contents), file));
    return file.finish();
  }

  [[nodiscard]] Contents recolored(Contents contents) const {
    if (auto* image = std::get_if<Image>(&contents.layout); image != nullptr && !yuv_.empty()) {
      image->color = parse_color(yuv_).value_or(Color::bt601);
      image->full_range = yuv_ == "jpeg";
    }
    return contents;
  }

  std::string source_;
  std::string output_;
  std::string format_;
  std::string region_;
  std::string field_;
  std::optional<std::uint64_t> plane_;
  std::string yuv_;
  std::vector<std::byte> spare_;
  Timeout timeout_ = std::chrono::seconds(5);
};

const Registration<Dump> dump_command({
    .name = "dump",
    .summary = "Write a buffer, or a stream's next frame, to a file",
    .description =
        "A name that ends in .npy, .npz or .png chooses that format, and any other the raw one. "
        "These leave out the padding of rows and planes; \"padded\" writes the memory as it lies. "
        "A frame is written at its actual size. A record goes whole into .npz.\n"
        "You can dump what your own user holds; root and operators can dump anything. A buffer is "
        "read while its holders go on, so it may be half written. A stream's frame never is: dump "
        "joins as a subscriber that cannot slow the others, and takes nothing from a group. If the "
        "stream retains frames, it gets the last one at once.",
    .examples = {{"tensorheap dump camera -o frame.png", "What the camera sees."},
                 {"tensorheap dump 12 -o input.npy", "A tensor, for numpy.load."},
                 {"tensorheap dump results -o result.npz", "Every field of a record."},
                 {"tensorheap dump results --field mask -o mask.png", "One of them."},
                 {"tensorheap dump 7 --region logits -o - | xxd", "One tensor of an arena."}},
});

}  // namespace
}  // namespace tensorheap::cli
