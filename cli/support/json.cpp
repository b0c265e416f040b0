#include "support/json.hpp"

#include <rapidjson/stringbuffer.h>
#include <rapidjson/writer.h>

#include <cmath>

#include "text/text.hpp"

namespace tensorheap::cli {

struct Json::Writer {
  rapidjson::StringBuffer buffer;
  rapidjson::Writer<rapidjson::StringBuffer, rapidjson::UTF8<>, rapidjson::ASCII<>> out{buffer};
};

Json::Json() : writer_(std::make_unique<Writer>()) {}
Json::~Json() = default;

Json& Json::begin_object() {
  writer_->out.StartObject();
  return *this;
}

Json& Json::end_object() {
  writer_->out.EndObject();
  return *this;
}

Json& Json::begin_array() {
  writer_->out.StartArray();
  return *this;
}

Json& Json::end_array() {
  writer_->out.EndArray();
  return *this;
}

Json& Json::key(std::string_view name) {
  writer_->out.Key(name.data(), static_cast<rapidjson::SizeType>(name.size()));
  return *this;
}

Json& Json::null() {
  writer_->out.Null();
  return *this;
}

Json& Json::value(std::string_view text) {
  if (!is_utf8(text)) return value(printable(text));
  writer_->out.String(text.empty() ? "" : text.data(),
                      static_cast<rapidjson::SizeType>(text.size()));
  return *this;
}

Json& Json::value(double number) {
  if (!std::isfinite(number)) return null();
  writer_->out.Double(number);
  return *this;
}

Json& Json::boolean(bool truth) {
  writer_->out.Bool(truth);
  return *this;
}

Json& Json::signed_number(std::int64_t number) {
  writer_->out.Int64(number);
  return *this;
}

Json& Json::unsigned_number(std::uint64_t number) {
  writer_->out.Uint64(number);
  return *this;
}

std::string Json::text() const {
  return concat(std::string_view(writer_->buffer.GetString(), writer_->buffer.GetSize()), '\n');
}

}  // namespace tensorheap::cli
