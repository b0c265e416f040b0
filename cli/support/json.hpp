#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace tensorheap::cli {

/// Writes one JSON value as it goes, on one line of ASCII, so that no name can steer a terminal.
class Json {
 public:
  Json();
  ~Json();

  Json& begin_object();
  Json& end_object();
  Json& begin_array();
  Json& end_array();
  Json& key(std::string_view name);

  Json& null();
  /// Bytes that are not UTF-8 are written as by printable().
  Json& value(std::string_view text);
  Json& value(double number);
  template <std::integral T>
  Json& value(T number) {
    if constexpr (std::same_as<T, bool>) return boolean(number);
    if constexpr (std::signed_integral<T>) return signed_number(static_cast<std::int64_t>(number));
    return unsigned_number(static_cast<std::uint64_t>(number));
  }

  template <typename T>
  Json& field(std::string_view name, const T& content) {
    return key(name).value(content);
  }

  /// An empty text is written as null.
  Json& field_or_null(std::string_view name, std::string_view text) {
    return text.empty() ? key(name).null() : field(name, text);
  }

  /// In seconds, or null unless it is `known`.
  Json& seconds(std::string_view name, std::uint64_t nanoseconds, bool known = true) {
    return known ? field(name, static_cast<double>(nanoseconds) / 1e9) : key(name).null();
  }

  /// An array of plain values.
  template <typename Range>
  Json& list(std::string_view name, const Range& items) {
    key(name).begin_array();
    for (const auto& item : items) value(item);
    return end_array();
  }

  /// An array of what `write(*this, item)` writes.
  template <typename Range, typename Write>
  Json& list(std::string_view name, const Range& items, const Write& write) {
    key(name).begin_array();
    for (const auto& item : items) write(*this, item);
    return end_array();
  }

  /// The finished value, and a newline.
  [[nodiscard]] std::string text() const;

 private:
  Json& boolean(bool truth);
  Json& signed_number(std::int64_t number);
  Json& unsigned_number(std::uint64_t number);

  struct Writer;
  std::unique_ptr<Writer> writer_;
};

/// `{"NAME": [...]}`.
template <typename Range, typename Write>
[[nodiscard]] std::string json_list(std::string_view name, const Range& items, const Write& write) {
  return Json().begin_object().list(name, items, write).end_object().text();
}

}  // namespace tensorheap::cli
