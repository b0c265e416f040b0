#include "layout/record.hpp"

#include <algorithm>

#include "layout/checked.hpp"
#include "layout/geometry.hpp"
#include "layout/lengths.hpp"

namespace tensorheap {
namespace {

Result<> check_field_name(const std::string& name) {
  if (name.size() > max_field_name_size) {
    return fail(Code::too_large, "the field name ", quote(name.substr(0, max_field_name_size)),
                "... has ", name.size(), " bytes; the limit is ", max_field_name_size);
  }
  if (name.empty() || !is_utf8(name) || name.find('\0') != std::string::npos) {
    return fail(Code::invalid_argument, quote(name),
                " cannot name a field: it must be UTF-8 text, not empty and without a zero byte");
  }
  return {};
}

std::uint64_t end_of_field(const Field& field) {
  return saturating_add(field.offset, byte_size(field.layout));
}

Result<> check_stated_offsets(const Blob& record) {
  constexpr std::string_view advice = ". Leave the record's size 0 to have its offsets computed";
  for (const Field& field : record.fields) {
    if (field.offset % field_alignment != 0 || end_of_field(field) > record.size) {
      return fail(Code::invalid_argument, "field ", quote(field.name), " at offset ", field.offset,
                  " must start at a multiple of ", field_alignment, " and end within the record's ",
                  record.size, " bytes", advice);
    }
    for (const Field& other : std::span(record.fields.data(), &field)) {
      if (field.offset < end_of_field(other) && other.offset < end_of_field(field)) {
        return fail(Code::invalid_argument, "fields ", quote(other.name), " and ",
                    quote(field.name), " overlap", advice);
      }
    }
  }
  return {};
}

}  // namespace

Failure fail_in(const Field& field, const Error& error) {
  return fail(error.code, "field ", quote(field.name), ": ", error.message);
}

Result<> complete_record(Blob& record) {
  if (record.fields.size() > max_fields) {
    return fail(Code::too_large, "a record has ", record.fields.size(), " fields; the limit is ",
                max_fields);
  }
  std::size_t varying = 0;
  for (Field& field : record.fields) {
    TH_TRY(check_field_name(field.name));
    if (std::ranges::count(record.fields, field.name, &Field::name) > 1) {
      return fail(Code::invalid_argument, "a record has two fields named ", quote(field.name));
    }
    if (!fields_of(field.layout).empty()) {
      return fail(Code::invalid_argument, "field ", quote(field.name),
                  " is a record, but a field is a blob, a tensor or an image");
    }
    auto whole = complete(std::move(field.layout));
    if (!whole) return fail_in(field, whole.error());
    field.layout = std::move(*whole);
    varying += count_varying(field.layout);
  }
  if (varying > max_varying_sizes) {
    return fail(Code::too_large, "a record has ", varying, " sizes that vary; the limit is ",
                max_varying_sizes);
  }
  if (record.size != 0) return check_stated_offsets(record);
  place_fields(record, field_alignment, byte_size);
  return {};
}

void place_fields(Blob& record, std::uint64_t alignment,
                  const std::function<std::uint64_t(const Layout&)>& size_of) {
  record.size = 0;
  for (Field& field : record.fields) {
    field.offset = round_up(record.size, std::max(alignment, field_alignment));
    const std::uint64_t room = saturating_add(size_of(field.layout), spare_bytes(field.layout));
    record.size = saturating_add(field.offset, std::max<std::uint64_t>(room, 1));
  }
}

std::span<const Field> fields_of(const Layout& layout) {
  const auto* blob = std::get_if<Blob>(&layout);
  return blob != nullptr ? std::span(blob->fields) : std::span<const Field>();
}

Result<const Field*> find_field(const Layout& layout, std::string_view name) {
  const auto fields = fields_of(layout);
  if (const auto found = std::ranges::find(fields, name, &Field::name); found != fields.end()) {
    return &*found;
  }
  const std::string unknown = concat("there is no field ", quote(name.substr(0, 255)));
  if (fields.empty()) {
    return fail(Code::not_found, unknown, ": ", to_string(layout), " is not a record");
  }
  std::vector<std::string> names;
  for (const Field& field : fields) names.push_back(quote(field.name));
  return fail(Code::not_found, unknown, ". The fields are ", join(names));
}

}  // namespace tensorheap
