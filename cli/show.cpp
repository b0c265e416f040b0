#include <array>
#include <charconv>

#include "error/fail.hpp"
#include "proto/convert.hpp"
#include "support/entries.hpp"
#include "support/format.hpp"
#include "support/inspector.hpp"
#include "support/options.hpp"
#include "support/table.hpp"

namespace tensorheap::cli {
namespace {

template <typename Number, typename... Format>
std::string shortest_text(Number number, Format... format) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number, format...).ptr};
}

std::string labelled(std::string_view label, std::string_view content) {
  constexpr std::size_t label_width = 14;
  return concat(styled(label, Style::bold), std::string(label_width - label.size(), ' '),
                printable(content), '\n');
}

std::string size_and_bytes(std::uint64_t bytes) {
  return bytes < 1024 ? human_size(bytes) : concat(human_size(bytes), " (", bytes, " bytes)");
}

std::string huge_pages_text(const v1::Buffer& buffer) {
  if (buffer.huge_bytes() == 0) return "none";
  return concat(human_size(buffer.huge_bytes()), " of ", human_size(buffer.capacity()));
}

std::string with_user(const v1::Process& process) {
  return concat(describe(process), ", user ", user_name(process.uid()));
}

std::string tensor_lines(const v1::Tensor& tensor) {
  std::vector<std::string> strides;
  for (const std::uint64_t stride : tensor.strides()) strides.push_back(concat(stride));
  std::string text = strides.empty() ? "" : labelled("strides", join(strides) + " bytes");
  if (tensor.scales_size() == 1) {
    text +=
        labelled("quantization", concat("scale ", shortest_text(tensor.scales(0)), ", zero point ",
                                        tensor.zero_points().empty() ? 0 : tensor.zero_points(0)));
  } else if (tensor.scales_size() > 1) {
    text += labelled("quantization",
                     concat(tensor.scales_size(), " scales along axis ", tensor.axis()));
  }
  return text;
}

std::string image_lines(const Image& image) {
  std::string text;
  for (std::size_t index = 0; const PlaneGeometry& plane : plane_geometry(image)) {
    text += labelled(concat("plane ", index++),
                     concat("offset ", plane.offset, ", stride ", plane.stride, ", ", plane.rows,
                            " rows of ", plane.row_bytes(), " bytes"));
  }
  if (image.modifier != 0) text += labelled("modifier", "0x" + shortest_text(image.modifier, 16));
  return text;
}

std::string field_table(std::span<const Field> fields) {
  Table table({">OFFSET", ">SIZE", "LAYOUT", "FIELD"});
  for (const Field& field : fields) {
    table.add({concat(field.offset), human_size(byte_size(largest(field.layout))),
               to_string(field.layout), field.name});
  }
  return table.text();
}

std::string region_table(const v1::BufferDetail& detail) {
  Table table({">OFFSET", ">SIZE", "LAYOUT", "REGION"});
  for (const v1::Region& region : detail.regions()) {
    table.add({concat(region.offset()), human_size(byte_size(from_proto(region.layout()))),
               describe(region.layout()), region.name()});
  }
  return table.text();
}

std::string detail_text(const v1::BufferDetail& detail) {
  const v1::BufferEntry& entry = detail.entry();
  const v1::Buffer& buffer = entry.buffer();
  std::string text = labelled("id", buffer.id()) + labelled("name", or_dash(buffer.name()));
  text += labelled("heap", concat(buffer.heap(), " (", describe(buffer.traits()), ')'));
  text += labelled("size", size_and_bytes(buffer.size()));
  text += labelled("used", size_and_bytes(buffer.used()));
  text += labelled("capacity", size_and_bytes(buffer.capacity()));
  text += labelled("huge pages", huge_pages_text(buffer));
  text += labelled("layout", describe(buffer.layout()));
  const Layout bounds = from_proto(buffer.layout());
  const Layout layout = largest(bounds);
  if (buffer.layout().has_tensor()) text += tensor_lines(buffer.layout().tensor());
  if (const auto* image = std::get_if<Image>(&layout)) text += image_lines(*image);
  text += labelled("state", or_dash(buffer_state(entry)));
  text += labelled("age", human_age(entry.age_ns())) + labelled("inode", concat(entry.inode()));
  text += labelled("owner", with_user(entry.owner()));
  for (int i = 0; i < entry.holders_size(); ++i) {
    text += labelled(i == 0 ? "holders" : "", with_user(entry.holders(i)));
  }
  if (entry.holders().empty()) text += labelled("holders", "-");
  for (int i = 0; i < entry.mapped_by_size(); ++i) {
    text += labelled(i == 0 ? "mapped by" : "", with_user(entry.mapped_by(i)));
  }
  if (!fields_of(bounds).empty()) text += '\n' + field_table(fields_of(bounds));
  return detail.regions().empty() ? text : concat(text, '\n', region_table(detail));
}

void write_region(Json& json, const v1::Region& region) {
  json.begin_object().field("name", region.name()).field("offset", region.offset());
  json.field("size", byte_size(from_proto(region.layout())));
  write_layout(json.key("layout"), region.layout());
  json.end_object();
}

std::string detail_json(const v1::BufferDetail& detail) {
  Json json;
  write_buffer_fields(json.begin_object(), detail.entry());
  json.field("huge_bytes", detail.entry().buffer().huge_bytes());
  write_traits(json.key("traits"), detail.entry().buffer().traits());
  return json.list("regions", detail.regions(), write_region).end_object().text();
}

class Show : public Command {
 public:
  void declare(CLI::App& app) override {
    app.add_option("ID", id_, "A buffer's id, or a kept buffer's name")
        ->type_name("BUFFER")
        ->required();
    add_json(app, json_);
  }

  Result<int> run(const Context& context) override {
    TH_ASSIGN(Inspector inspector, Inspector::connect(context));
    TH_ASSIGN(const v1::BufferDetail detail, inspector.buffer(id_));
    print(json_ ? detail_json(detail) : detail_text(detail));
    return exit_ok;
  }

 private:
  std::string id_;
  bool json_ = false;
};

const Registration<Show> show_command({
    .name = "show",
    .summary = "Show one buffer's layout, owner, holders and age",
    .description = "It also lists a record's fields and an arena's regions, each with its offset.",
    .examples = {{"tensorheap show 12", "Who keeps buffer 12 alive."}},
});

}  // namespace
}  // namespace tensorheap::cli
